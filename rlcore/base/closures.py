"""The values that a factory takes from outside its own code."""

import argparse
import functools
import numbers
import re
import types
from collections.abc import Iterator
from typing import Any

from rlcore.base import fingerprints
from rlcore.base.fingerprints import cells_of, fields_of, instructions, is_users

_DEEPEST = 8
_LOADS, _STORES = ("LOAD_DEREF", "LOAD_GLOBAL"), ("STORE_DEREF", "STORE_GLOBAL")
_MUTATORS = {"append", "extend", "insert", "add", "pop", "popleft", "remove", "clear", "setdefault"}
# A script's settings hold these beside the env's, and they differ from one start to the next.
_ABOUT_THE_RUN = re.compile(
    r"(total_|num_)?(time)?steps|resume|accept_changes|stop_at|device|(num_)?workers|threads|quiet"
    r"|verbose|(run|exp|experiment)_(name|id|dir)|(log|video|out|output|save)_(dir|folder|path)"
)


def captured(factory: Any) -> dict[str, str]:
    """A hash of each such value, by name: those that it closes over, reads as globals or is bound
    to, also through the user's own functions that it calls.

    Of a set of settings, only the fields that this code mentions count, if it mentions any.
    """
    walk = _Walk()
    walk.visit(factory, 0)
    found = dict(walk.texts)
    for name, value in walk.values.items():
        if name not in walk.changed:
            found |= {k: fingerprints.digest(v) for k, v in walk.flattened(name, value, 0)}
    return found


class _Walk:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.texts: dict[str, str] = {}
        self.changed: set[str] = set()
        """The names that the code itself changes, such as a count of the envs made."""
        self._mentioned: set[str] = set()
        self._visited: set[int] = set()

    def visit(self, code: Any, depth: int) -> None:
        if id(code) in self._visited or depth > _DEEPEST:
            return
        self._visited.add(id(code))
        if isinstance(code, functools.partial):
            self.visit(code.func, depth + 1)
            given = {f"argument {at}": each for at, each in enumerate(code.args)} | code.keywords
            for name, value in given.items():
                if isinstance(value, numbers.Number) and not _ABOUT_THE_RUN.fullmatch(name):
                    self.texts[name] = fingerprints.shown(value)
                else:
                    self._take(name, value, depth)
            self.texts["arguments"] = ", ".join(sorted(given))
        elif isinstance(code, types.FunctionType):
            self._visit_function(code, depth, everything=True)
        elif isinstance(code, type):
            self._visit_class(code, depth)
        elif isinstance(code, types.MethodType):
            self.values["self"] = code.__self__
            self.visit(code.__func__, depth + 1)
            self._visit_class(type(code.__self__), depth)
        elif callable(code):
            self.values["self"] = code
            self._visit_class(type(code), depth)

    def flattened(self, name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        if _ABOUT_THE_RUN.fullmatch(name.rpartition(".")[2]):
            return
        fields = fields_of(value) if depth < 3 else None
        if fields is None or len(fields) > 256:
            yield name, value
            return
        for key in sorted(fields.keys() & self._mentioned or fields):
            yield from self.flattened(f"{name}.{key}", fields[key], depth + 1)

    def _visit_class(self, kind: type, depth: int) -> None:
        """A class's constants are its code, so only what it is given from outside counts."""
        for each in filter(is_users, kind.__mro__):
            for member in vars(each).values():
                method = member.__func__ if isinstance(member, staticmethod) else member
                if isinstance(method, types.FunctionType) and id(method) not in self._visited:
                    self._visited.add(id(method))
                    self._visit_function(method, depth, everything=False)

    def _visit_function(self, function: types.FunctionType, depth: int, everything: bool) -> None:
        cells = cells_of(function)
        cells.pop("__class__", None)
        if not (is_users(function) or "<" in function.__qualname__):
            return
        if everything and function.__name__ == "<lambda>":
            self.texts.setdefault("code", fingerprints.digest(fingerprints.spelling(function)))
        if everything and "<" in function.__qualname__:
            # Defaults are the other way to bind a value to a function that is made on the spot.
            defaults = function.__defaults__ or ()
            names = function.__code__.co_varnames[: function.__code__.co_argcount][::-1]
            for name, value in zip(names, defaults[::-1], strict=False):
                self._take(name, value, depth)
        steps = list(instructions(function.__code__))
        self.changed |= {step.argval for step in steps if step.opname in _STORES} & (
            cells.keys() | function.__globals__.keys()
        )
        for step, second, third in zip(steps, steps[1:], [*steps[2:], steps[-1]], strict=False):
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST") and isinstance(
                step.argval, str
            ):
                self._mentioned.add(step.argval)
            name = step.argval
            if step.opname not in _LOADS or not (name in cells or name in function.__globals__):
                continue
            value = cells[name] if name in cells else function.__globals__[name]
            writes = second.opname in ("COPY", "STORE_ATTR") or (
                second.opname == "LOAD_CONST" and third.opname in ("COPY", "STORE_SUBSCR")
            )
            if writes or (
                second.opname in ("LOAD_ATTR", "LOAD_METHOD") and second.argval in _MUTATORS
            ):
                self.changed.add(name)
            if isinstance(value, types.ModuleType):
                if everything and is_users(value) and second.argval in vars(value):
                    self._take(f"{name}.{second.argval}", vars(value)[second.argval], depth)
            elif everything or name in cells or isinstance(value, argparse.Namespace):
                self._take(name, value, depth)

    def _take(self, name: str, value: Any, depth: int) -> None:
        self.values.setdefault(name, value)
        if isinstance(value, type | types.FunctionType | types.MethodType | functools.partial):
            self.visit(value, depth + 1)

"""Short texts that tell one value or function from another, without keeping either."""

import argparse
import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import numbers
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_DEEPEST = 32
_LONGEST_SHOWN = 60
_LIBRARIES = {"rlcore", "gymnasium", "numpy", "torch", *sys.stdlib_module_names} - {"__main__"}
_SPELLED = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST", "LOAD_SMALL_INT")


def name_of(code: Any) -> str:
    """The name of a function or class, as module:name. A script's own have no module."""
    if isinstance(code, functools.partial):
        return f"partial({name_of(code.func).rpartition(':')[2]})"
    named = code if hasattr(code, "__qualname__") else type(code)
    if named.__qualname__.endswith("<lambda>"):
        return "<lambda>"
    module = getattr(named, "__module__", "__main__")
    return str(named.__qualname__) if module == "__main__" else f"{module}:{named.__qualname__}"


def same(first: str | None, second: str | None) -> bool:
    """Whether two texts agree, where a script's function is also that of the script as a module."""
    if first is None or second is None:
        return first == second
    return first == second or first.endswith(f":{second}") or second.endswith(f":{first}")


def digest(value: Any, *, identity: bool = False) -> str:
    """A hash of plain data. Other objects count by their type, or with `identity` by that."""
    return _hashed(_Texts(identity).of(value, 0))


def shown(value: Any) -> str:
    """The value itself if that is short, or else its digest."""
    text = _Texts(False).of(value, 0)
    return text if len(text) <= _LONGEST_SHOWN else _hashed(text)


def fields_of(value: Any) -> dict[str, Any] | None:
    """The named parts of a dict, a namespace, a dataclass or an object of the user's own class."""
    if isinstance(value, type | types.ModuleType | enum.Enum):
        return None
    if isinstance(value, Mapping):
        return dict(value) if all(isinstance(key, str) for key in value) else None
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if isinstance(value, argparse.Namespace | types.SimpleNamespace) or is_users(type(value)):
        parts = getattr(value, "__dict__", {})
        return {name: part for name, part in parts.items() if not name.startswith("_")}
    return None


def is_users(code: Any) -> bool:
    """Whether a function, class or module is the user's own, and not a library's."""
    name = code.__name__ if isinstance(code, types.ModuleType) else code.__module__ or ""
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name.partition(".")[0] not in _LIBRARIES and "-packages" not in file


def instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """The instructions of some code, and of the functions and classes defined in it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from instructions(constant)


def spelling(function: types.FunctionType) -> list[Any]:
    """A function's names, constants and operators. Its bytecode differs between Pythons."""
    return [
        step.argval if step.opname in _SPELLED else step.argrepr
        for step in instructions(function.__code__)
        if step.opname == "BINARY_OP"
        or (step.opname in _SPELLED and isinstance(step.argval, str | numbers.Number))
    ]


def cells_of(function: types.FunctionType) -> dict[str, Any]:
    """The variables that a function closes over, by name."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        # A variable that has yet to be set.
        with contextlib.suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def _hashed(text: str) -> str:
    return "#" + hashlib.blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()


class _Texts:
    """Writes each object once, so that shared parts and cycles take no more time."""

    def __init__(self, identity: bool) -> None:
        self._identity = identity
        # With the object, so that its id is not given to another meanwhile.
        self._seen: dict[int, tuple[Any, str]] = {}

    def of(self, value: Any, depth: int) -> str:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if value is None or isinstance(value, numbers.Number | str | bytes | range | enum.Enum):
            return repr(value)
        if isinstance(value, os.PathLike):
            return repr(os.fspath(value))
        if id(value) not in self._seen:
            name = name_of(value).rpartition(":")[2]
            self._seen[id(value)] = value, name
            text = self._composite(value, depth + 1) if depth < _DEEPEST else None
            if text is None:
                text = f"{name} {id(value)}" if self._identity else name
            self._seen[id(value)] = value, text if len(text) < 4 * _LONGEST_SHOWN else _hashed(text)
        return self._seen[id(value)][1]

    def _composite(self, value: Any, depth: int) -> str | None:
        def each(items: Any) -> list[str]:
            return [self.of(item, depth) for item in items]

        if isinstance(value, list | tuple):
            return f"[{', '.join(each(value))}]"
        if isinstance(value, set | frozenset):
            return f"{{{', '.join(sorted(each(value)))}}}"
        if isinstance(value, Mapping):
            pairs = zip(each(value), each(value.values()), strict=True)
            return f"{{{', '.join(sorted(map(': '.join, pairs)))}}}"
        if isinstance(value, functools.partial):
            return self.of((value.func, value.args, value.keywords), depth)
        if isinstance(value, types.FunctionType) and value.__name__ == "<lambda>":
            return _hashed(self.of((spelling(value), cells_of(value), value.__defaults__), depth))
        if hasattr(type(value), "__array__"):
            return self._array(value, depth)
        if self._identity and not isinstance(value, argparse.Namespace | types.SimpleNamespace):
            return None
        return self.of(fields, depth) if (fields := fields_of(value)) else None

    def _array(self, value: Any, depth: int) -> str | None:
        try:
            if hasattr(value, "detach"):
                value = value.detach().cpu().to_dense()
                value = value.float() if "bfloat" in str(value.dtype) else value
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError):
            return None
        if array.dtype.hasobject or array.size < _LONGEST_SHOWN:
            return self.of(array.tolist(), depth)
        content = hashlib.blake2b(np.ascontiguousarray(array).view(np.uint8).data)
        return f"{array.dtype}{array.shape} {content.hexdigest()}"

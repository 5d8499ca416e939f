"""Has Numba take a user's functions as they are written, with whatever they call and read."""

import argparse
import builtins
import enum
import hashlib
import random
import sys
import types
from typing import Any

import numba
import numpy as np

from rlcore.base import fingerprints

_KNOWN_TO_NUMBA = {"numpy", "numba", *sys.stdlib_module_names} - {"__main__"}
_DEEPEST = 6


def inner(function: Any, **options: Any) -> Any:
    """Compiled for other compiled code to call. Python's way in would double the time it takes."""
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)


class Translator:
    """Copies functions so that every one of them is compiled with its indices checked.

    Numba freezes the values that a function reads. All of them go into the `digest`, so that a
    cached build is never used for others.
    """

    def __init__(self, compiles: bool = True) -> None:
        """Without `compiles` the copies are plain Python, even of what the user had compiled."""
        self._compiles, self._hash = compiles, hashlib.sha256()
        self._functions: dict[types.FunctionType, Any] = {}

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def note(self, *facts: Any) -> None:
        self._hash.update(repr(facts).encode())

    def function(self, original: types.FunctionType) -> Any:
        if original in self._functions:
            self.note("again", list(self._functions).index(original))
            return self._functions[original]
        code, steps = original.__code__, list(fingerprints.instructions(original.__code__))
        cells = {name: types.CellType() for name in code.co_freevars}
        names = {"__name__": __name__, "__builtins__": builtins}
        copy = types.FunctionType(code, names, original.__name__, None, tuple(cells.values()))
        attributes = sorted({s.argval for s in steps if s.opname in ("LOAD_ATTR", "LOAD_METHOD")})
        if "flat" in attributes:
            raise TypeError(
                f"{original.__qualname__} uses flat, whose indices go unchecked; use ravel()"
            )
        copy.__defaults__ = self._value(original.__defaults__, attributes, original)
        compiled = inner(copy, boundscheck=True) if self._compiles else copy
        self._functions[original] = compiled

        self.note(code.co_varnames[: code.co_argcount])
        for step in steps:
            if not isinstance(constant := step.argval, types.CodeType):
                self.note(
                    step.opname,
                    sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant,
                )
        for name in sorted({step.argval for step in steps if step.opname == "LOAD_GLOBAL"}):
            if name in original.__globals__:
                names[name] = self._value(original.__globals__[name], attributes, original)
        for name, value in fingerprints.cells_of(original).items():
            cells[name].cell_contents = self._value(value, attributes, original)
        return compiled

    def _value(self, value: Any, attributes: list[str], reader: Any, depth: int = 0) -> Any:
        """What compiled code reads in the value's place. It mentions only these `attributes`."""
        value = value.py_func if isinstance(value, numba.core.dispatcher.Dispatcher) else value
        if _is_global_randomness(value, attributes):
            raise TypeError(
                f"{reader.__qualname__} uses a global source of random numbers, which no seed or "
                "checkpoint would cover; draw from rng.uniform, rng.below or rng.normal"
            )
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            value = np.array(value, order="C")
            self.note(value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest())
            return value
        if isinstance(value, list | tuple) and depth < _DEEPEST:
            self.note(len(value), getattr(value, "_fields", None))
            items = [self._value(item, attributes, reader, depth + 1) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        if isinstance(value, types.FunctionType) and _is_own(value):
            return self.function(value)
        if _is_namespace(value) and depth < _DEEPEST:
            # Numba reads the attributes of nothing but a module.
            module = types.ModuleType(getattr(value, "__name__", type(value).__name__))
            for name in (name for name in attributes if hasattr(value, name)):
                self.note(name)
                setattr(
                    module, name, self._value(getattr(value, name), attributes, reader, depth + 1)
                )
            return module
        self.note(_described(value))
        return value


def _is_global_randomness(value: Any, attributes: list[str]) -> bool:
    if isinstance(value, types.ModuleType):
        return value in (random, np.random) or (value is np and "random" in attributes)
    return isinstance(getattr(value, "__self__", None), random.Random | np.random.RandomState)


def _is_own(value: Any) -> bool:
    name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__ or ""
    return name.partition(".")[0] not in _KNOWN_TO_NUMBA


def _is_namespace(value: Any) -> bool:
    """Whether the value is of use only for its attributes: a class, a module or some settings."""
    if isinstance(value, type):
        return _is_own(value) and not issubclass(value, BaseException | enum.Enum | tuple)
    if isinstance(value, types.ModuleType):
        return _is_own(value)
    settings = isinstance(value, types.SimpleNamespace | argparse.Namespace)
    return settings or (_is_own(type(value)) and not isinstance(value, enum.Enum))


def _described(value: Any) -> Any:
    if isinstance(value, enum.EnumType):
        return list(value.__members__.items())
    if isinstance(value, types.ModuleType):
        return value.__name__
    named = hasattr(value, "__qualname__")
    return (fingerprints.name_of(value), getattr(value, "_fields", None)) if named else value

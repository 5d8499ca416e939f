"""Which code and objects a replay can stand in for."""

import builtins
import dis
import enum
import functools
import signal
import sys
import types
import typing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlcore import _core

HEAP_TYPE = 1 << 9

IMMUTABLE = (
    *(type(None), bool, int, float, complex, str, bytes, range, slice, type(...), enum.Enum),
    *(np.generic, np.dtype, np.ufunc, types.CodeType, types.UnionType, types.GenericAlias),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.ClassMethodDescriptorType, type(NotImplemented)),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size, torch.finfo),
    # A generator's draws are operations like any other, and its seeding is one of the EFFECTS.
    torch.Generator,
    # A policy's, which is drawn from before the call.
    _core.Noise,
)

EFFECTS = {"print", "input", "open", "breakpoint", "manual_seed", "seed", "set_state"}
"""The compiled functions, in otherwise trusted libraries, whose calls a replay would leave out."""

BOOKKEEPING = {"__doc__", "__module__", "__annotations__", "__dict__", "__weakref__", "_abc_impl"}
BOOKKEEPING |= {"__dataclass_fields__", "__dataclass_params__", "__slotnames__", "__orig_bases__"}
# These change only along with the hooks and buffers that they describe.
BOOKKEEPING |= {"_forward_hooks_with_kwargs", "_forward_hooks_always_called"}
BOOKKEEPING |= {"_non_persistent_buffers_set"}

# Their functions keep no state that a result depends on, beyond that of their arguments.
_TRUSTED = {"torch", "numpy", "gymnasium", "builtins", "math", "cmath", "operator", "_operator"}
_TRUSTED |= {"abc", "_abc", "bisect", "collections", "_collections", "_collections_abc", "copy"}
_TRUSTED |= {"contextlib", "copyreg", "dataclasses", "enum", "functools", "_functools", "inspect"}
_TRUSTED |= {"itertools", "numbers", "re", "types", "typing", "typing_extensions", "warnings"}
_TRUSTED |= {"weakref", "_weakrefset", "importlib", "_frozen_importlib", "threading", "statistics"}
_IMPURE: tuple[str, ...] = (
    "numpy.random",
    "random",
    "secrets",
    "time",
    "datetime",
    "uuid",
    "os",
    "sys",
    "logging",
)
_IMPURE += ("pathlib", "io", "glob", "shutil", "socket", "subprocess", "posixpath", "genericpath")

SOURCES_OF_CHANCE = {"random", "secrets", "gymnasium.utils.seeding"}
"""Modules that make a call unrepeatable even if it only reaches them through trusted code."""


def is_impure(module: str) -> bool:
    return module in _IMPURE or module.startswith("numpy.random.")


@functools.cache
def is_trusted(module: str) -> bool:
    return module.partition(".")[0] in _TRUSTED and not is_impure(module)


def has_effect(function: Any) -> bool:
    owner = function.__self__
    return isinstance(owner, torch.Generator) or owner is builtins or function is open


def asides() -> set[types.CodeType]:
    """What may run in the middle of a call and be no part of it, such as a signal handler."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    functions: list[Any] = [*handlers, sys.modules["_frozen_importlib"]._find_and_load]
    # torch fills this table at its first use. It names `backward`, but does not call it.
    functions.append(torch.jit._builtins._get_builtin_table)
    return {each.__code__ for each in functions if hasattr(each, "__code__")}


@functools.lru_cache(4096)
def global_paths(code: types.CodeType) -> set[tuple[bool, tuple[str, ...]]]:
    """Each global that the code uses, or module that it imports, and the attributes taken of it."""
    found: list[tuple[bool, list[str]]] = []
    goes_on = False
    for instruction in dis.get_instructions(code):
        op, name = instruction.opname, instruction.argval
        if op.endswith("_GLOBAL") or op in ("LOAD_NAME", "IMPORT_NAME"):
            found.append((op == "IMPORT_NAME", [name]))
            goes_on = op != "IMPORT_NAME"
        elif goes_on and op in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"):
            found[-1][1].append(name)
        elif op != "EXTENDED_ARG":
            goes_on = False
    return {(imported, tuple(path)) for imported, path in found}


def is_compiled_function(value: Any) -> bool:
    kind = type(value)
    return kind is types.BuiltinFunctionType or kind.__name__ in (
        "cython_function_or_method",
        "_ArrayFunctionDispatcher",
        "_lru_cache_wrapper",
        "_tuplegetter",
    )


def is_pure_function(function: Any) -> bool:
    # Whoever caches a function's results says that it is.
    if type(function).__name__ in ("_lru_cache_wrapper", "_tuplegetter"):
        return True
    return is_trusted(getattr(function, "__module__", None) or "torch")


@functools.cache
def is_fixed(kind: type) -> bool:
    """Whether its objects are descriptions, such as of types and operators, that never change."""
    module = kind.__module__
    return module in ("typing", "torch._ops", "torch._C", "re", "abc") or kind is typing.Generic


@functools.cache
def hides_state(kind: type) -> bool:
    """Whether its objects hold more than their attributes, as iterators and files do."""
    native = next(base for base in kind.__mro__ if _is_compiled(base))
    return native not in (object, types.SimpleNamespace)


@functools.cache
def slots(kind: type) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if not _is_compiled(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


def _is_compiled(kind: type) -> bool:
    constructor = vars(kind).get("__new__")
    return not kind.__flags__ & HEAP_TYPE or isinstance(constructor, types.BuiltinFunctionType)


def user_line() -> str:
    """The innermost line that is running outside torch and the capture, as file:number."""
    frame: Any = sys._getframe()
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module == "rlcore.compute.captured":
            break
        if not (is_trusted(module) or is_impure(module) or module.startswith("rlcore.compute")):
            return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
        frame = frame.f_back
    return ""

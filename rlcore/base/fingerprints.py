"""Short texts that tell one value or function from another, without keeping either."""

import dataclasses
import dis
import enum
import functools
import hashlib
import numbers
import os
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_DEEPEST = 12
_LONGEST_SHOWN = 60
_LOADS, _STORES = ("LOAD_DEREF", "LOAD_GLOBAL"), ("STORE_DEREF", "STORE_GLOBAL")
_MUTATORS = {"append", "extend", "insert", "add", "pop", "popleft", "remove", "clear", "setdefault"}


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
    return "#" + hashlib.blake2b(_text(value, 0, identity).encode(), digest_size=6).hexdigest()


def shown(value: Any) -> str:
    """The value itself if that is short, or else its digest."""
    text = _text(value, 0, False)
    return text if len(text) <= _LONGEST_SHOWN else digest(value)


def captured(code: Any, depth: int = 0) -> dict[str, str]:
    """A digest of each value that a function takes from outside its own code, by name."""
    if isinstance(code, functools.partial):
        return captured(code.func, depth) | {"arguments": digest((code.args, code.keywords))}
    if isinstance(code, type) or depth > _DEEPEST:
        return {}
    if not isinstance(code, types.FunctionType):
        owner = getattr(code, "__self__", code)
        parts = {} if isinstance(owner, type | types.ModuleType) else getattr(owner, "__dict__", {})
        return {name: digest(part) for name, part in parts.items() if not name.startswith("_")}
    cells = {}
    for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
        if cell != types.CellType():
            cells[name] = cell.cell_contents
    values = dict(_parts_read(code.__code__, code.__globals__ | cells))
    found = {
        name: digest(value)
        for name, value in values.items()
        if name in cells or not callable(value)
    }
    for name in cells.keys() & values.keys():
        if isinstance(cells[name], types.FunctionType | functools.partial) and cells[name] != code:
            inner = captured(cells[name], depth + 4)
            found |= {f"{name}'s {key}": text for key, text in inner.items()}
    if "<" in code.__qualname__:
        # Defaults are the other way to bind a value to a function that is made on the spot.
        found["defaults"] = digest((code.__defaults__, code.__kwdefaults__))
    if code.__name__ == "<lambda>":
        found["code"] = digest(_names_and_constants(code.__code__))
    return found


def _text(value: Any, depth: int, identity: bool) -> str:
    def each(items: Any) -> list[str]:
        return [_text(item, depth + 1, identity) for item in items]

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, numbers.Number | str | bytes | range | enum.Enum):
        return repr(value)
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if depth < _DEEPEST and not isinstance(value, type):
        if isinstance(value, list | tuple):
            return f"[{', '.join(each(value))}]"
        if isinstance(value, set | frozenset):
            return f"{{{', '.join(sorted(each(value)))}}}"
        if isinstance(value, Mapping):
            pairs = zip(each(value), each(value.values()), strict=True)
            return f"{{{', '.join(sorted(map(': '.join, pairs)))}}}"
        if dataclasses.is_dataclass(value) or type(value).__name__.endswith("Namespace"):
            return _text(getattr(value, "__dict__", repr(value)), depth + 1, identity)
        if hasattr(type(value), "__array__"):
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            if array.dtype.hasobject or array.size < _LONGEST_SHOWN:
                return _text(array.tolist(), depth + 1, identity)
            content = hashlib.blake2b(np.ascontiguousarray(array).view(np.uint8).data)
            return f"{array.dtype}{array.shape} {content.hexdigest()}"
    name = name_of(value).rpartition(":")[2]
    return f"{name} {id(value)}" if identity else name


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _names_and_constants(code: types.CodeType) -> list[Any]:
    """The names and constants in a function. Its bytecode differs between versions of Python."""
    operands = (step for each in _codes(code) for step in dis.get_instructions(each))
    kinds = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST", "LOAD_SMALL_INT")
    return [
        step.argval
        for step in operands
        if step.opname in kinds and isinstance(step.argval, str | numbers.Number)
    ]


def _parts_read(code: types.CodeType, scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The outside values that code reads. Of `args.g` or `config["g"]` only that part counts.

    What the code itself changes, such as a count of the envs made, does not define an env.
    """
    steps = [step for each in _codes(code) for step in dis.get_instructions(each)]
    changed, parts = {step.argval for step in steps if step.opname in _STORES}, []
    for step, second, third in zip(steps, steps[1:], [*steps[2:], steps[-1]], strict=False):
        if step.opname not in _LOADS or step.argval not in scope:
            continue
        name, value = step.argval, scope[step.argval]
        label, key = name, second.argval
        if second.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if key in _MUTATORS:
                changed.add(name)
            elif key in getattr(value, "__dict__", ()) and not isinstance(value, types.ModuleType):
                label, value = f"{name}.{key}", vars(value)[key]
        elif second.opname == "LOAD_CONST" and third.opname in ("COPY", "STORE_SUBSCR"):
            changed.add(name)
        elif third.opname == "BINARY_SUBSCR" and isinstance(value, dict) and key in value:
            label, value = f"{name}[{key!r}]", value[key]
        parts.append((name, label, value))
    for name, label, value in parts:
        if name not in changed and not isinstance(value, types.ModuleType):
            yield label, value

"""The types of settings. Each carries its check, so that a field states that once."""

import functools
import inspect
import math
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeAlias

from rlcore.base import checks

Check: TypeAlias = Callable[[str, Any], Any]


def within(low: float, high: float = math.inf) -> Check:
    return functools.partial(checks.number, low=low, high=high)


def _sizes(name: str, value: object) -> tuple[int, ...]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} is {value!r}, expected sizes such as (64, 64)")
    return tuple(checks.integer(name, size) for size in value)


def _names(name: str, value: object) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) else value
    if not (isinstance(names, list | tuple) and all(isinstance(each, str) for each in names)):
        raise TypeError(f"{name} is {value!r}, expected names such as ('true_state',)")
    return tuple(names)


def _pairs(name: str, value: Any) -> tuple[tuple[str, str], ...]:
    pairs = value.items() if isinstance(value, Mapping) else value
    if isinstance(value, Mapping | list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[1], str)
        for pair in pairs
    ):
        return tuple((str(key), text) for key, text in pairs)
    raise TypeError(f"{name} is {value!r}, expected a dict such as {{'agent_0': 'leader'}}")


Pairs: TypeAlias = Annotated[tuple[tuple[str, str], ...], _pairs]
Names: TypeAlias = Annotated[tuple[str, ...], _names]
Size: TypeAlias = Annotated[int, checks.integer]
Hold: TypeAlias = Annotated[int, functools.partial(checks.integer, low=1, high=1 << 20)]
Sizes: TypeAlias = Annotated[tuple[int, ...], _sizes]
Count: TypeAlias = Annotated[int, checks.count]
Real: TypeAlias = Annotated[float, within(-math.inf)]
NonNegative: TypeAlias = Annotated[float, checks.number]
Positive: TypeAlias = Annotated[float, checks.positive]
Fraction: TypeAlias = Annotated[float, checks.fraction]


@functools.cache
def checks_of(config: type) -> dict[str, Check]:
    """Each field's check. A subclass that only gives a field another default keeps it."""
    found = {}
    for each in reversed(config.__mro__):
        for name, kind in inspect.get_annotations(each).items():
            if check := _check_of(kind):
                found[name] = check
    return found


def _check_of(kind: Any) -> Check | None:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType) and arguments[1:] == (type(None),):
        inner = _check_of(arguments[0])
        return inner and (lambda name, value: None if value is None else inner(name, value))
    if origin is Literal and all(isinstance(each, str) for each in arguments):
        return functools.partial(_one_of, arguments)
    if origin is Annotated and callable(arguments[1]):
        return arguments[1]  # type: ignore[no-any-return]
    return checks.flag if kind is bool else None


def _one_of(known: tuple[str, ...], name: str, value: Any) -> Any:
    checks.one_of(name, value, known)
    return value

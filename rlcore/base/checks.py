"""Argument checks whose errors name the argument and what was expected."""

import difflib
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any


def integer(name: str, value: object, low: int = 1, high: float = math.inf) -> int:
    """`value` as an int, if it is a whole number from `low` to `high`, such as 1e6."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | numbers.Integral):
        raise TypeError(f"{name} is {value!r}, expected an integer")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} is {value}, expected {_span(low, high)}")
    return int(value)


def count(name: str, value: object) -> int:
    return integer(name, value, 0)


def number(name: str, value: object, low: float = 0, high: float = math.inf) -> float:
    """`value` as a float, if it is a finite number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, float | numbers.Real):
        raise TypeError(f"{name} is {value!r}, expected a number")
    if not (math.isfinite(value) and low <= float(value) <= high):
        raise ValueError(f"{name} is {value}, expected {_span(low, high)}")
    return float(value)


def positive(name: str, value: object) -> float:
    """`value` as a float, if it is a finite number above 0."""
    checked = number(name, value, -math.inf)
    if checked <= 0:
        raise ValueError(f"{name} is {value}, expected more than 0")
    return checked


def fraction(name: str, value: object) -> float:
    return number(name, value, 0, 1)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} is {value!r}, expected True or False")
    return value


def functions(name: str, value: object, expected: str) -> tuple[Callable[..., Any], ...]:
    """`value` as a tuple, if it is one function, a list of them or None."""
    found = tuple(value) if isinstance(value, list | tuple) else () if value is None else (value,)
    if not all(map(callable, found)):
        raise TypeError(f"{name} is {value!r}, expected {expected}")
    return found


def fields(frozen: object, check: Callable[[str, object], object], *names: str) -> None:
    """Check these fields of a frozen dataclass, and keep them as plain Python values."""
    vars(frozen).update({name: check(name, getattr(frozen, name)) for name in names})


def one_of(kind: str, name: object, known: Iterable[str], hint: str | None = None) -> None:
    """Refuse a name that is not known, with the `hint` or else the nearest known name."""
    names = sorted(known)
    if name in names:
        return
    if hint is None:
        near = difflib.get_close_matches(str(name).lower(), names, n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"expected one of {', '.join(names)}"
    raise ValueError(f"unknown {kind} {name!r}; {hint}")


def _span(low: float, high: float) -> str:
    if low == -math.inf:
        return "a finite number"
    return f"at least {low}" if high == math.inf else f"{low} to {high}"

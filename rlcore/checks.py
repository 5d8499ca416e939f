"""Argument checks whose errors name the argument and what was expected."""

import difflib
import math
import numbers
from collections.abc import Callable, Iterable


def integer(name: str, value: object, low: int = 1, high: float = math.inf) -> int:
    """`value` as an int, if it is one from `low` to `high`."""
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


def fields(frozen: object, check: Callable[[str, object], object], *names: str) -> None:
    """Check these fields of a frozen dataclass, and keep them as plain Python values."""
    vars(frozen).update({name: check(name, getattr(frozen, name)) for name in names})


def one_of(kind: str, name: object, known: Iterable[str]) -> None:
    """Refuse a name that is not known, and suggest the nearest that is."""
    names = sorted(known)
    if name in names:
        return
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"expected one of {', '.join(names)}"
    raise ValueError(f"unknown {kind} {name!r}; {hint}")


def _span(low: float, high: float) -> str:
    if low == -math.inf:
        return "a finite number"
    return f"at least {low}" if high == math.inf else f"{low} to {high}"

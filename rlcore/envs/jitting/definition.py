"""Reads and checks the class that describes a jit env."""

import collections
import dis
import inspect
import itertools
import keyword
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlcore.base import checks
from rlcore.data.spec import Spec
from rlcore.envs.native.backend import LONGEST_TIME_LIMIT
from rlcore.envs.native.description import VALUE, record_of
from rlcore.envs.native.own_envs import as_table, time_limit_of

ARGUMENTS = {
    "reset": ("state", "rng"),
    "step": ("state", "action", "rng"),
    "observe": ("state", "obs"),
    "inform": ("state", "info"),
    "render": ("state",),
}
"""Each function's arguments, after which it may take `params`."""

_REQUIRED = ("observation_space", "action_space", "state", "reset", "step", "observe")
# The attributes and keywords that an env has already.
_TAKEN = {
    *_REQUIRED,
    *("render", "close", "spec", "metadata", "unwrapped", "np_random", "np_random_seed"),
    *("render_mode", "max_episode_steps"),
}
# A parameter is kept as a float64.
_LARGEST_WHOLE = 2**53


def is_definition(kind: Any) -> bool:
    """Whether this is a class that is meant for `jit`."""
    return isinstance(kind, type) and isinstance(getattr(kind, "state", None), np.dtype)


class Definition:
    """The members of such a class, in the form that both ways of running it use."""

    def __init__(self, kind: Any) -> None:
        if not isinstance(kind, type):
            raise TypeError(f"jit was given {kind!r}, expected a class")
        self.kind, self.name = kind, kind.__name__
        has_info = hasattr(kind, "info") or hasattr(kind, "inform")
        needed = (*_REQUIRED, *(("info", "inform") if has_info else ()))
        if missing := [name for name in needed if not hasattr(kind, name)]:
            raise TypeError(f"{self.name} lacks {', '.join(missing)}, which a jit env needs")
        members: Any = kind
        self.spec = Spec(members.observation_space, members.action_space)
        self.state = _record(f"{self.name}.state", members.state)
        self.info = _record(f"{self.name}.info", members.info if has_info else [])
        self.action, self.obs = (
            record_of(self.spec.action_space),
            record_of(members.observation_space),
        )
        if not (self.obs[VALUE].shape or self.obs[VALUE].names):
            # A function cannot assign to a lone number.
            self.obs = np.dtype([(VALUE, self.obs[VALUE], (1,))])
        self.time_limit = getattr(kind, "time_limit", None)
        if self.time_limit is not None:
            self.time_limit = checks.integer("time_limit", self.time_limit, 1, LONGEST_TIME_LIMIT)
        usual = 20 + self.obs.itemsize / 16
        self.step_nanoseconds = checks.positive(
            "step_nanoseconds", getattr(kind, "step_nanoseconds", usual)
        )
        self.functions: dict[str, Callable[..., Any]] = {
            name: getattr(getattr(kind, name), "py_func", getattr(kind, name))
            for name in ARGUMENTS
            if hasattr(kind, name)
        }
        self.takes_params = {name: self._takes_params(name) for name in self.functions}
        self.parameters = self._defaults(getattr(kind, "parameters", {}))
        self.tables = {k: v for k, v in self.parameters.items() if isinstance(v, np.ndarray)}
        self.Params = collections.namedtuple("Params", self.parameters)  # type: ignore[misc]

    def checked(self, name: str, value: Any) -> Any:
        """A parameter's value, as the type of its default."""
        default = self.parameters[name]
        if isinstance(default, np.ndarray):
            table = as_table(name, value, default.dtype)
            if table.ndim != default.ndim:
                raise ValueError(f"{name} has {table.ndim} axes, expected {default.ndim}")
            return table
        if isinstance(default, bool):
            return checks.flag(name, bool(value) if isinstance(value, np.bool_) else value)
        if isinstance(default, int):
            return checks.integer(name, value, -_LARGEST_WHOLE, _LARGEST_WHOLE)
        return checks.number(name, value, -math.inf)

    def time_limit_under(self, kwargs: Mapping[str, Any]) -> int | None:
        """Check an env's keywords, and give its time limit."""
        draws = "render" in self.functions
        return time_limit_of(self.name, kwargs, list(self.parameters), self.time_limit, draws)

    def _takes_params(self, name: str) -> bool:
        function, expected = self.functions[name], ARGUMENTS[name]
        given = list(inspect.signature(function).parameters) if inspect.isfunction(function) else []
        if len(given) - len(expected) not in (0, 1) or given[0] == "self":
            raise TypeError(
                f"{self.name}.{name} must be a staticmethod of ({', '.join(expected)}), "
                "and then of params if it wants them"
            )
        steps = list(dis.get_instructions(function))
        if name in ("observe", "inform") and any(
            step.opname == "STORE_FAST" and step.argval == given[1] and before.opname != "BINARY_OP"
            for before, step in itertools.pairwise(steps)
        ):
            raise TypeError(
                f"{self.name}.{name} assigns to {given[1]} itself, which changes nothing; "
                f"fill it, as in {given[1]}[:] = ..."
            )
        return len(given) > len(expected)

    def _defaults(self, given: Any) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            raise TypeError(f"{self.name}.parameters is {given!r}, expected a dict of defaults")
        found: dict[str, Any] = {}
        for name, value in given.items():
            usable = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
            if not usable or name in _TAKEN or name.startswith("_"):
                raise ValueError(
                    f"{self.name}.parameters has {name!r}, expected a name that is free"
                )
            if isinstance(value, numbers.Real | np.bool_):
                found[name] = np.asarray(value).item()
            else:
                found[name] = as_table(name, value, np.asarray(value).dtype.newbyteorder("="))
        return found


def _record(name: str, given: Any) -> np.dtype[Any]:
    """The same fields, aligned, since compiled code assumes that of an array."""

    def aligned(dtype: Any) -> Any:
        if dtype.subdtype:
            return np.dtype((aligned(dtype.base), dtype.shape))
        if dtype.names is not None:
            return np.dtype([(field, aligned(dtype[field])) for field in dtype.names], align=True)
        if dtype.kind not in "biuf":
            raise TypeError(f"{name} has a field of {dtype}, expected only numbers and bools")
        return dtype.newbyteorder("=")

    dtype = np.dtype(given)
    if dtype.names is None:
        raise TypeError(f"{name} is {dtype}, expected named fields: np.dtype([('stock', 'f4')])")
    return aligned(dtype)  # type: ignore[no-any-return]

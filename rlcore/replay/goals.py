"""A goal env's reward and termination functions, called on batches and held to real steps."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rlcore.data.spec import Space

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"

GoalFunction = Callable[[Any, Any, Any], Any]
Array = NDArray[Any]

_RELATIVE_TOLERANCE = 1e-4
# A few roundings to float32, which the env may not have made before it computed its reward.
_GOAL_ROUNDING = 1e-6


class MismatchError(ValueError):
    """An env's functions do not reproduce its real steps from the goals alone."""


def has_goals(space: Space) -> bool:
    """Whether an observation space has both goal keys."""
    return isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.spaces.keys()


def require_goals(space: Space) -> None:
    """Raise ValueError unless an achieved goal of this space can stand in for a desired one."""
    if not (isinstance(space, spaces.Dict) and has_goals(space)):
        raise ValueError(f"the observation is not a Dict with {ACHIEVED} and {DESIRED}")
    achieved, desired = space[ACHIEVED], space[DESIRED]
    if achieved.shape is None or achieved.shape != desired.shape:
        raise ValueError(
            f"{ACHIEVED} is {achieved} and {DESIRED} is {desired}, expected arrays of one shape"
        )
    if not np.can_cast(np.dtype(achieved.dtype), np.dtype(desired.dtype), "same_kind"):
        raise ValueError(f"{DESIRED} is {desired.dtype}, which cannot hold {ACHIEVED}'s values")


class BatchedFunction:
    """A goal function on rows of goals: in one call if that gives the same, else row by row."""

    def __init__(self, name: str, function: GoalFunction) -> None:
        self.name, self._function = name, function
        self._call: Callable[[Array, Array], Array] | None = None

    def __call__(self, achieved: Array, desired: Array) -> Array:
        try:
            self._call = self._call or self._choose(achieved, desired)
            # Copies, in case the function works in place.
            values = self._call(achieved.copy(), desired.copy())
        except Exception as error:
            raise MismatchError(
                f"{self.name} raised {error!r} when given the two goals and an empty info"
            ) from error
        if np.count_nonzero(np.isfinite(values)) < len(values):
            raise MismatchError(f"{self.name} gave {values[~np.isfinite(values)][0]}")
        return values

    def confirm(self, real: Array, achieved: Array, *goals: Array) -> Array:
        """Whether each `real` value is the function's for one of the goals, to their rounding."""
        fits, rows = np.zeros(len(real), bool), np.arange(len(real))
        for desired in goals:
            given, goal = achieved[rows], desired[rows]
            values = [self(given, goal)]
            if given.dtype.kind == "f" and (values[0] != real[rows]).any():
                nudge = np.sign(goal - given) * np.maximum(abs(given), abs(goal)) * _GOAL_ROUNDING
                values += [self(given + nudge, goal), self(given - nudge, goal)]
            inside = np.clip(real[rows], np.min(values, 0), np.max(values, 0))
            fits[rows] = abs(inside - real[rows]) <= _RELATIVE_TOLERANCE * abs(inside)
            if not len(rows := np.flatnonzero(~fits)):
                break
        return fits

    def _choose(self, achieved: Array, desired: Array) -> Callable[[Array, Array], Array]:
        # A count that is no axis of a goal, lest a sum over the wrong axis have the right shape.
        count = next(n for n in itertools.count(15) if n not in achieved.shape[1:])
        rows = np.arange(count) % len(achieved)
        achieved, desired = achieved[rows], desired[rows]
        desired[::3] = achieved[::3]
        try:
            together = self._together(achieved.copy(), desired.copy())
        except Exception:
            return self._row_by_row
        try:
            same = np.allclose(
                together, self._row_by_row(achieved, desired), _RELATIVE_TOLERANCE, 0
            )
        except Exception:
            return self._together
        return self._together if same else self._row_by_row

    def _together(self, achieved: Array, desired: Array) -> Array:
        return np.asarray(self._function(achieved, desired, {}), np.float64).reshape(len(achieved))

    def _row_by_row(self, achieved: Array, desired: Array) -> Array:
        # As compute_terminated is for any task that never ends, which spares a call for each row.
        if (constant := _constant_of(self._function)) is not None:
            return np.full(len(achieved), float(constant))
        values = list(map(self._function, achieved, desired, itertools.repeat({})))
        return np.array(values, np.float64).reshape(len(achieved))


def _constant_of(function: GoalFunction) -> bool | None:
    """The flag that a goal function returns now without looking at either goal, if it does."""
    looks: list[object] = []
    try:
        value = function(_Watched(looks), _Watched(looks), {})
    except Exception:
        return None
    return value if isinstance(value, bool) and not looks else None


class _Watched:
    """Stands in for a goal. It notes the uses that would not fail, or whose failure NumPy hides."""

    def __init__(self, looks: list[object]) -> None:
        self._looks = looks

    def _look(self, *arguments: object, **keywords: object) -> Any:
        object.__getattribute__(self, "_looks").append(arguments)
        raise TypeError("this is no goal")

    __getattribute__ = __array__ = __eq__ = __bool__ = __hash__ = __repr__ = __getitem__ = _look

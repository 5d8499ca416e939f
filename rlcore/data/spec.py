"""The description of an env from which the pool, replay and the nets take their layout."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from rlcore import _core
from rlcore.base import checks
from rlcore.data.nest import Nest

Space: TypeAlias = spaces.Space[Any]

_FIXED_SIZE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_DEEPEST_NESTING = 64


@dataclass(frozen=True)
class Spec:
    """One env's spaces, and how many envs there are."""

    observation_space: Space
    action_space: Space
    num_envs: int = 1

    def __post_init__(self) -> None:
        leaf_spaces(self.observation_space, "observation_space")
        leaf_spaces(self.action_space, "action_space")
        checks.fields(self, checks.integer, "num_envs")

    def require_same_spaces(self, other: "Spec", whose: str) -> None:
        """Raise ValueError if `other`, which is `whose`, has different spaces."""
        for name in ("observation_space", "action_space"):
            mine, theirs = getattr(self, name), getattr(other, name)
            # Dict spaces compare equal whatever their order, but rows are laid out in it.
            if mine is not theirs and (mine != theirs or _key_order(mine) != _key_order(theirs)):
                raise ValueError(f"{whose} has the {name} {theirs}, expected {mine}")


def leaf_spaces(space: Space, name: str = "space", depth: int = 0) -> Nest:
    """The space as plain dicts and tuples around leaves of a fixed size. Refuses any other."""
    if depth > _DEEPEST_NESTING:
        raise ValueError(f"a space may be nested {_DEEPEST_NESTING} deep at most")
    if isinstance(space, spaces.Dict):
        return {key: leaf_spaces(s, f"{name}[{key!r}]", depth + 1) for key, s in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(leaf_spaces(s, f"{name}[{i}]", depth + 1) for i, s in enumerate(space))
    if isinstance(space, _FIXED_SIZE):
        return space
    if not isinstance(space, spaces.Space):
        raise TypeError(f"{name} is {space!r}, expected a Gymnasium space")
    if not name.startswith("observation_space"):
        remedy = "replace it with gymnasium.wrappers.TransformAction"
    elif depth == 1:
        remedy = "drop it with gymnasium.wrappers.FilterObservation"
    else:
        remedy = "drop or encode it with gymnasium.wrappers.TransformObservation"
    raise ValueError(f"{name} is a {type(space).__name__}, which has no fixed size; {remedy}")


def integer_bounds(space: Space) -> tuple[Any, Any] | None:
    """The lowest and highest value of each element of a leaf, or None for a Box."""
    if isinstance(space, spaces.Discrete):
        return np.int64(space.start), np.int64(space.start) + int(space.n) - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.astype(np.int64), space.start.astype(np.int64) + space.nvec - 1
    if isinstance(space, spaces.MultiBinary):
        return np.int64(0), np.int64(1)
    return None


def core_layout(name: str, space: Nest, floats: _core.Floats) -> _core.Layout:
    """The extension's form of a space, or a nest of leaf spaces. `name` is what errors call it."""

    def describe(nest: Nest, path: str) -> Nest:
        if isinstance(nest, dict):
            return {key: describe(part, f"{path}[{key!r}]") for key, part in nest.items()}
        if isinstance(nest, tuple):
            return tuple(describe(part, f"{path}[{i}]") for i, part in enumerate(nest))
        bounds = integer_bounds(nest)
        low, high = (np.ravel(bound).tolist() for bound in bounds) if bounds else ([], [])
        # C has two names for each of some integer types, and NumPy a number for each name.
        dtype = np.dtype(nest.dtype.str)
        return _core.Leaf(path, dtype.num, nest.shape, floats, low, high)

    return _core.Layout(
        name, describe(space if isinstance(space, dict | tuple) else leaf_spaces(space), name)
    )


def obs_layout(spec: Spec, name: str = "obs") -> _core.Layout:
    """Observations may be infinite, as a Box's bounds may, but no space holds NaN."""
    return core_layout(name, spec.observation_space, _core.Floats.NOT_NAN)


def action_layout(spec: Spec) -> _core.Layout:
    """Actions outside a Box's bounds are the env's to clip, but must be finite."""
    return core_layout("action", spec.action_space, _core.Floats.FINITE)


def _key_order(space: Space) -> list[Any]:
    if isinstance(space, spaces.Dict):
        return [(key, _key_order(part)) for key, part in space.items()]
    return [_key_order(part) for part in space] if isinstance(space, spaces.Tuple) else []

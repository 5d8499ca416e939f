"""What a pool returns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rlcore import _core
from rlcore.data import masks
from rlcore.data.nest import Nest
from rlcore.data.spec import Space, Spec, action_layout, core_layout, obs_layout

InfoKeys: TypeAlias = Iterable[str] | Mapping[str, Space]

_NUMBER: Space = spaces.Box(-np.inf, np.inf, (), np.float64)


@dataclass(slots=True, eq=False, kw_only=True)
class Step:
    """The result of a step or reset, with a row for each of `ids`. It never changes afterwards.

    An env resets within the step that ends its episode. `obs` and `info` are what to act on next;
    `final_obs` and `final_info` are the true successor, and equal them where nothing ended.
    """

    obs: Nest
    info: dict[str, NDArray[Any]]
    first: NDArray[np.bool_]
    """`obs` starts an episode."""
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    final_obs: Nest
    final_info: dict[str, NDArray[Any]]
    restarted: NDArray[np.bool_]
    """The env's worker was rebuilt: the episode is truncated, and this row is no transition."""
    ids: NDArray[np.int64]
    # Tells replay of a manual reset that happened to give the same observation again.
    after_reset: NDArray[np.bool_] | None = field(default=None, repr=False)


def info_spaces(info_keys: InfoKeys) -> dict[str, Space]:
    """The space of each info value that travels. A bare name stands for one number."""
    if isinstance(info_keys, str):
        raise TypeError(
            f"info_keys is {info_keys!r}, expected a list of names such as [{info_keys!r}]"
        )
    declared = (
        dict(info_keys) if isinstance(info_keys, Mapping) else dict.fromkeys(info_keys, _NUMBER)
    )
    for key, space in declared.items():
        if not isinstance(key, str) or f"_{key}" in declared:
            raise ValueError(f"info_keys has {key!r}, expected a string whose mask's name is free")
        if not isinstance(space, spaces.Space) or space.shape is None:
            raise TypeError(f"info_keys[{key!r}] is {space!r}, expected the space of one array")
    return declared


def with_mask_space(info: Mapping[str, Space], action_space: Space) -> dict[str, Space]:
    """The bare name "action_mask" stands for a flag per action, once those are known."""
    if info.get(masks.KEY) == _NUMBER and (width := masks.width(action_space)):
        return {**info, masks.KEY: spaces.MultiBinary(width)}
    return dict(info)


def step_format(
    spec: Spec, info: Mapping[str, Space], can_restart: bool = False
) -> _core.StepFormat:
    """How the extension lays out and builds this pool's steps."""
    present = spaces.Box(0, 1, (), np.bool_)  # type: ignore[arg-type]
    columns: dict[str, Space] = {}
    for key, space in with_mask_space(info, spec.action_space).items():
        # A Box of the same form, because the zeros that stand for no value may be outside it.
        columns[key] = spaces.Box(0, 1, space.shape, space.dtype)  # type: ignore[arg-type]
        columns[f"_{key}"] = present
    info_layout = core_layout("info", columns, _core.Floats.ANY)
    return _core.StepFormat(
        obs_layout(spec), info_layout, action_layout(spec), spec.num_envs, can_restart, Step
    )

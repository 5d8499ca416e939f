"""Datasets from arrays with a row for each step."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore.base.files import PathLike
from rlcore.data import masks
from rlcore.data.nest import Nest, leaves, map_leaves, take
from rlcore.data.spec import Space, Spec, leaf_spaces
from rlcore.datasets import array_files
from rlcore.datasets.columns import Column, read
from rlcore.datasets.fitting import shaped_as
from rlcore.datasets.inferring import space_of
from rlcore.datasets.sizing import buffer_for
from rlcore.replay import ReplayBuffer


def from_arrays(
    data: Mapping[str, Nest] | PathLike,
    spec: Spec | None = None,
    *,
    tags: Mapping[str, Any] | None = None,
    **settings: Any,
) -> ReplayBuffer:
    """A buffer of the steps in a dict of arrays, an `.npz` file or an HDF5 file.

    It needs observations, actions, rewards and terminals, and reads timeouts, next_observations and
    any declared field; docs/replay.md lists their other spellings. Without next_observations, a
    step whose successor is unknown (at a timeout or the data's end) serves as the final observation
    of the one before.

    Args:
        spec: By default it is inferred, with floats as float32 unless that would blur them.
        tags: Values of declared fields for every step.
        **settings: For ReplayBuffer. The capacity is by default what the data needs.
    """
    declared = settings.get("fields") or {}
    if isinstance(data, str | os.PathLike):
        with array_files.opened(Path(data).expanduser()) as arrays:
            columns, fields = read(arrays, declared, tags or ())
    elif hasattr(data, "keys"):
        columns, fields = read(data, declared, tags or ())
    else:
        raise TypeError(f"data is a {type(data).__name__}, expected a dict of arrays or a path")
    reward = _one_per_step(columns["rewards"])
    if len(reward) == 0:
        raise ValueError("the data has no steps")
    observations = columns.pop("observations")
    for column in (*columns.values(), *fields.values()):
        _require_rows(column, len(reward), columns["rewards"].key)
    terminated, truncated = _ends(columns, len(reward))
    spec = spec or Spec(space_of(observations.rows, False), space_of(columns["actions"].rows, True))

    steps = {name: column.rows for name, column in fields.items()} | {
        "obs": _fit(observations, spec.observation_space),
        "action": _fit(columns["actions"], spec.action_space),
        "reward": reward,
        "terminated": terminated,
        "truncated": truncated,
    }
    if "next_observations" in columns:
        steps["next_obs"] = _fit(columns["next_observations"], spec.observation_space)
    else:
        steps |= _split_at_final_observations(steps["obs"], terminated | truncated)
    _require_rows(Column(observations.key, steps["obs"]), len(reward), columns["rewards"].key)
    if masks.KEY in steps and masks.NEXT_KEY in declared.keys() - steps.keys():
        steps[masks.NEXT_KEY] = masks.of_successors(steps[masks.KEY], _episode_ends(steps))
    has_successors = "next_obs" in steps
    if not has_successors:
        steps = _with_successors(steps)
    buffer = buffer_for(spec, len(steps["reward"]), int(_episode_ends(steps).sum()), settings)
    if not has_successors:
        _move_stacks_on(steps, buffer.settings.stacked())
    buffer.add_episode(steps, tags=tags)
    return buffer


def _require_rows(column: Column, count: int, rewards: str) -> None:
    if wrong := [leaf.shape for leaf in leaves(column.rows) if len(leaf) != count]:
        raise ValueError(
            f"{column.key} has shape {wrong[0]}, expected {count} rows as {rewards} has"
        )


def _fit(column: Column, space: Space) -> Nest:
    nest = leaf_spaces(space)
    if map_leaves(lambda _: 0, nest) != map_leaves(lambda _: 0, column.rows):
        raise ValueError(f"{column.key} is not nested as {space} is")
    return map_leaves(shaped_as, nest, column.rows)


def _one_per_step(column: Column) -> NDArray[Any]:
    key, rows = column
    if not isinstance(rows, np.ndarray):
        raise ValueError(f"{key} is a {type(rows).__name__}, expected one number per step")
    if math.prod(rows.shape[1:]) != 1:
        raise ValueError(
            f"{key} has shape {rows.shape}, expected one number per step; "
            "the steps of several envs or episodes go one after another along the first axis"
        )
    return rows.ravel()


def _flags(column: Column) -> NDArray[np.bool_]:
    flat = _one_per_step(column)
    if len(bad := np.flatnonzero((flat != 0) & (flat != 1))):
        raise ValueError(f"{column.key}[{bad[0]}] is {flat[bad[0]]}, expected 0 or 1")
    return flat.astype(np.bool_)


def _ends(columns: Mapping[str, Column], count: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Terminated and truncated, from every column that marks where episodes end."""
    terminated, truncated, done, starts = (
        _flags(columns[name]) if name in columns else np.zeros(count, np.bool_)
        for name in ("terminals", "timeouts", "dones", "episode_starts")
    )
    if "terminals" not in columns:
        if "timeouts" not in columns and done.any():
            raise ValueError(
                f"{columns['dones'].key!r} does not say which episodes terminated and which were "
                "cut short; add 'timeouts', or call it 'terminals' if none was cut short"
            )
        terminated = done & ~truncated
    if "episode_ids" in columns:
        ids = _one_per_step(columns["episode_ids"])
        starts[1:] |= ids[1:] != ids[:-1]
    done[:-1] |= starts[1:]
    return terminated, truncated | (done & ~terminated)


def _split_at_final_observations(obs: Nest, ends: NDArray[np.bool_]) -> dict[str, Nest]:
    """Obs and next_obs, if each episode has one observation more than it has steps."""
    rows = np.arange(len(ends)) + np.cumsum(ends) - ends
    if any(len(leaf) != rows[-1] + 2 for leaf in leaves(obs)):
        return {}
    return {"obs": take(obs, rows), "next_obs": take(obs, rows + 1)}


def _with_successors(steps: dict[str, Nest]) -> dict[str, Nest]:
    terminated, rows = steps["terminated"], np.arange(len(steps["reward"]))
    unknown = (steps["truncated"] | (rows == rows[-1])) & ~terminated
    # Nothing bootstraps from what follows a termination, so the step's own observation stands in.
    following = np.where(terminated | unknown, rows, rows + 1)
    kept = ~unknown
    if not kept.any():
        raise ValueError("the data has no step whose next observation is known")
    cut = unknown[following] & ~terminated
    known: dict[str, Nest] = take(steps, kept)
    return known | {
        "next_obs": take(steps["obs"], following[kept]),
        "truncated": cut[kept],
    }


def _move_stacks_on(steps: dict[str, Nest], stacked: Nest) -> None:
    """Makes the stand-in after a termination overlap the stack before it."""
    for leaf, is_stack in zip(leaves(steps["next_obs"]), leaves(stacked), strict=True):
        if is_stack:
            leaf[steps["terminated"], :-1] = leaf[steps["terminated"], 1:]


def _episode_ends(steps: dict[str, Nest]) -> NDArray[np.bool_]:
    """Flagged ends, and the jumps in observation that the buffer will treat as such."""
    ends = (steps["terminated"] | steps["truncated"])[:-1]
    for obs, next_obs in zip(leaves(steps["obs"]), leaves(steps.get("next_obs", ())), strict=False):
        if obs.shape == next_obs.shape:
            # With signs, since the buffer compares bytes and so tells 0 from -0.
            before, after = next_obs[:-1], obs[1:]
            differs = before != after
            if obs.dtype.kind == "f":
                differs |= np.signbit(before) != np.signbit(after)
            ends = ends | differs.any(tuple(range(1, obs.ndim)))
    return np.append(ends, True)

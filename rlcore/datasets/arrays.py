"""Arrays under D4RL's keys."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rlcore import masks
from rlcore.datasets.sizing import buffer_for
from rlcore.files import PathLike
from rlcore.nest import Nest, leaves, map_leaves, take
from rlcore.replay import ReplayBuffer
from rlcore.spec import Space, Spec, leaf_spaces

_REQUIRED = ("observations", "actions", "rewards", "terminals")
_OPTIONAL = ("timeouts", "next_observations")


def from_arrays(
    data: Mapping[str, Nest] | PathLike,
    spec: Spec | None = None,
    *,
    tags: Mapping[str, Any] | None = None,
    **settings: Any,
) -> ReplayBuffer:
    """A buffer of the steps in a dict of arrays or an `.npz` file.

    It needs observations, actions, rewards and terminals, and reads timeouts, next_observations and
    any declared field. Without next_observations, a step whose successor is unknown (at a timeout
    or the data's end) serves as the final observation of the one before.

    Args:
        spec: By default it is inferred, with floats as float32.
        tags: Values of declared fields for every step.
        **settings: For ReplayBuffer. The capacity is by default what the data needs.
    """
    wanted = (*_REQUIRED, *_OPTIONAL, *settings.get("fields", ()))
    columns = _read(data, wanted)
    count = len(next(leaves(columns["rewards"])))
    for name, column in columns.items():
        if wrong := [leaf.shape for leaf in leaves(column) if leaf.shape[:1] != (count,)]:
            raise ValueError(f"{name} has shape {wrong[0]}, expected {count} rows as rewards has")
    if count == 0:
        raise ValueError("the data has no steps")
    spec = spec or Spec(_infer(columns["observations"], False), _infer(columns["actions"], True))

    steps = {name: columns[name] for name in settings.get("fields", ()) if name in columns}
    steps |= {
        "obs": _fit("observations", columns, spec.observation_space),
        "action": _fit("actions", columns, spec.action_space),
        "reward": _one_per_step("rewards", columns["rewards"]),
        "terminated": _flags("terminals", columns["terminals"]),
        "truncated": _flags("timeouts", columns.get("timeouts", np.zeros(count))),
    }
    if "next_observations" in columns:
        steps["next_obs"] = _fit("next_observations", columns, spec.observation_space)
    if masks.KEY in steps and masks.NEXT_KEY in settings["fields"].keys() - steps.keys():
        steps[masks.NEXT_KEY] = masks.of_successors(steps[masks.KEY], _episode_ends(steps))
    if "next_observations" not in columns:
        steps = _with_successors(steps)
    buffer = buffer_for(spec, len(steps["reward"]), int(_episode_ends(steps).sum()), settings)
    if "next_observations" not in columns:
        _move_stacks_on(steps, buffer._settings.stacked())
    buffer.add_episode(steps, tags=tags)
    return buffer


def _read(data: Mapping[str, Nest] | PathLike, wanted: tuple[str, ...]) -> dict[str, Nest]:
    if not isinstance(data, str | os.PathLike):
        return _pick(data, wanted)
    with open(data, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return _pick(archive, wanted)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(f"{data} is not a whole .npz file: {error}") from error


def _pick(data: Mapping[str, Nest], wanted: tuple[str, ...]) -> dict[str, Nest]:
    """The wanted columns. A key such as "observations/image" is part of a dict."""
    columns: dict[str, Nest] = {}
    for key in data:
        *parents, last = path = key.split("/")
        if path[0] in wanted:
            place = columns
            for parent in parents:
                place = place.setdefault(parent, {})
            try:
                place[last] = map_leaves(lambda x: np.atleast_1d(np.asarray(x)), data[key])
            except ValueError as error:
                raise ValueError(f"{key} is not an array of numbers: {error}") from error
            if any(leaf.dtype.kind not in "biuf" for leaf in leaves(place[last])):
                raise ValueError(f"{key} is not an array of numbers")
    if missing := [name for name in _REQUIRED if name not in columns]:
        raise ValueError(f"the data lacks {', '.join(missing)}; it has {', '.join(data)}")
    return columns


def _infer(column: Nest, is_action: bool) -> Space:
    if isinstance(column, dict):
        return spaces.Dict({key: _infer(part, is_action) for key, part in column.items()})
    if isinstance(column, tuple):
        return spaces.Tuple([_infer(part, is_action) for part in column])
    shape, dtype, single = column.shape[1:], column.dtype, column.shape[1:] in ((), (1,))
    if dtype.kind != "f" and single and is_action:
        low = min(int(column.min()), 0)
        return spaces.Discrete(int(column.max()) - low + 1, start=low)
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return spaces.Box(low, high, shape, dtype.name)
    if not is_action:
        return spaces.Box(-np.inf, np.inf, shape)
    if single and (column == np.round(column)).all():
        raise ValueError(
            "actions are whole numbers saved as floats, which may be discrete or not; pass a spec"
        )
    reach = np.abs(column[np.isfinite(column)]).max(initial=1).astype(np.float32)
    return spaces.Box(-float(reach), float(reach), shape or (1,))


def _fit(name: str, columns: dict[str, Nest], space: Space) -> Nest:
    """Gives a column of single numbers the axis of length 1 that its space has, or lacks."""

    def fit(leaf_space: Space, leaf: NDArray[Any]) -> NDArray[Any]:
        single = {leaf.shape[1:], leaf_space.shape} <= {(), (1,)}
        return leaf.reshape(len(leaf), *(leaf_space.shape or ())) if single else leaf

    nest = leaf_spaces(space)
    if map_leaves(lambda _: 0, nest) != map_leaves(lambda _: 0, columns[name]):
        raise ValueError(f"{name} is not nested as {space} is")
    return map_leaves(fit, nest, columns[name])


def _one_per_step(name: str, column: NDArray[Any]) -> NDArray[Any]:
    if column.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} has shape {column.shape}, expected one number per step")
    return column.ravel()


def _flags(name: str, column: NDArray[Any]) -> NDArray[np.bool_]:
    flat = _one_per_step(name, column)
    if len(bad := np.flatnonzero((flat != 0) & (flat != 1))):
        raise ValueError(f"{name}[{bad[0]}] is {flat[bad[0]]}, expected 0 or 1")
    return flat.astype(np.bool_)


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

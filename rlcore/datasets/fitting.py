"""A dataset against what a run expects of it: an env's spaces, and the data that it began with."""

import dataclasses
import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rlcore.data.nest import Nest, leaves, map_leaves, take
from rlcore.data.spec import Space, Spec, integer_bounds, leaf_spaces
from rlcore.replay import ReplayBuffer

_CHUNK_BYTES = 2**22


def digest(buffer: ReplayBuffer) -> str:
    """A hash of a buffer's transitions and fields, episode by episode from the oldest.

    It is the same whatever the buffer's settings, bounds, order of keys, priorities or use so far.
    """
    # One hash for each array, so that it does not matter where the chunks end.
    hashes: dict[str, Any] = defaultdict(hashlib.sha256)
    for steps in _chunks(buffer, whole_episodes=False):
        steps["next_obs"] = take(steps["next_obs"], steps["terminated"] | steps["truncated"])
        for path, leaf in _by_path(steps).items():
            hashes[path].update(leaf)
    parts = sorted((path, part.hexdigest()) for path, part in hashes.items())
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def fitted_to(buffer: ReplayBuffer, spec: Spec, name: str) -> ReplayBuffer:
    """The buffer, which errors call `name`, with the spaces of `spec`, if its data fit those.

    Where only bounds or axes of length 1 differ, the result shares the buffer's memory. Otherwise
    it is a copy of the steps, with the same settings and seed but no priorities or states.
    """
    try:
        spec.require_same_spaces(buffer.spec, name)
        return buffer
    except ValueError as error:
        mismatch = error
    stored, wanted = _by_path(_spaces(buffer.spec)), _by_path(_spaces(spec))
    if stored.keys() != wanted.keys() or not all(
        _comparable(stored[path], wanted[path], path) for path in stored
    ):
        raise mismatch
    checked = [path for path in stored if _needs_check(stored[path], wanted[path], path)]
    for steps in _chunks(buffer, whole_episodes=False) if checked else ():
        for obs in ("obs", "next_obs"):
            arrays = _by_path({"obs": steps[obs], "action": steps["action"]})
            for path in checked:
                if (bad := _outside(shaped_as(wanted[path], arrays[path]), wanted[path])).size:
                    raise ValueError(f"{mismatch}; its {path} of {bad[0]} is outside that")

    fitting = dataclasses.replace(spec, num_envs=buffer.spec.num_envs)
    if [(p, s.dtype) for p, s in stored.items()] == [(p, s.dtype) for p, s in wanted.items()]:
        return buffer.viewed_as(fitting)
    fitted, nests = buffer.empty_like(fitting), _spaces(spec)
    nests["next_obs"] = nests["obs"]
    for steps in _chunks(buffer, whole_episodes=True):
        fitted.add_episode(steps | map_leaves(shaped_as, nests, steps))
    return fitted


def shaped_as(space: Space, rows: NDArray[Any]) -> NDArray[Any]:
    """Rows with the axes of length 1 that a leaf space has, and no others."""
    shape = space.shape or ()
    return (
        rows.reshape(len(rows), *shape) if _squeezed(rows.shape[1:]) == _squeezed(shape) else rows
    )


def _chunks(buffer: ReplayBuffer, whole_episodes: bool) -> Iterator[dict[str, Nest]]:
    """Every step, as `add_episode` takes them, a few megabytes at a time."""
    marked = buffer.step_keys()
    is_step = marked >= 0
    steps, last = marked[is_step], ~np.roll(is_step, -1)[is_step]
    row_bytes = sum(leaf.nbytes for leaf in leaves(buffer.binding.read_steps(steps[:1])))
    start = 0
    while start < len(steps):
        stop = min(start + 1 + _CHUNK_BYTES // row_bytes, len(steps))
        if whole_episodes:
            stop += int(last[stop - 1 :].argmax())
        chunk = buffer.binding.read_steps(steps[start:stop])
        yield chunk | {"truncated": last[start:stop] & ~chunk["terminated"]}
        start = stop


def _spaces(spec: Spec) -> dict[str, Nest]:
    return {"obs": leaf_spaces(spec.observation_space), "action": leaf_spaces(spec.action_space)}


def _by_path(nest: Nest, path: str = "") -> dict[str, Any]:
    """The leaves of a dict of nests, under names such as "obs['image']"."""
    if not isinstance(nest, dict | tuple):
        return {path: nest}
    found: dict[str, Any] = {}
    for key, part in nest.items() if isinstance(nest, dict) else enumerate(nest):
        found |= _by_path(part, f"{path}[{key!r}]" if path else str(key))
    return found


def _squeezed(shape: tuple[int, ...] | None) -> list[int]:
    return [extent for extent in shape or () if extent != 1]


def _is_real(space: Space) -> bool:
    return np.dtype(space.dtype).kind == "f"


def _comparable(stored: Space, wanted: Space, path: str) -> bool:
    # Discrete and continuous actions belong to different tasks, even where the numbers fit.
    same_kind = _is_real(stored) == _is_real(wanted) or not path.startswith("action")
    return same_kind and _squeezed(stored.shape) == _squeezed(wanted.shape)


def _needs_check(stored: Space, wanted: Space, path: str) -> bool:
    if path.startswith("action") or not isinstance(stored, spaces.Box):
        return stored != wanted
    # Envs overstep their Box's bounds, so data that claims none of its own is not held to them.
    unbounded = np.isinf(stored.low).all() and np.isinf(stored.high).all()
    return stored != wanted and not (unbounded and _is_real(wanted))


def _outside(rows: NDArray[Any], space: Any) -> NDArray[Any]:
    """The values in `rows` that a leaf space does not contain."""
    low, high = integer_bounds(space) or (space.low, space.high)
    if not _is_real(space):
        return np.extract((rows < low) | (rows > high) | (rows % 1 != 0), rows)
    # Both sides as the coarser type rounds them, so that a value at a bound stays at it.
    coarser = min(space.dtype, np.result_type(rows, np.float32), key=lambda dtype: dtype.itemsize)
    with np.errstate(over="ignore"):
        rounded, low, high = (each.astype(coarser) for each in (rows, low, high))
    return np.extract((rounded < low) | (rounded > high), rows)

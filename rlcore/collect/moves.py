"""Pairs each agent's moves with their outcomes, which may come many steps of the env later."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore.data.batch import RESUMED_STATE, Rollout
from rlcore.data.nest import Nest, map_leaves, take
from rlcore.replay.buffer import ReplayBuffer, Tags

Rows = dict[str, Nest]

_TRANSITION = ("obs", "action", "reward", "terminated", "truncated", "next_obs")
_NONE = -1


class Moves:
    """The steps of some streams. A stream has one open move at most."""

    def __init__(self, streams: int) -> None:
        self._open = np.full(streams, _NONE)
        self._moves: list[Rows] = []
        self._outcomes: list[Rows] = []
        self._made = self._rounds = 0
        self.complete = 0
        """How many steps there are to take."""

    def open(self, streams: NDArray[np.int64], move: Rows) -> None:
        self._open[streams] = self._made + np.arange(len(streams))
        self._made += len(streams)
        self._moves.append(move | {"stream": streams})

    def are_open(self, streams: NDArray[np.int64]) -> NDArray[np.bool_]:
        return self._open[streams] != _NONE  # type: ignore[no-any-return]

    def close(self, streams: NDArray[np.int64], outcome: Rows) -> None:
        self._rounds += 1
        own = {"move": self._open[streams], "round": np.full(len(streams), self._rounds)}
        self._outcomes.append(outcome | own)
        self.complete += len(streams)
        self.drop(streams)

    def drop(self, streams: Any) -> None:
        """Give up on these streams' open moves, whose outcomes will never be known."""
        self._open[streams] = _NONE

    def take(self, count: int) -> Rows:
        """The oldest complete steps, in the order in which they became so."""
        moves, outcomes = _joined(self._moves), _joined(self._outcomes)
        taken, rest = take(outcomes, slice(count)), take(outcomes, slice(count, None))
        waiting = np.flatnonzero(self._open != _NONE)
        kept = np.concatenate([rest["move"], self._open[waiting]])
        self.complete, self._made = len(rest["move"]), len(kept)
        rest["move"], self._open[waiting] = np.split(np.arange(len(kept)), [self.complete])
        self._moves, self._outcomes = [take(moves, kept)], [rest]
        return take(moves, taken.pop("move")) | taken  # type: ignore[no-any-return]


def store(steps: Rows, buffer: ReplayBuffer, tags: Tags) -> None:
    keeps_state = buffer.sequences is not None and buffer.sequences.state is not None
    fields = [name for name in buffer.fields if name in steps and name not in (tags or ())]
    edges = [0, *(np.flatnonzero(np.diff(steps["round"])) + 1), len(steps["round"])]
    for rows in map(slice, edges, edges[1:]):
        own = take(steps, rows)
        if own["first"].any():
            buffer.truncate(own["stream"][own["first"]].tolist())
        given = {name: own[name] for name in (*_TRANSITION, *fields)}
        state = own.get(RESUMED_STATE) if keeps_state else None
        buffer.add(**given, ids=own["stream"], state=state, tags=tags)


def as_rollout(steps: Rows, horizon: int) -> Rollout:
    """Lay the streams' steps end to end, in columns of `horizon`, so that no row is padding.

    Where the next row is of another stream or episode, a step that has not ended is truncated. The
    next row is then a `first`, and a memory takes up its `resumed_state`.
    """
    steps = take(steps, np.argsort(steps["stream"], kind="stable"))
    del steps["round"]
    starts = steps["first"] | (np.diff(steps["stream"], prepend=_NONE) != 0)
    starts[::horizon] = steps["first"][::horizon]
    ends = np.append(starts[1:], False)
    ends[horizon - 1 :: horizon] = False
    steps |= {"first": starts, "truncated": steps["truncated"] | (ends & ~steps["terminated"])}
    steps["reward"] = steps["reward"].astype(np.float32)
    places = np.arange(len(starts)).reshape(-1, horizon).T
    rollout = Rollout(take(steps, np.ascontiguousarray(places)), shape=places.shape)
    rollout.state = take(steps[RESUMED_STATE], places[0]) if RESUMED_STATE in steps else None
    return rollout


def _joined(parts: list[Rows]) -> Rows:
    """With the fields of the last. A policy's extras may change, and older rows then get zeros."""

    def field(name: str, part: Rows) -> Nest:
        if name in part:
            return part[name]
        count = len(part["stream"])
        return map_leaves(lambda x: np.zeros((count, *x.shape[1:]), x.dtype), parts[-1][name])

    return {
        name: map_leaves(lambda *x: np.concatenate(x), *(field(name, part) for part in parts))
        for name in parts[-1]
    }

"""The one twin of FrozenLake, Taxi and CliffWalking, which runs on their transition tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore import _core
from rlcore.base import checks
from rlcore.data import masks
from rlcore.data.spec import Space
from rlcore.envs.factory import EnvFactory
from rlcore.envs.native.description import NativeEnv
from rlcore.envs.twins.originals import NoTwinError, TwinOfOriginals

# These are the structs of src/envs/tabular.h.
_OUTCOME = np.dtype(
    [
        *(("cumulative", "f8"), ("probability", "f8"), ("reward", "f8")),
        *(("next", "i4"), ("terminated", "?"), ("may_detour", "?")),
    ],
    align=True,
)
_START = np.dtype([("cumulative", "f8"), ("state", "i8")])
_OBJECT = np.dtype(
    [
        *(("state", "i4"), ("last_action", "i4"), ("last_move", "i4")),
        *(("spare_bits", "u4"), ("has_spare", "?"), ("has_detour", "?")),
    ],
    align=True,
)
_IN_THE_TAXI = 4
_STEP_NANOSECONDS = 15


class TabularTwin(TwinOfOriginals):
    """`s`, the state, can be set, and so can the tables `P` and `initial_state_distrib`."""

    entry_points = tuple(
        f"gymnasium.envs.toy_text.{name}"
        for name in ("frozen_lake:FrozenLakeEnv", "taxi:TaxiEnv", "cliffwalking:CliffWalkingEnv")
    )

    def __init__(
        self, factories: Sequence[EnvFactory], info: Mapping[str, Space], workers: int
    ) -> None:
        for factory in {id(factory): factory for factory in factories}.values():
            kwargs = factory.source.kwargs | factory.kwargs  # type: ignore[union-attr]
            if kwargs.get("map_name", "") is None and kwargs.get("desc") is None:
                raise NoTwinError("each env draws a map of its own")
        self._states = 0
        super().__init__(factories, info, workers)
        self.build = f"a table of {self._states} states"

    def set_attr(self, ids: list[int], name: str, value: Any) -> None:
        if name != "s":
            return super().set_attr(ids, name, value)
        state = checks.integer("s", value, 0, self._states - 1)
        for index in ids:
            own = self.core.object(index).view(_OBJECT)
            own["state"] = state
            self.core.set_object(index, own.tobytes())

    def restore(self, snapshot: dict[str, Any]) -> bool:
        # The core takes a state for an index.
        fits = snapshot.get("library") == self.build
        states = np.ascontiguousarray(snapshot["objects"]).view(_OBJECT)["state"] if fits else -1
        return bool(np.all((states >= 0) & (states < self._states))) and super().restore(snapshot)

    def _describe(self, originals: list[Any]) -> NativeEnv:
        first = originals[0]
        self._states = int(first.observation_space.n)
        mask = [(masks.KEY, "i1", (first.action_space.n,))] * _is_taxi(first)
        step, reset = _core.tabular_functions
        return NativeEnv(
            name=first.spec.id,
            observation_space=first.observation_space,
            action_space=first.action_space,
            time_limit=None,
            step=step,
            reset=reset,
            step_nanoseconds=_STEP_NANOSECONDS,
            object_bytes=_OBJECT.itemsize,
            info_record=np.dtype([("prob", "f8"), *mask], align=True),
            parameters={"detour_chance": -1},
            tables=("outcomes", "starts", "masks", "detours"),
        )

    def _settable(self, original: Any) -> list[str]:
        fickle = ["fickle_passenger", "fickle_probability"] * _is_taxi(original)
        return ["P", "initial_state_distrib", *fickle]

    def _tables_of(self, original: Any) -> tuple[list[Any], list[float]]:
        outcomes, states = _outcomes(original), range(self._states)
        chances = np.asarray(original.initial_state_distrib, np.float64).reshape(self._states)
        if (chances < 0).any() or not np.isfinite(chances).all():
            raise ValueError("initial_state_distrib is no distribution")
        possible = np.flatnonzero(chances)
        starts = np.zeros(len(possible), _START)
        starts["cumulative"], starts["state"] = np.cumsum(chances)[possible], possible
        if not _is_taxi(original):
            return [outcomes, starts, np.zeros((1, 0), np.int8), np.zeros((1, 0), np.int32)], [-1]

        # A fickle passenger picks another destination at the first move with them aboard.
        parts = np.array([tuple(original.decode(state)) for state in states])
        moved = (parts[outcomes["next"], :2] != parts[:, None, None, :2]).any(-1)
        outcomes["may_detour"] = moved & (parts[:, 2] == _IN_THE_TAXI)[:, None, None]
        places = range(len(original.locs))
        detours = [
            [original.encode(*rest, place) for place in places if place != destination]
            for *rest, destination in parts.tolist()
        ]
        flags = np.array([original.action_mask(state) for state in states], np.int8)
        chance = max(float(original.fickle_probability), 0) if original.fickle_passenger else -1
        return [outcomes, starts, flags, np.array(detours, np.int32)], [chance]

    def _load_state(self, original: Any, index: int, name: str) -> None:
        (own,) = self.core.object(index).view(_OBJECT)
        original.s = int(own["state"])
        original.lastaction = None if own["last_action"] < 0 else int(own["last_action"])
        if _is_taxi(original):
            original.taxi_orientation = int(own["last_move"])
            original.fickle_step = bool(own["has_detour"])


def _is_taxi(original: Any) -> bool:
    return hasattr(original, "fickle_passenger")


def _outcomes(original: Any) -> NDArray[Any]:
    """[states, actions, outcomes]. Short lists are padded with outcomes that no draw reaches."""
    states, actions = original.observation_space.n, original.action_space.n
    lists = [original.P[state][action] for state in range(states) for action in range(actions)]
    most, padding = max(map(len, lists)), (0, 0, 0, False)
    rows = np.array([[*each, *[padding] * (most - len(each))] for each in lists], np.float64)
    outcomes = np.zeros((states, actions, most), _OUTCOME)
    columns = np.moveaxis(rows.reshape(states, actions, most, 4), -1, 0)
    if not (all(lists) and np.isin(columns[1], np.arange(states)).all()):
        raise ValueError("P has a transition that leads to no state")
    for name, column in zip(("probability", "next", "reward", "terminated"), columns, strict=True):
        outcomes[name] = column
    outcomes["cumulative"] = np.cumsum(outcomes["probability"], -1)
    return outcomes

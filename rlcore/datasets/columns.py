"""Finds a dataset's columns under the keys that libraries give them."""

import difflib
import logging
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from rlcore.data.nest import Nest, leaves, map_leaves

_log = logging.getLogger("rlcore")

# Compared without case, punctuation or a plural's "s".
_SPELLINGS = {
    "observations": ("obs",),
    "actions": ("acts",),
    "rewards": ("rews",),
    "terminals": ("terminations", "terminated", "is_terminated"),
    "timeouts": ("truncations", "truncated", "is_truncated", "truncs", "TimeLimit.truncated"),
    "next_observations": ("next_obs", "obs_next", "new_obs", "final_obs"),
    "dones": ("is_done", "episode_ends"),
    "episode_starts": ("first", "is_first"),
    "episode_ids": ("episode_index", "episode_idx"),
}
_D4RL = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")
# Beside observations, these are a simulator's or a policy's states.
_STATES = {"observations": ("states",), "next_observations": ("next_states",)}
_NOT_STEPS = ("infos", "info", "metadata")
_HINTS = {"timeouts": "trunc|timeout|timelimit|islast", "next_observations": "nextob|ob.*next"}
_LIKENESS = 0.84


class Column(NamedTuple):
    key: str
    """What the data calls it."""
    rows: Nest


def read(
    data: Mapping[str, Any], fields: Collection[str], tags: Collection[str]
) -> tuple[dict[str, Column], dict[str, Column]]:
    """The columns under D4RL's names, and those of `fields`. Refuses keys that are in doubt."""
    source = _Source(data)
    found = {name: source.column(name) for name in fields if name in source.keys}
    lacking = [name for name in fields if name not in found and name not in tags]
    found |= {name: column for name in lacking if (column := source.info(name))}
    free = [key for key in source.keys if key not in fields or key in _D4RL]
    spelled = _spelled(free, _SPELLINGS)
    if "observations" not in spelled:
        spelled = _spelled(free, _STATES) | spelled
    used = {key for keys in spelled.values() for key in keys}
    unread = [key for key in free if key not in used and key not in _NOT_STEPS]

    # Imitation's trajectories: where the steps are split, and whether each episode terminated.
    per_episode = {"acts", "terminal"} <= used and "indices" in unread
    if per_episode:
        unread.remove("indices")
    absent = {name: _SPELLINGS[name] for name in _D4RL if name not in spelled}
    _refuse_misspellings(unread, absent | {name: () for name in lacking if name not in found})
    required = ["observations", "actions", "rewards", *["terminals"] * ("dones" not in spelled)]
    if missing := [name for name in required if name not in spelled]:
        raise ValueError(f"the data lacks {', '.join(missing)}; it has {', '.join(source.keys)}")

    columns = {
        name: _agreed([source.column(key) for key in keys]) for name, keys in spelled.items()
    }
    if "timeouts" not in columns and (column := source.info("TimeLimit.truncated")):
        columns["timeouts"] = column
    if per_episode:
        columns |= _ends_of_trajectories(source.column("indices").rows, columns)
    if unread:
        _log.warning(
            "The dataset's %s will not be stored; fields= declares extra values", ", ".join(unread)
        )
    return columns, found


class _Source:
    """Arrays by key, where one such as "observations/image" is part of a dict."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        self._data = data
        self.keys: dict[str, list[str]] = {}
        for path in data.keys():  # noqa: SIM118 (a Batch iterates over its rows)
            self.keys.setdefault(path.split("/")[0], []).append(path)

    def column(self, key: str) -> Column:
        nest: dict[str, Nest] = {}
        for path in self.keys[key]:
            *parents, last = path.split("/")
            place = nest
            for parent in parents:
                place = place.setdefault(parent, {})
            place[last] = _numbers(path, self._data)
        return Column(key, nest[key])

    def info(self, name: str) -> Column | None:
        """D4RL keeps a step's extra values in `infos`."""
        paths, key = self.keys.get("infos", ()), f"infos/{name}"
        if key in paths:
            return Column(key, _numbers(key, self._data))
        infos = self._data["infos"] if "infos" in paths and isinstance(self._data, dict) else None
        if isinstance(infos, dict) and name in infos:
            return Column(key, _numbers(key, {key: infos[name]}))
        return None


def _numbers(key: str, data: Mapping[str, Any]) -> Nest:
    try:
        rows = map_leaves(lambda leaf: np.atleast_1d(np.asarray(leaf)), data[key])
    except ValueError as error:
        raise ValueError(f"{key} is not an array of numbers: {error}") from error
    if any(leaf.dtype.kind not in "biuf" for leaf in leaves(rows)):
        raise ValueError(f"{key} is not an array of numbers")
    return rows


def _stem(key: str) -> str:
    return re.sub("[^a-z0-9]", "", key.lower()).removesuffix("s")


def _spelled(keys: list[str], spellings: Mapping[str, tuple[str, ...]]) -> dict[str, list[str]]:
    """The keys that stand for each column that has any."""
    matches = {
        name: [key for key in keys if _stem(key) in map(_stem, (name, *others))]
        for name, others in spellings.items()
    }
    return {name: found for name, found in matches.items() if found}


def _refuse_misspellings(unread: list[str], absent: Mapping[str, tuple[str, ...]]) -> None:
    for key in unread:
        for name, others in absent.items():
            alike = difflib.get_close_matches(_stem(key), map(_stem, (name, *others)), 1, _LIKENESS)
            if alike or (name in _HINTS and re.search(_HINTS[name], _stem(key))):
                raise ValueError(
                    f"the data has the key {key!r} and no {name!r}; "
                    "rename it if that is what it holds, and otherwise leave it out"
                )


def _agreed(spellings: list[Column]) -> Column:
    first, *others = spellings
    for other in others:
        mine, theirs = (map_leaves(np.shape, map_leaves(np.ravel, c.rows)) for c in (first, other))
        if mine != theirs or not all(
            leaves(map_leaves(lambda a, b: (a.ravel() == b.ravel()).all(), first.rows, other.rows))
        ):
            raise ValueError(
                f"the data has both {first.key!r} and {other.key!r}, which differ; leave one out"
            )
    return first


def _ends_of_trajectories(splits: Any, columns: Mapping[str, Column]) -> dict[str, Column]:
    count, terminal = len(columns["rewards"].rows), columns["terminals"].rows
    stops = np.append(splits, count).astype(np.int64)
    if terminal.shape != stops.shape or (np.diff(stops, prepend=0) <= 0).any():
        raise ValueError(
            f"indices does not split {count} steps into the {len(terminal)} episodes of terminal"
        )
    terminals, dones = np.zeros(count, terminal.dtype), np.zeros(count, np.bool_)
    terminals[stops - 1], dones[stops - 1] = terminal, True
    return {"terminals": Column("terminal", terminals), "dones": Column("indices", dones)}

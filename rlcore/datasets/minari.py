"""Minari's datasets, through its own library."""

import importlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore.data.batch import Batch
from rlcore.data.nest import Nest, leaves, map_leaves, take
from rlcore.data.spec import Space, Spec
from rlcore.datasets.sizing import buffer_for
from rlcore.errors import missing_extra
from rlcore.replay import Field, ReplayBuffer
from rlcore.replay.settings import SUCCESSOR

_log = logging.getLogger("rlcore")


def from_minari(
    dataset: Any, *, tags: Mapping[str, Any] | None = None, **settings: Any
) -> ReplayBuffer:
    """A buffer of a MinariDataset, or of the local one with this id.

    A declared field KEY is read from the infos of that name, as they were when the action was
    chosen, and `next_KEY` from the successor's. That one is declared for you where an episode's
    last info would otherwise be lost. Parts of an observation that have no fixed size, such as
    Text, are left out. `tags` and `settings` are as for `from_arrays`.
    """
    if isinstance(dataset, str):
        dataset = _minari().load_dataset(dataset)
    whole = dataset.observation_space
    spec = Spec(_without_text(whole) if _has_arrays(whole) else whole, dataset.action_space)
    if spec.observation_space != whole:
        _log.warning(
            "Of the dataset's observations, only %s has a fixed size and is stored",
            spec.observation_space,
        )
    fields = dict(settings.get("fields") or {})
    read = [name for name in fields if name not in (tags or ())]
    lone = [
        name for name in read if not name.startswith(SUCCESSOR) and SUCCESSOR + name not in fields
    ]
    added = {SUCCESSOR + name: fields[name] for name in _changed_by_a_last_step(dataset, lone)}
    buffer = buffer_for(
        spec,
        int(dataset.total_steps),
        int(dataset.total_episodes),
        settings | {"fields": fields | added},
    )
    for episode in dataset.iterate_episodes():
        try:
            buffer.add_episode(_steps(episode, whole, [*read, *added]), tags=tags)
        except ValueError as error:
            raise ValueError(f"episode {episode.id} of the dataset: {error}") from error
    return buffer


def _steps(episode: Any, space: Space, fields: list[str]) -> dict[str, Nest]:
    count, infos = len(episode.rewards), episode.infos or {}
    observations = _arrays_of(space, episode.observations)
    if wrong := [len(leaf) for leaf in leaves(observations) if len(leaf) != count + 1]:
        raise ValueError(
            f"it has {wrong[0]} observations for {count} steps, "
            f"expected {count + 1} with the final one"
        )
    steps = {}
    for name in fields:
        if name in infos:
            steps[name] = take(infos[name], slice(count))
        elif (key := name.removeprefix(SUCCESSOR)) in infos:
            steps[name] = take(infos[key], slice(1, None))
    return steps | {
        "obs": take(observations, slice(-1)),
        "next_obs": take(observations, slice(1, None)),
        "action": episode.actions,
        "reward": episode.rewards,
        "terminated": episode.terminations,
        "truncated": episode.truncations,
    }


def _changed_by_a_last_step(dataset: Any, keys: list[str]) -> list[str]:
    """The infos whose value at some episode's final observation differs from the one before."""
    changed: set[str] = set()
    for episode in dataset.iterate_episodes() if keys else ():
        for key in (episode.infos or {}).keys() & keys:
            rows = episode.infos[key]
            has_last = not isinstance(rows, dict) and len(rows) == len(episode.rewards) + 1 > 1
            if has_last and np.asarray(rows[-1]).tobytes() != np.asarray(rows[-2]).tobytes():
                changed.add(key)
        if len(changed) == len(keys):
            break
    return [key for key in keys if key in changed]


def _has_arrays(space: Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(_has_arrays, space.values() if isinstance(space, spaces.Dict) else space))
    return space.shape is not None


def _without_text(space: Space) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(k, _without_text(s)) for k, s in space.items() if _has_arrays(s)])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_without_text(part) for part in space if _has_arrays(part)])
    return space


def _arrays_of(space: Space, rows: Nest) -> Nest:
    """The parts of some observations that `_without_text` keeps."""
    if isinstance(space, spaces.Dict):
        return {key: _arrays_of(s, rows[key]) for key, s in space.items() if _has_arrays(s)}
    if isinstance(space, spaces.Tuple):
        return tuple(
            _arrays_of(s, part) for s, part in zip(space, rows, strict=True) if _has_arrays(s)
        )
    return rows


def open_folder(folder: Path) -> Any:
    """The MinariDataset in a dataset's folder, or in the `data` folder inside that."""
    data = folder / "data" if (folder / "data").is_dir() else folder
    if not (data / "metadata.json").is_file():
        raise ValueError(
            f"{folder} is a folder, but not a Minari dataset's: it has no metadata.json"
        )
    return _minari().MinariDataset(data)


def to_minari(buffer: ReplayBuffer, dataset_id: str, **metadata: Any) -> Any:
    """Write every stored step as a local Minari dataset, and return that.

    Images are kept exact, where Minari would use JPEG. Declared fields become infos, whose last
    value in an episode comes from `next_KEY` if there is one and is otherwise repeated. `metadata`
    is for `minari.create_dataset_from_buffers`: env, author, description and so on.
    """
    minari = _minari()
    # A generator, so that only one episode is outside the buffer at a time.
    episodes = (
        minari.data_collector.EpisodeBuffer(
            observations=_then(episode.obs, episode.next_obs),
            actions=episode.action,
            rewards=episode.reward,
            terminations=episode.terminated,
            truncations=episode.truncated,
            infos=_infos(episode, buffer.fields),
        )
        for episode in buffer.episodes(partial=True)
    )
    both = {
        "observation_space": buffer.spec.observation_space,
        "action_space": buffer.spec.action_space,
    }
    return minari.create_dataset_from_buffers(
        dataset_id, episodes, jpeg_encoding=False, **both, **metadata
    )


def _infos(episode: Batch, fields: Mapping[str, Field]) -> dict[str, Nest]:
    """Minari has an info for every observation, the final one included."""
    infos = {}
    for name, field in fields.items():
        after = SUCCESSOR + name if SUCCESSOR + name in fields else name
        infos[name] = _then(episode[name], episode[after])
        if (key := name.removeprefix(SUCCESSOR)) not in fields:
            infos[key] = np.concatenate([field.default[None], episode[name]])
    return infos


def _then(rows: Nest, last: Nest) -> Nest:
    return map_leaves(lambda a, b: np.concatenate([a, b[-1:]]), rows, last)


def _minari() -> Any:
    try:
        return importlib.import_module("minari")
    except ModuleNotFoundError as error:
        raise missing_extra("Minari", "minari") from error

"""Minari's datasets, through its own library."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlcore import masks
from rlcore.datasets.sizing import buffer_for
from rlcore.errors import missing_extra
from rlcore.nest import Nest, map_leaves, take
from rlcore.replay import ReplayBuffer
from rlcore.spec import Spec


def from_minari(
    dataset: Any, *, tags: Mapping[str, Any] | None = None, **settings: Any
) -> ReplayBuffer:
    """A buffer of a MinariDataset, or of the local one with this id.

    A declared field is read from the infos of that name. `tags` and `settings` are as for
    `from_arrays`.
    """
    if isinstance(dataset, str):
        dataset = _minari().load_dataset(dataset)
    spec = Spec(dataset.observation_space, dataset.action_space)
    buffer = buffer_for(spec, int(dataset.total_steps), int(dataset.total_episodes), settings)
    for episode in dataset.iterate_episodes():
        count, infos = len(episode.rewards), episode.infos or {}
        steps = {
            name: infos[name][:count]
            for name in buffer.fields
            if name in infos and name not in (tags or ())
        }
        if masks.KEY in steps and masks.NEXT_KEY in buffer.fields.keys() - steps.keys():
            steps[masks.NEXT_KEY] = infos[masks.KEY][1:]
        steps |= {
            "obs": take(episode.observations, slice(-1)),
            "next_obs": take(episode.observations, slice(1, None)),
            "action": episode.actions,
            "reward": episode.rewards,
            "terminated": episode.terminations,
            "truncated": episode.truncations,
        }
        buffer.add_episode(steps, tags=tags)
    return buffer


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

    Images are kept exact, where Minari would use JPEG. Declared fields become infos. `metadata` is
    for `minari.create_dataset_from_buffers`: env, author, description and so on.
    """
    minari = _minari()

    def then(rows: Nest, last: Nest) -> Nest:
        return map_leaves(lambda a, b: np.concatenate([a, b[-1:]]), rows, last)

    # A generator, so that only one episode is outside the buffer at a time.
    episodes = (
        minari.data_collector.EpisodeBuffer(
            observations=then(episode.obs, episode.next_obs),
            actions=episode.action,
            rewards=episode.reward,
            terminations=episode.terminated,
            truncations=episode.truncated,
            # Minari has an info for every observation, the final one included.
            infos={name: then(episode[name], episode[name]) for name in buffer.fields},
        )
        for episode in buffer.episodes(partial=True)
    )
    spaces = {
        "observation_space": buffer.spec.observation_space,
        "action_space": buffer.spec.action_space,
    }
    return minari.create_dataset_from_buffers(
        dataset_id, episodes, jpeg_encoding=False, **spaces, **metadata
    )


def _minari() -> Any:
    try:
        return importlib.import_module("minari")
    except ModuleNotFoundError as error:
        raise missing_extra("Minari", "minari") from error

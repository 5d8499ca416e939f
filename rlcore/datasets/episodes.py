"""Datasets from episodes, and from whichever file holds one."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.base.files import PathLike
from rlcore.data import masks
from rlcore.data.batch import Batch, Recorded
from rlcore.data.spec import Spec
from rlcore.datasets import array_files
from rlcore.datasets.arrays import from_arrays
from rlcore.datasets.fitting import fitted_to
from rlcore.datasets.minari import from_minari, open_folder
from rlcore.datasets.sizing import buffer_for
from rlcore.replay import ReplayBuffer, saving


def from_episodes(
    episodes: Iterable[Batch], spec: Spec, *, tags: Mapping[str, Any] | None = None, **settings: Any
) -> ReplayBuffer:
    """A buffer just large enough for episodes from a collector or another buffer.

    `tags` and `settings` are as for `from_arrays`.
    """
    episodes = list(episodes)
    spec = Spec(spec.observation_space, spec.action_space)
    buffer = buffer_for(spec, sum(map(len, episodes)), len(episodes), settings)
    for episode in episodes:
        steps = dict(episode.items())
        if masks.KEY in steps and masks.NEXT_KEY not in steps:
            ends = np.logical_or(episode.terminated, episode.truncated)
            steps[masks.NEXT_KEY] = masks.of_successors(steps[masks.KEY], ends)
        buffer.add_episode(Recorded.unchecked(steps, episode.shape), tags=tags)
    return buffer


def from_file(path: PathLike, spec: Spec | None = None, **settings: Any) -> ReplayBuffer:
    """The steps in an `.npz` or HDF5 file, a saved buffer or a Minari dataset's folder.

    The buffer is a new one, with the spaces of `spec` if that is given and the data fit them.
    """
    source = Path(path).expanduser()
    if source.is_dir():
        buffer = from_minari(open_folder(source), **settings)
    elif saving.is_saved_buffer(source):
        buffer = _from_saved(source, settings)
    elif array_files.is_hdf5(source) or array_files.is_npz(source):
        return from_arrays(source, spec, **settings)
    else:
        raise ValueError(
            f"{path} is not an .npz or HDF5 file, a saved buffer or a Minari dataset's folder; "
            "read its arrays yourself, and pass them to datasets.from_arrays"
        )
    return buffer if spec is None else fitted_to(buffer, spec, str(path))


def _from_saved(path: Path, settings: dict[str, Any]) -> ReplayBuffer:
    saved = ReplayBuffer.load(path, hindsight=False)
    if (
        saved.sequences
        and saved.sequences.state is not None
        and getattr(settings.get("sequences"), "state", None) is not None
    ):
        raise ValueError(
            f"{path} has recurrent states, which a new buffer would lose; "
            "open it with ReplayBuffer.load"
        )
    return from_episodes(saved.episodes(partial=True), saved.spec, **settings)

"""Replay buffers from recorded data, and back."""

from rlcore.datasets.arrays import from_arrays
from rlcore.datasets.episodes import from_episodes, from_file
from rlcore.datasets.minari import from_minari, to_minari

__all__ = ["from_arrays", "from_episodes", "from_file", "from_minari", "to_minari"]

"""Replay buffers from recorded data, and back."""

from rlcore.datasets.arrays import from_arrays
from rlcore.datasets.minari import from_minari, to_minari

__all__ = ["from_arrays", "from_minari", "to_minari"]

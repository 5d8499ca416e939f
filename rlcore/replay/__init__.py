"""Replay storage."""

from rlcore.replay.buffer import ReplayBuffer
from rlcore.replay.prioritized import Prioritized

__all__ = ["Prioritized", "ReplayBuffer"]

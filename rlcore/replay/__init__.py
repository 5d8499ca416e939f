"""Replay storage."""

from rlcore.replay.buffer import ReplayBuffer
from rlcore.replay.mix import Mix
from rlcore.replay.options import Field, Prioritized, RateLimit, Sequences

__all__ = ["Field", "Mix", "Prioritized", "RateLimit", "ReplayBuffer", "Sequences"]

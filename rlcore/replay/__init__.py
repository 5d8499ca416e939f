"""Replay storage."""

from rlcore.replay.buffer import ReplayBuffer
from rlcore.replay.hindsight import Hindsight
from rlcore.replay.mix import Mix
from rlcore.replay.options import Field, Prioritized, RateLimit, Sequences

__all__ = ["Field", "Hindsight", "Mix", "Prioritized", "RateLimit", "ReplayBuffer", "Sequences"]

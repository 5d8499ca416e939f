"""Actors that collect in other processes, on this machine or on Ray, for a learner in this one."""

from rlcore.distributed.actor import VERSION_FIELD, ActorConfig
from rlcore.distributed.gather import Gather

__all__ = ["VERSION_FIELD", "ActorConfig", "Gather"]

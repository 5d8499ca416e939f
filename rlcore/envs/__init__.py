"""Pools of envs."""

from rlcore.envs.making import make
from rlcore.envs.pool import Pool
from rlcore.envs.step import Step

__all__ = ["Pool", "Step", "make"]

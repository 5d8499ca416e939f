"""Pools of envs."""

from rlcore.envs.compiling import CMAKE_DIR, compile
from rlcore.envs.making import make
from rlcore.envs.pool import Pool
from rlcore.envs.step import Step

__all__ = ["CMAKE_DIR", "Pool", "Step", "compile", "make"]

"""Pools of envs."""

from rlcore.data.step import Step
from rlcore.envs.compiling import CMAKE_DIR, compile
from rlcore.envs.jitting.env import jit
from rlcore.envs.making import make
from rlcore.envs.pool import Pool

__all__ = ["CMAKE_DIR", "Pool", "Step", "compile", "jit", "make"]

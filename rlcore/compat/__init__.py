"""A pool under other libraries' conventions."""

from typing import Any

from gymnasium.vector import AutoresetMode

from rlcore.compat.gymnasium_vector import GymnasiumVectorEnv
from rlcore.envs import Pool

__all__ = ["to_gymnasium", "to_sb3"]


def to_gymnasium(
    envs: Pool, autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP
) -> GymnasiumVectorEnv:
    """The pool as a Gymnasium vector env. Closing that closes the pool."""
    return GymnasiumVectorEnv(envs, AutoresetMode(autoreset_mode))


def to_sb3(envs: Pool) -> Any:
    """The pool as a Stable-Baselines3 VecEnv. Closing that closes the pool."""
    from rlcore.compat.sb3 import SB3VecEnv

    return SB3VecEnv(envs)

"""Learners: each turns batches into updates of its policy."""

from rlcore.configs import OfflineConfig, ReplayConfig, RolloutConfig
from rlcore.learners.adam import Adam
from rlcore.learners.base import Learner, Update
from rlcore.learners.bc import BC
from rlcore.learners.composed import Composed
from rlcore.learners.dqn import DQN
from rlcore.learners.iql import IQL
from rlcore.learners.ppo import PPO
from rlcore.learners.r2d2 import R2D2
from rlcore.learners.r2d3 import R2D3
from rlcore.learners.sac import SAC
from rlcore.learners.td3 import TD3
from rlcore.learners.td3_vae import TD3VAE

LEARNERS: dict[str, type[Learner]] = {
    kind.__name__.lower(): kind for kind in (BC, DQN, IQL, PPO, R2D2, R2D3, SAC, TD3, TD3VAE)
}

__all__ = [
    "BC",
    "DQN",
    "IQL",
    "LEARNERS",
    "PPO",
    "R2D2",
    "R2D3",
    "SAC",
    "TD3",
    "TD3VAE",
    "Adam",
    "Composed",
    "Learner",
    "OfflineConfig",
    "ReplayConfig",
    "RolloutConfig",
    "Update",
]

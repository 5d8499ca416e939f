"""Learners: each turns batches into updates of its policy."""

from rlcore.learners.base import Learner, Update
from rlcore.learners.composed import Composed
from rlcore.learners.dqn import DQN
from rlcore.learners.ppo import PPO
from rlcore.learners.sac import SAC

LEARNERS: dict[str, type[Learner]] = {"dqn": DQN, "ppo": PPO, "sac": SAC}

__all__ = ["DQN", "LEARNERS", "PPO", "SAC", "Composed", "Learner", "Update"]

"""Learners: each turns batches into updates of its policy."""

from rlcore.learners.base import Learner, Update
from rlcore.learners.composed import Composed
from rlcore.learners.dqn import DQN
from rlcore.learners.ppo import PPO

LEARNERS: dict[str, type[Learner]] = {"dqn": DQN, "ppo": PPO}

__all__ = ["DQN", "LEARNERS", "PPO", "Composed", "Learner", "Update"]

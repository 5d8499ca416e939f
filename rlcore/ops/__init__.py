"""The maths of reinforcement learning, as pure functions on tensors. Time is the first axis."""

from rlcore.ops.distributions import tanh_gaussian_log_prob
from rlcore.ops.returns import discounted_returns, gae

__all__ = ["discounted_returns", "gae", "tanh_gaussian_log_prob"]

"""The maths of reinforcement learning, as pure functions on tensors. Time is the first axis."""

from rlcore.ops.distributions import tanh_gaussian_log_prob
from rlcore.ops.returns import discounted_returns, gae, vtrace
from rlcore.ops.values import (
    categorical_projection,
    margin_loss,
    sequence_td,
    value_rescale,
    value_unscale,
)

__all__ = [
    "categorical_projection",
    "discounted_returns",
    "gae",
    "margin_loss",
    "sequence_td",
    "tanh_gaussian_log_prob",
    "value_rescale",
    "value_unscale",
    "vtrace",
]

"""Log-densities."""

import math

import torch
from torch import Tensor

_CONSTANT = 0.5 * math.log(math.tau) + 2 * math.log(2)


def tanh_gaussian_log_prob(mean: Tensor, log_std: Tensor, pre_tanh: Tensor) -> Tensor:
    """The log-density of tanh(u) for u ~ Normal(mean, exp(log_std)), summed over the last axis.

    It is exact where tanh saturates, through log(1 - tanh(u)^2) = 2 (log 2 - u - softplus(-2u)).
    """
    distance = (pre_tanh - mean) * (-log_std).exp()
    squashing = pre_tanh - torch.nn.functional.logsigmoid(2 * pre_tanh)
    return (2 * squashing - 0.5 * distance.square() - log_std - _CONSTANT).sum(-1)

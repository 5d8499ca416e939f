"""Policies that draw their actions from a distribution."""

import math

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from rlcore import _core, kernels
from rlcore.nest import Nest
from rlcore.nets.networks import Network
from rlcore.nets.recurrent import RecurrentNetwork
from rlcore.ops import tanh_gaussian_log_prob
from rlcore.policies.base import Choice, Head, NetworkPolicy
from rlcore.policies.box import BoxPolicy
from rlcore.spec import Spec

_LOG_STD_RANGE = (-10.0, 2.0)
_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class CategoricalPolicy(NetworkPolicy):
    """The network gives logits. Its extras are the `draw`, counted from 0, and its `log_prob`."""

    def __init__(
        self,
        spec: Spec,
        network: Network | RecurrentNetwork,
        *,
        normalize: bool = True,
        seed: int | None = None,
    ) -> None:
        super().__init__(spec, network, normalize=normalize, seed=seed)
        assert isinstance(spec.action_space, spaces.Discrete)
        self.start = int(spec.action_space.start)

    def best_action(self, output: Tensor) -> Tensor:
        return output.argmax(1) + self.start

    def explore(self, output: Tensor, ids: NDArray[np.int64], state: Nest) -> Choice:
        log_probs = self._download(_log_softmax(output))
        totals = np.exp(log_probs).cumsum(0)
        # Scaled by the sum, so that rounding leaves no chance over for a masked last action.
        draw = (totals[:-1] <= self.noise.uniform(ids, 1)[:, 0] * totals[-1]).sum(0)
        return (
            draw + self.start,
            None,
            {"draw": draw, "log_prob": log_probs[draw, np.arange(len(draw))]},
        )

    def log_prob_and_entropy(self, output: Tensor, draw: Tensor) -> tuple[Tensor, Tensor]:
        """Each draw's log-probability, and the mean entropy."""
        log_probs = _log_softmax(output)
        return log_probs.gather(0, draw[None])[0], (log_probs.exp() * log_probs).sum() / -len(draw)

    def _head(self) -> Head:
        space = self.spec.action_space
        if not isinstance(space, spaces.Discrete) or space.dtype != np.int64:
            raise kernels.UnsuitedError
        return _core.Head.CATEGORICAL, int(space.n), self.start, ()


class GaussianPolicy(BoxPolicy):
    """The network gives the mean, and the deviation is a parameter. Actions are clipped to the Box.

    Its extras are the `draw` before that, and its `log_prob`.
    """

    def __init__(
        self,
        spec: Spec,
        network: Network | RecurrentNetwork,
        *,
        normalize: bool = True,
        seed: int | None = None,
        initial_std: float = 0.6,
    ) -> None:
        super().__init__(spec, network, normalize=normalize, seed=seed)
        self.log_std = nn.Parameter(torch.full((self.centre.numel(),), math.log(initial_std)))

    def best_action(self, output: Tensor) -> Tensor:
        return self.env_action(output)

    def explore(self, output: Tensor, ids: NDArray[np.int64], state: Nest) -> Choice:
        noise = self.noise.normal(ids, output.shape[1]).astype(np.float32)
        log_std = self._download(self.log_std)
        draw = self._download(output) + np.exp(log_std) * noise
        log_prob = (-0.5 * noise**2 - (log_std + _HALF_LOG_TAU)).sum(1)
        action = self.env_action(self._upload(draw))
        return self._download(action), None, {"draw": draw, "log_prob": log_prob}

    def log_prob_and_entropy(self, output: Tensor, draw: Tensor) -> tuple[Tensor, Tensor]:
        """Each draw's log-density, and the entropy, which no observation affects."""
        log_scale = (self.log_std + _HALF_LOG_TAU).sum()
        distance = ((draw - output) * (-self.log_std).exp()).square().sum(1)
        return -0.5 * distance - log_scale, log_scale + 0.5 * len(self.log_std)

    def _head(self) -> Head:
        return self._box_head(_core.Head.GAUSSIAN, self.log_std)


class SquashedGaussianPolicy(BoxPolicy):
    """The network gives the means and then the log-deviations, and tanh keeps a draw in the Box."""

    def best_action(self, output: Tensor) -> Tensor:
        return self.env_action(output[:, : self.centre.numel()].tanh())

    def explore(self, output: Tensor, ids: NDArray[np.int64], state: Nest) -> Choice:
        noise = self._upload(self.noise.normal(ids, self.centre.numel())).to(output.dtype)
        return self._download(self.env_action(self.draw(output, noise)[0])), None, {}

    def draw(self, output: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The actions in [-1, 1] that standard normal `noise` stands for, and their log-density."""
        mean, log_std = output.chunk(2, dim=1)
        log_std = log_std.clamp(*_LOG_STD_RANGE)
        pre_tanh = torch.addcmul(mean, log_std.exp(), noise)
        return pre_tanh.tanh(), tanh_gaussian_log_prob(mean, log_std, pre_tanh)

    def _head(self) -> Head:
        return self._box_head(_core.Head.SQUASHED)


def _log_softmax(logits: Tensor) -> Tensor:
    """[actions, B]: with the batch last, a softmax over few actions is vectorised."""
    return logits.T.contiguous().log_softmax(0)

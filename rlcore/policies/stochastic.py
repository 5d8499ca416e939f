"""Policies that draw their actions from a distribution."""

import math

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from rlcore.nest import Nest
from rlcore.nets.inputs import Network
from rlcore.policies.base import Choice, FeedForwardPolicy
from rlcore.spec import Spec

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class CategoricalPolicy(FeedForwardPolicy):
    """The network gives logits. Its extras are the `draw`, counted from 0, and its `log_prob`."""

    def __init__(
        self, spec: Spec, network: Network, *, normalize: bool = True, seed: int | None = None
    ) -> None:
        super().__init__(spec, network, normalize=normalize, seed=seed)
        assert isinstance(spec.action_space, spaces.Discrete)
        self.start = int(spec.action_space.start)

    def best_action(self, output: Tensor) -> Tensor:
        return output.argmax(1) + self.start

    def explore(self, output: Tensor, ids: NDArray[np.int64], state: Nest) -> Choice:
        log_probs = _log_softmax(output).numpy(force=True)
        below = np.exp(log_probs[:-1]).cumsum(0) <= self.noise.uniform(ids, 1)[:, 0]
        draw = below.sum(0)
        return (
            draw + self.start,
            None,
            {"draw": draw, "log_prob": log_probs[draw, np.arange(len(draw))]},
        )

    def log_prob_and_entropy(self, output: Tensor, draw: Tensor) -> tuple[Tensor, Tensor]:
        """Each draw's log-probability, and the mean entropy."""
        log_probs = _log_softmax(output)
        return log_probs.gather(0, draw[None])[0], (log_probs.exp() * log_probs).sum() / -len(draw)


class GaussianPolicy(FeedForwardPolicy):
    """The network gives a mean on a scale where the Box is [-1, 1]; the deviation is a parameter.

    Actions are clipped to the Box. Its extras are the `draw` before that, and its `log_prob`.
    """

    centre: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor

    def __init__(
        self,
        spec: Spec,
        network: Network,
        *,
        normalize: bool = True,
        seed: int | None = None,
        initial_std: float = 0.6,
    ) -> None:
        super().__init__(spec, network, normalize=normalize, seed=seed)
        box = spec.action_space
        assert isinstance(box, spaces.Box)
        bounded = box.bounded_below & box.bounded_above
        low, high = np.where(bounded, box.low, -1.0), np.where(bounded, box.high, 1.0)
        scaling = {
            "centre": low / 2 + high / 2,
            "radius": high / 2 - low / 2,
            "low": box.low,
            "high": box.high,
        }
        for name, values in scaling.items():
            self.register_buffer(
                name, torch.tensor(np.asarray(values, box.dtype)), persistent=False
            )
        self.log_std = nn.Parameter(torch.full((box.low.size,), math.log(initial_std)))

    def best_action(self, output: Tensor) -> Tensor:
        scaled = output.reshape(-1, *self.centre.shape).to(self.centre.dtype)
        return torch.addcmul(self.centre, scaled, self.radius).clamp(self.low, self.high)

    def explore(self, output: Tensor, ids: NDArray[np.int64], state: Nest) -> Choice:
        noise = self.noise.normal(ids, output.shape[1]).astype(np.float32)
        log_std = self.log_std.numpy(force=True)
        draw = output.numpy(force=True) + np.exp(log_std) * noise
        log_prob = (-0.5 * noise**2 - (log_std + _HALF_LOG_TAU)).sum(1)
        action = self.best_action(torch.from_numpy(draw).to(output.device))
        return action.numpy(force=True), None, {"draw": draw, "log_prob": log_prob}

    def log_prob_and_entropy(self, output: Tensor, draw: Tensor) -> tuple[Tensor, Tensor]:
        """Each draw's log-density, and the entropy, which no observation affects."""
        log_scale = (self.log_std + _HALF_LOG_TAU).sum()
        distance = ((draw - output) * (-self.log_std).exp()).square().sum(1)
        return -0.5 * distance - log_scale, log_scale + 0.5 * len(self.log_std)


def _log_softmax(logits: Tensor) -> Tensor:
    """[actions, B]: with the batch last, a softmax over few actions is vectorised."""
    return logits.T.contiguous().log_softmax(0)

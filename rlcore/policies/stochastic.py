"""Policies that draw their actions from a distribution."""

import math

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlcore.data.spec import Spec
from rlcore.nets.networks import Network
from rlcore.nets.recurrent import RecurrentNetwork
from rlcore.policies.base import Choice, NetworkPolicy
from rlcore.policies.box import BoxPolicy
from rlcore.policies.distributions import Categorical, Gaussian, SquashedGaussian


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

    def draws_per_step(self) -> tuple[int, int]:
        return 1, 0

    def distribution_from(self, output: Tensor, mask: Tensor | None = None) -> Categorical:
        return Categorical(output, mask)

    def best_action(self, output: Tensor) -> Tensor:
        return output.argmax(1) + self.start

    def explore(self, output: Tensor, draws: Tensor, ids: Tensor, state: Tensor | None) -> Choice:
        distribution = self.distribution_from(output)
        draw = distribution.sample(draws[:, 0])
        return draw + self.start, None, {"draw": draw, "log_prob": distribution.log_prob(draw)}

    def log_prob_and_entropy(self, output: Tensor, draw: Tensor) -> tuple[Tensor, Tensor]:
        """Each draw's log-probability, and the mean entropy."""
        distribution = self.distribution_from(output)
        return distribution.log_prob(draw), distribution.entropy().mean()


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

    def distribution_from(self, output: Tensor, mask: Tensor | None = None) -> Gaussian:
        return Gaussian(output, self.log_std)

    def best_action(self, output: Tensor) -> Tensor:
        return self.env_action(self.distribution_from(output).mode())

    def explore(self, output: Tensor, draws: Tensor, ids: Tensor, state: Tensor | None) -> Choice:
        distribution = self.distribution_from(output)
        draw = distribution.sample(draws)
        return self.env_action(draw), None, {"draw": draw, "log_prob": distribution.log_prob(draw)}

    log_prob_and_entropy = CategoricalPolicy.log_prob_and_entropy


class SquashedGaussianPolicy(BoxPolicy):
    """The network gives the means and then the log-deviations, and tanh keeps a draw in the Box."""

    def distribution_from(self, output: Tensor, mask: Tensor | None = None) -> SquashedGaussian:
        return SquashedGaussian(*output.chunk(2, dim=1))

    def best_action(self, output: Tensor) -> Tensor:
        return self.env_action(self.distribution_from(output).mode())

    def explore(self, output: Tensor, draws: Tensor, ids: Tensor, state: Tensor | None) -> Choice:
        return self.env_action(self.distribution_from(output).sample(draws)), None, {}

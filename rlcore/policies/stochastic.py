"""Policies that draw their actions from a distribution."""

import math
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlcore.data import actions
from rlcore.data.nest import Nest
from rlcore.data.spec import Space, Spec
from rlcore.nets.networks import Network
from rlcore.nets.recurrent import RecurrentNetwork
from rlcore.policies.base import Choice, NetworkPolicy
from rlcore.policies.box import BoxPolicy
from rlcore.policies.distributions import Categorical, Gaussian, Product, SquashedGaussian
from rlcore.policies.held_noise import HeldNoise


class StochasticPolicy(NetworkPolicy):
    """Draws from `distribution_from`. Its extras are the flat `draw`, and its `log_prob`.

    While it `holds_part` of its noise they also have the `held_noise`, and `held_log_ratio`: what
    knowing that adds to the draw's log-probability.
    """

    def hold_part_of_noise(self, longest: int) -> None:
        """Correlate exploration in time in a way that a policy gradient can account for."""
        self.held = HeldNoise(self.codec, longest)
        self.noise.hold(self.held.columns(), *self.held.lengths)

    @property
    def holds_part(self) -> bool:
        return self.may_hold_part and self.held.in_use

    @property
    def may_hold_part(self) -> bool:
        return "held" in self._modules

    def _before_exploring(self) -> None:
        if self.may_hold_part:
            self.held.follow_share()

    def distribution_from(self, output: Tensor, mask: Tensor | None = None) -> Any:
        """The distribution of flat actions, for the network's output."""
        raise NotImplementedError

    def distribution_of(self, output: Tensor) -> Any:
        return self.distribution_from(output)

    def draws_per_step(self) -> tuple[int, int]:
        if self.holds_part:
            return self.held.draws_per_step()
        return len(self.codec.choices), self.codec.continuous

    def best_action(self, output: Tensor) -> Nest:
        return self.codec.to_env(self.distribution_from(output).mode())

    def explore(self, output: Tensor, draws: Tensor, ids: Tensor, state: Tensor | None) -> Choice:
        distribution = source = self.distribution_from(output)
        if self.holds_part:
            draws, held = self.held.split(draws)
            source = distribution.given(held, self.held.share)
        draw = source.sample(draws[:, 0] if self.codec.is_discrete else draws)
        extras = {"draw": draw, "log_prob": distribution.log_prob(draw)}
        if self.holds_part:
            log_ratio = source.log_prob(draw) - extras["log_prob"]
            extras |= {"held_noise": held, "held_log_ratio": log_ratio}
        return self.codec.to_env(draw), None, extras

    def log_prob_and_entropy(self, output: Tensor, draw: Tensor) -> tuple[Tensor, Tensor]:
        """Each draw's log-probability, and the mean entropy."""
        distribution = self.distribution_from(output)
        return distribution.log_prob(draw), distribution.entropy().mean()


class CategoricalPolicy(StochasticPolicy):
    """For a Discrete space. The network gives logits, and a `draw` is counted from 0."""

    def distribution_from(self, output: Tensor, mask: Tensor | None = None) -> Categorical:
        return Categorical(output, mask)

    def best_action(self, output: Tensor) -> Nest:
        return self.codec.to_env(output.argmax(1))


class GaussianPolicy(StochasticPolicy, BoxPolicy):
    """For a Box. The network gives the mean, through tanh with `tanh_mean`, and the deviation is a
    parameter. A `draw` is the action before it is clipped to the Box."""

    def __init__(
        self,
        spec: Spec,
        network: Network | RecurrentNetwork,
        *,
        normalize: bool = True,
        seed: int | None = None,
        initial_std: float = 0.6,
        tanh_mean: bool = False,
    ) -> None:
        super().__init__(spec, network, normalize=normalize, seed=seed)
        self.tanh_mean = tanh_mean
        if size := self.codec.continuous:
            self.log_std = nn.Parameter(torch.full((size,), math.log(initial_std)))

    def distribution_from(self, output: Tensor, mask: Tensor | None = None) -> Any:
        return Gaussian(output.tanh() if self.tanh_mean else output, self.log_std)


class ProductPolicy(GaussianPolicy):
    """For any action space. The network gives the logits of each discrete axis, and then the
    means of the Box axes."""

    def distribution_from(self, output: Tensor, mask: Tensor | None = None) -> Product:
        codec, output = self.codec, self.codec.masked(output, mask)
        logits = codec.runs(output[:, : codec.width]) if codec.width else []
        means = output[:, codec.width :]
        return Product(logits, super().distribution_from(means) if codec.continuous else None)


class SquashedGaussianPolicy(StochasticPolicy, BoxPolicy):
    """The network gives the means and then the log-deviations, and tanh keeps a draw in the Box."""

    def distribution_from(self, output: Tensor, mask: Tensor | None = None) -> SquashedGaussian:
        return SquashedGaussian(*output.chunk(2, dim=1))

    def explore(self, output: Tensor, draws: Tensor, ids: Tensor, state: Tensor | None) -> Choice:
        return self.env_action(self.distribution_from(output).sample(draws)), None, {}


def stochastic_policy(spec: Spec, network: Any, **options: Any) -> StochasticPolicy:
    """The policy for the spec's action space, whose network has `outputs_for` that space."""
    space = spec.action_space
    if isinstance(space, spaces.Discrete):
        shared = {name: options[name] for name in ("normalize", "seed")}
        return CategoricalPolicy(spec, network, **shared)
    return (GaussianPolicy if isinstance(space, spaces.Box) else ProductPolicy)(
        spec, network, **options
    )


def outputs_for(space: Space) -> int:
    """The number of logits and means that `stochastic_policy` needs."""
    return sum(actions.choices(space)) + actions.continuous_size(space)

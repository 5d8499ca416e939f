"""Behaviour cloning."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rlcore.compose import Apply, Loss, Plan, Run, Take, Trainee, Updater
from rlcore.configs import BCConfig
from rlcore.data.actions import without_huge_bounds
from rlcore.data.batch import Batch
from rlcore.data.nest import Nest
from rlcore.learners import imitation
from rlcore.learners.action_spaces import BOUNDED_BOX
from rlcore.learners.composed import Composed
from rlcore.nets.encoders import EncoderFactory
from rlcore.policies import Categorical, DeterministicPolicy
from rlcore.policies.stochastic import StochasticPolicy, outputs_for, stochastic_policy


class BC(Composed):
    """Imitates a dataset, by cross-entropy on discrete axes and squared error on a Box's."""

    Config = BCConfig
    needs = ("obs", "action")
    config: BCConfig
    policy: StochasticPolicy | DeterministicPolicy

    def compose(self, net: EncoderFactory | None, seed: int | None) -> Plan:
        space = without_huge_bounds(self.spec.action_space, self.config.plain_spaces)
        build: Any = DeterministicPolicy if BOUNDED_BOX.includes(space) else stochastic_policy
        network = self.network(outputs_for(space), net)
        self.policy = build(self.spec, network, normalize=self.config.normalize_obs, seed=seed)
        imitation.add_action_scale(self.policy)
        chain = (
            Take("obs", "action")
            + Run("policy.inputs", "obs", to="inputs")
            + Run("policy.network", "inputs", to="output")
            + Apply(self._error, "output", "action", to="loss")
        )
        return Plan([Trainee(chain, Loss("loss"), Updater("policy"))])

    def observe(self, batch: Batch) -> None:
        super().observe(batch)
        imitation.observe_actions(self.policy, batch)

    def _squared(self, error: Tensor) -> Tensor:
        scale = imitation.action_scale(self.policy)
        return (error if scale is None else error / scale.scale).square()

    def _error(self, output: Tensor, action: Nest) -> Tensor:
        codec, flat = self.policy.codec, self.policy.codec.from_env(action)
        if isinstance(self.policy, DeterministicPolicy):
            return self._squared(output.tanh() - flat)
        if codec.is_discrete:
            return functional.cross_entropy(output, flat)
        axes, errors = len(codec.choices), []
        if axes:
            by_axis = Categorical(codec.by_axis(output[:, : codec.width]))
            errors.append(-by_axis.log_prob(flat[:, :axes].long()))
        if codec.continuous:
            errors.append(self._squared(output[:, codec.width :] - flat[:, axes:]))
        return torch.cat(errors, 1)

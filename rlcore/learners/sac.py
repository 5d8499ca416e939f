"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

import math

import torch
from torch import Tensor, nn

from rlcore.configs import SACConfig
from rlcore.data.batch import Batch
from rlcore.data.nest import Nest
from rlcore.learners import base
from rlcore.learners.adam import Adam
from rlcore.learners.targets import polyak_update, target_of
from rlcore.nets.encoders import EncoderFactory
from rlcore.nets.networks import Critics
from rlcore.policies import SquashedGaussianPolicy


class SAC(base.Learner):
    """Soft actor-critic, for a bounded Box. `update` takes a sample of replay."""

    Config = SACConfig
    needs = base.TRANSITIONS
    config: SACConfig
    policy: SquashedGaussianPolicy

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        config, size = self.config, base.action_size(self)
        self.policy = SquashedGaussianPolicy(
            self.spec, self.network(2 * size, net), normalize=config.normalize_obs, seed=seed
        )
        self.critics = Critics(self.network_spec(net), size)
        self.targets = target_of(self.critics)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(config.initial_temperature)))
        self._target_entropy = -float(size)
        actor = [*self.policy.parameters(), self.log_temperature]
        self.actor_optimizer = Adam(actor, config.lr, config.max_grad_norm)
        self.critic_optimizer = Adam(self.critics.parameters(), config.lr, config.max_grad_norm)

    def action_values(self, obs: Nest, action: Tensor) -> Tensor:
        """[2, B]: each critic's, for raw observations and actions given as tensors."""
        return self.critics(self.policy.inputs(obs), self.policy.unit_action(action))  # type: ignore[no-any-return]

    def step(self, batch: Batch) -> base.Update:
        policy, noise = self.policy, self.normal(2, len(batch), self.policy.centre.numel())
        inputs, next_inputs = policy.inputs(batch.obs), policy.inputs(batch.next_obs)
        with torch.no_grad():
            temperature = self.log_temperature.exp()
            next_action, next_log_prob = self._draw(next_inputs, noise[0])
            next_value = (
                self.targets(next_inputs, next_action).amin(0) - temperature * next_log_prob
            )
            target = torch.addcmul(batch.reward, batch.discount, next_value).to(next_value.dtype)

        error = self.critics(inputs, policy.unit_action(batch.action)) - target
        critic_loss = (batch.weight * error.square()).mean()
        self.critic_optimizer.minimize(critic_loss)

        drawn, log_prob = self._draw(inputs, noise[1])
        entropy = -log_prob.mean()
        value = torch.minimum(*self.critics(inputs, drawn))
        actor_loss = -value.mean() - temperature * entropy
        self.actor_optimizer.minimize(
            actor_loss + self.log_temperature * (entropy.detach() - self._target_entropy)
        )

        polyak_update(self.targets, self.critics, self.config.tau)
        metrics = {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "entropy": entropy,
            "temperature": temperature,
        }
        return base.Update(metrics, error.detach().abs().mean(0))

    def _draw(self, inputs: Nest, noise: Tensor) -> tuple[Tensor, Tensor]:
        distribution = self.policy.distribution_from(self.policy.network(inputs))
        return distribution.sample_with_log_prob(noise)

"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

import math

import torch
from torch import Tensor, nn

from rlcore.batch import Batch
from rlcore.configs import SACConfig
from rlcore.learners import base, fused
from rlcore.learners.adam import Adam
from rlcore.learners.targets import follow, target_of
from rlcore.nest import Nest
from rlcore.nets.encoders import EncoderFactory
from rlcore.nets.networks import Critics
from rlcore.policies import SquashedGaussianPolicy


class SAC(base.Learner):
    """For a bounded Box. `update` takes a sample of replay; its priorities are |TD error|."""

    Config = SACConfig
    config: SACConfig
    policy: SquashedGaussianPolicy

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        config, size = self.config, self._box_size()
        self.policy = SquashedGaussianPolicy(
            self.spec, self.network(2 * size, net), normalize=config.normalize_obs, seed=seed
        )
        self.critics = Critics(self._body(net), size)
        self.targets = target_of(self.critics)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(config.initial_temperature)))
        self._target_entropy = -float(size)
        acting = [*self.policy.parameters(), self.log_temperature]
        self.actor_optimizer = Adam(acting, config.lr, config.max_grad_norm, eps=1e-8)
        self.critic_optimizer = Adam(
            self.critics.parameters(), config.lr, config.max_grad_norm, eps=1e-8
        )

    def action_values(self, obs: Nest, action: Tensor) -> Tensor:
        """[2, B]: each critic's, for raw observations and actions given as tensors."""
        return self.critics(self.policy.inputs(obs), self.policy.unit_action(action))  # type: ignore[no-any-return]

    def _turn(self, batch: Batch) -> base.Turn:
        return base.Turn(None, self._normal(2, len(batch), self.policy.centre.numel()))

    def _update(self, batch: Batch, turn: base.Turn) -> base.Update:
        return fused.sac_update(self, batch, turn.drawn) or self._step(batch, turn.drawn)

    def _step(self, batch: Batch, noise: Tensor) -> base.Update:
        policy, (inputs, next_inputs) = self.policy, self._transition_inputs(batch)
        action, reward, discount, weight = self._tensors(
            batch, "action", "reward", "discount", "weight"
        )
        with torch.no_grad():
            temperature = self.log_temperature.exp()
            next_action, next_log_prob = policy.draw(policy.network(next_inputs), noise[0])
            next_value = (
                self.targets(next_inputs, next_action).amin(0) - temperature * next_log_prob
            )
            target = torch.addcmul(reward, discount, next_value).to(next_value.dtype)

        error = self.critics(inputs, policy.unit_action(action)) - target
        critic_loss = (weight * error.square()).mean()
        self.critic_optimizer.minimize(critic_loss)

        drawn, log_prob = policy.draw(policy.network(inputs), noise[1])
        entropy = -log_prob.mean()
        actor_loss = (
            -self.critics(inputs, drawn, train_weights=False).amin(0).mean() - temperature * entropy
        )
        self.actor_optimizer.minimize(
            actor_loss + self.log_temperature * (entropy.detach() - self._target_entropy)
        )

        follow(self.targets, self.critics, self.config.tau)
        metrics = {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "entropy": entropy,
            "temperature": temperature,
        }
        return base.Update(base.detached(metrics), error.detach().abs().mean(0))

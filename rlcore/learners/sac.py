"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

import copy
import math

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlcore.batch import Batch
from rlcore.configs import SACConfig
from rlcore.learners import base, fused
from rlcore.learners.adam import Adam
from rlcore.nest import Nest
from rlcore.nets.inputs import Critics, EncoderFactory
from rlcore.policies import SquashedGaussianPolicy


class SAC(base.Learner):
    """For a bounded Box. `update` takes a sample of replay; its priorities are |TD error|."""

    Config = SACConfig
    config: SACConfig
    policy: SquashedGaussianPolicy

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        spec, config, box = self.spec, self.config, self.spec.action_space
        if not (isinstance(box, spaces.Box) and box.low.dtype.kind == "f" and box.is_bounded()):
            raise ValueError(f"the action space is {box}; SAC takes a bounded float Box")
        size = box.low.size
        self.policy = SquashedGaussianPolicy(
            spec, self.network(2 * size, net), normalize=config.normalize_obs, seed=seed
        )
        self.critics = Critics(
            spec.observation_space,
            size,
            net=net,
            hidden=config.hidden,
            activation=config.activation,
        )
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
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

    def _update(self, batch: Batch) -> base.Update:
        noise = torch.randn((2, len(batch), self.policy.centre.numel()), generator=self._shuffling)
        return fused.sac_update(self, batch, noise) or self._step(batch, noise.to(self.device))

    def _step(self, batch: Batch, noise: Tensor) -> base.Update:
        policy = self.policy
        obs, action, reward, next_obs, discount, weight = self._tensors(
            batch, "obs", "action", "reward", "next_obs", "discount", "weight"
        )
        policy.inputs.update(obs)
        with torch.no_grad():
            inputs, next_inputs, temperature = (
                policy.inputs(obs),
                policy.inputs(next_obs),
                self.log_temperature.exp(),
            )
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

        with torch.no_grad():
            torch._foreach_lerp_(
                [*self.targets.parameters()], [*self.critics.parameters()], self.config.tau
            )
            encoders = self.targets.encoder.buffers(), self.critics.encoder.buffers()
            for lagging, current in zip(*encoders, strict=True):
                lagging.copy_(current)
        metrics = {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "entropy": entropy,
            "temperature": temperature,
        }
        return base.Update(
            {name: value.detach() for name, value in metrics.items()}, error.detach().abs().mean(0)
        )

"""Implicit Q-learning (Kostrikov et al., 2022)."""

import torch
from gymnasium import spaces
from torch import Tensor

from rlcore.configs import IQLConfig
from rlcore.data.batch import Batch
from rlcore.data.nest import Nest
from rlcore.learners import base, imitation
from rlcore.learners.action_spaces import DISCRETE_OR_BOX
from rlcore.learners.adam import Adam
from rlcore.learners.targets import polyak_update, target_of
from rlcore.nets.encoders import EncoderFactory
from rlcore.nets.networks import Critics
from rlcore.policies import CategoricalPolicy, GaussianPolicy
from rlcore.policies.stochastic import outputs_for

_ADVANTAGE_WEIGHT, _LARGEST_WEIGHT = 10.0, 100.0
_LOG_STD_FLOOR = -3.0


class IQL(base.Learner):
    """Implicit Q-learning from a dataset, for Discrete or Box actions. Priorities are |TD error|.

    Only the data's own actions are ever valued, so its targets need no mask.
    """

    Config = IQLConfig
    needs = base.TRANSITIONS
    action_spaces = DISCRETE_OR_BOX
    config: IQLConfig
    policy: CategoricalPolicy | GaussianPolicy

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        config, discrete = self.config, isinstance(self.spec.action_space, spaces.Discrete)
        self._size = outputs_for(self.spec.action_space)
        self.policy = (CategoricalPolicy if discrete else GaussianPolicy)(
            self.spec, self.network(self._size, net), normalize=config.normalize_obs, seed=seed
        )
        imitation.add_action_scale(self.policy)
        self.critics, self.baseline = (
            Critics(self.network_spec(net), self._size),
            self.network(1, net),
        )
        self.targets = target_of(self.critics)
        self.actor_optimizer, self.critic_optimizer, self.baseline_optimizer = (
            Adam(module.parameters(), config.lr, config.max_grad_norm)
            for module in (self.policy, self.critics, self.baseline)
        )

    def value(self, obs: Nest) -> Tensor:
        """The expectile [B] of the data's action values, for raw observations given as tensors."""
        return self.reward_scale.restore(self.baseline(self.policy.inputs(obs))[:, 0])

    def observe(self, batch: Batch) -> None:
        super().observe(batch)
        imitation.observe_actions(self.policy, batch)

    def step(self, batch: Batch) -> base.Update:
        config, policy, action, weight = self.config, self.policy, batch.action, batch.weight
        inputs, next_inputs = policy.inputs(batch.obs), policy.inputs(batch.next_obs)
        rewards, actions = self.reward_scale, imitation.action_scale(policy)
        if isinstance(policy, GaussianPolicy):
            draw = policy.unit_action(action)
            valued = draw if actions is None else actions.clipped(draw)
        else:
            draw = policy.codec.from_env(action)
            valued = (draw[:, None] == torch.arange(self._size, device=self.device)).float()
        with torch.no_grad():
            action_value = self.targets(inputs, valued).amin(0).float()
            target = rewards(batch.reward) + batch.discount * self.baseline(next_inputs)[:, 0]

        advantage = action_value - self.baseline(inputs)[:, 0]
        expectile_weight = torch.where(advantage > 0, config.expectile, 1 - config.expectile)
        value_loss = (weight * expectile_weight * advantage.square()).mean()
        self.baseline_optimizer.minimize(value_loss)

        error = self.critics(inputs, valued) - target
        critic_loss = (weight * error.square()).mean()
        self.critic_optimizer.minimize(critic_loss)
        polyak_update(self.targets, self.critics, config.tau)

        given = config.advantage_weight
        sharpness = _ADVANTAGE_WEIGHT if given is None else given * rewards.unit
        advantage_weight = (sharpness * advantage.detach()).exp().clamp(max=_LARGEST_WEIGHT)
        log_prob = policy.distribution_from(policy.network(inputs)).log_prob(draw)
        actor_loss = -(weight * advantage_weight * log_prob).mean()
        self.actor_optimizer.minimize(actor_loss)
        if isinstance(policy, GaussianPolicy):
            # On an axis that the data never varies, the likelihood would grow without end.
            log_std = policy.log_std.detach()
            if actions is None:
                log_std.clamp_(min=_LOG_STD_FLOOR)
            else:
                of_data = actions.scale.log()
                log_std.clamp_(of_data + _LOG_STD_FLOOR, of_data)

        losses = {"value_loss": value_loss, "critic_loss": critic_loss, "actor_loss": actor_loss}
        return base.Update(losses, rewards.restore(error.detach().abs().mean(0)))

"""Twin delayed deep deterministic policy gradients (Fujimoto et al., 2018)."""

import torch
from torch import Tensor

from rlcore.configs import TD3Config
from rlcore.data.actions import continuous_size
from rlcore.data.batch import Batch
from rlcore.data.nest import Nest
from rlcore.learners import base
from rlcore.learners.action_spaces import BOUNDED_BOX
from rlcore.learners.adam import Adam
from rlcore.learners.targets import polyak_update, target_of
from rlcore.nets.encoders import EncoderFactory
from rlcore.nets.networks import Critics
from rlcore.policies import DeterministicPolicy


class TD3(base.Learner):
    """Twin delayed DDPG, for a bounded Box. `update` takes a sample of replay."""

    Config = TD3Config
    needs = base.TRANSITIONS
    action_spaces = BOUNDED_BOX
    config: TD3Config
    policy: DeterministicPolicy

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        config, size = self.config, continuous_size(self.spec.action_space)
        self.policy = DeterministicPolicy(
            self.spec,
            self.network(size, net),
            normalize=config.normalize_obs,
            seed=seed,
            deviation=config.exploration_noise,
        )
        self.policy.hold_noise(config.noise_hold)
        self._build_critics(net, size)

    def action_values(self, obs: Nest, action: Tensor) -> Tensor:
        """Each critic's values [2, B], for raw observations and actions given as tensors."""
        seen = self.critic_inputs(obs, self.policy.inputs(obs))
        return self.reward_scale.restore(self.critics(seen, self.policy.unit_action(action)))

    def _build_critics(self, net: EncoderFactory | None, size: int) -> None:
        config, actor, self._size = self.config, self.policy.network, size
        self.critics = Critics(self.critic_spec(net), size, normalized=config.critic != "plain")
        self.targets, self.actor_target = target_of(self.critics), target_of(actor)
        self.actor_optimizer, self.critic_optimizer = (
            Adam(module.parameters(), lr or config.lr, config.max_grad_norm)
            for module, lr in ((actor, None), (self.critics, config.critic_lr))
        )

    def step(self, batch: Batch) -> base.Update:
        policy = self.policy
        inputs, next_inputs = policy.inputs(batch.obs), policy.inputs(batch.next_obs)
        return self._step(
            batch, inputs, next_inputs, policy.unit_action(batch.action), batch.weight
        )

    def _chosen(self, unit: Tensor) -> Tensor:
        """What the critics judge, from an actor's choice in [-1, 1]."""
        return unit

    def _step(
        self,
        batch: Batch,
        inputs: Nest,
        next_inputs: Nest,
        action: Tensor,
        weight: Tensor,
    ) -> base.Update:
        config, actor = self.config, self.policy.network
        seen = self.critic_inputs(batch.obs, inputs)
        with torch.no_grad():
            noise = config.target_noise * self.normal(len(batch), self._size)
            noise = noise.clamp(-config.noise_clip, config.noise_clip)
            next_action = self._chosen((self.actor_target(next_inputs).tanh() + noise).clamp(-1, 1))
            next_seen = self.critic_inputs(batch.next_obs, next_inputs)
            next_value = self.targets.cautious(self.targets(next_seen, next_action))
            target = self.reward_scale(batch.reward) + batch.discount * next_value

        error = self.critics(seen, action) - target
        metrics = {"critic_loss": (weight * error.square()).mean()}
        self.critic_optimizer.minimize(metrics["critic_loss"])

        if self.every(config.policy_delay):
            chosen = self._chosen(actor(inputs).tanh())
            value = self.critics(seen, chosen)[0]
            metrics["actor_loss"] = -(value * (weight > 0)).mean()
            self.actor_optimizer.minimize(metrics["actor_loss"])
            polyak_update(self.targets, self.critics, config.tau)
            polyak_update(self.actor_target, actor, config.tau)
        return base.Update(metrics, self.reward_scale.restore(error.detach().abs().mean(0)))

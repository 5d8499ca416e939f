"""Twin delayed deep deterministic policy gradients (Fujimoto et al., 2018)."""

import torch
from torch import Tensor

from rlcore.batch import Batch
from rlcore.configs import TD3Config
from rlcore.learners import base
from rlcore.learners.adam import Adam
from rlcore.learners.targets import follow, target_of
from rlcore.nest import Nest
from rlcore.nets.encoders import EncoderFactory
from rlcore.nets.networks import Critics
from rlcore.policies import DeterministicPolicy


class TD3(base.Learner):
    """For a bounded Box. `update` takes a sample of replay; its priorities are |TD error|."""

    Config = TD3Config
    config: TD3Config
    policy: DeterministicPolicy

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        config, size = self.config, self._box_size()
        self.policy = DeterministicPolicy(
            self.spec,
            self.network(size, net),
            normalize=config.normalize_obs,
            seed=seed,
            deviation=config.exploration_noise,
        )
        self._build_critics(net, size)

    def action_values(self, obs: Nest, action: Tensor) -> Tensor:
        """[2, B]: each critic's, for raw observations and actions given as tensors."""
        return self.critics(self.policy.inputs(obs), self.policy.unit_action(action))  # type: ignore[no-any-return]

    def _build_critics(self, net: EncoderFactory | None, size: int) -> None:
        config, actor, self._size = self.config, self.policy.network, size
        self.critics = Critics(self._body(net), size)
        self.targets, self.actor_target = target_of(self.critics), target_of(actor)
        self.actor_optimizer, self.critic_optimizer = (
            Adam(module.parameters(), config.lr, config.max_grad_norm, eps=1e-8)
            for module in (actor, self.critics)
        )

    def _turn(self, batch: Batch) -> base.Turn:
        phase = "actor" if self.updates % self.config.policy_delay == 0 else "critics"
        return base.Turn(phase, self._normal(len(batch), self._size))

    def _update(self, batch: Batch, turn: base.Turn) -> base.Update:
        inputs, next_inputs = self._transition_inputs(batch)
        action, weight = self._tensors(batch, "action", "weight")
        return self._step(batch, turn, inputs, next_inputs, self.policy.unit_action(action), weight)

    def _chosen(self, unit: Tensor) -> Tensor:
        """What the critics judge, from an actor's choice in [-1, 1]."""
        return unit

    def _step(
        self,
        batch: Batch,
        turn: base.Turn,
        inputs: Nest,
        next_inputs: Nest,
        action: Tensor,
        weight: Tensor,
    ) -> base.Update:
        config, actor = self.config, self.policy.network
        reward, discount = self._tensors(batch, "reward", "discount")
        with torch.no_grad():
            noise = (config.target_noise * turn.drawn).clamp(-config.noise_clip, config.noise_clip)
            next_action = self._chosen((self.actor_target(next_inputs).tanh() + noise).clamp(-1, 1))
            target = reward + discount * self.targets(next_inputs, next_action).amin(0)

        error = self.critics(inputs, action) - target
        metrics = {"critic_loss": (weight * error.square()).mean()}
        self.critic_optimizer.minimize(metrics["critic_loss"])

        if turn.phase == "actor":
            chosen = self._chosen(actor(inputs).tanh())
            value = self.critics(inputs, chosen, train_weights=False)[0]
            metrics["actor_loss"] = -(value * (weight > 0)).mean()
            self.actor_optimizer.minimize(metrics["actor_loss"])
            follow(self.targets, self.critics, config.tau)
            follow(self.actor_target, actor, config.tau)
        return base.Update(base.detached(metrics), error.detach().abs().mean(0))

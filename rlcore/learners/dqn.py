"""Deep Q-learning, with double targets, a dueling head, n-step returns and prioritized replay."""

import torch
from torch import Tensor
from torch.nn import functional

from rlcore.configs import DQNConfig
from rlcore.data import masks
from rlcore.data.batch import Batch
from rlcore.data.nest import Nest
from rlcore.learners import base
from rlcore.learners.action_spaces import DISCRETE_AXES
from rlcore.learners.adam import Adam
from rlcore.learners.scales import RewardScale
from rlcore.learners.targets import polyak_update, target_of
from rlcore.nets.encoders import EncoderFactory
from rlcore.ops import categorical_projection
from rlcore.policies import EpsilonGreedyPolicy


class DQN(base.Learner):
    """Deep Q-learning, for discrete actions. `update` takes a sample of replay.

    Its priorities are |TD error|, or with `atoms` the divergence from the target distribution.
    Several axes have a head each, and share the mean of their targets (Tavakoli et al., 2018).
    """

    Config = DQNConfig
    needs = base.TRANSITIONS
    action_spaces = DISCRETE_AXES
    config: DQNConfig
    policy: EpsilonGreedyPolicy

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        config = self.config
        network = self.network(
            (masks.width(self.spec.action_space) + config.dueling) * (config.atoms or 1), net
        )
        self.policy = EpsilonGreedyPolicy(
            self.spec,
            network,
            normalize=config.normalize_obs,
            seed=seed,
            epsilon=config.epsilon_end,
            hold=config.hold,
            spread=config.epsilon_spread or 0,
            support=torch.linspace(config.v_min, config.v_max, config.atoms)
            if config.atoms
            else None,
        )
        self.policy.hold_noise(config.noise_hold)
        if config.atoms:
            # Its support is in the env's units, and its loss has none.
            self.reward_scale = RewardScale(False)
        self.target = target_of(network)
        self.optimizer = Adam(network.parameters(), config.lr, config.max_grad_norm)

    def action_values(self, obs: Nest) -> Tensor:
        """The values [B, actions] for raw observations, given as tensors."""
        output = self.policy.network(self.policy.inputs(obs))
        return self.reward_scale.restore(self.policy.action_values(output))

    def step(self, batch: Batch) -> base.Update:
        config, policy, scale = self.config, self.policy, self.reward_scale
        reward, discount = scale(batch.reward), batch.discount
        inputs, next_inputs = policy.inputs(batch.obs), policy.inputs(batch.next_obs)
        with torch.no_grad():
            later = self.target(next_inputs)
            ranking = policy.scores(policy.network(next_inputs) if config.double else later)
            masked = policy.codec.masked(ranking, self.action_mask(batch, successor=True))
            best = policy.codec.by_axis(masked).argmax(-1)

        output, action = policy.network(inputs), policy.codec.from_env(batch.action)
        value = self._of(policy.action_values(output), action)
        if config.atoms:
            next_probs = self._over_axes(self._of(policy.log_probs(later), best).exp())
            target = categorical_projection(
                next_probs, reward, discount, v_min=config.v_min, v_max=config.v_max
            )
            log_probs = self._over_axes(self._of(policy.log_probs(output), action))
            errors = (torch.xlogy(target, target) - target * log_probs).sum(1)
            priorities = errors.detach().clamp(min=0)
        else:
            next_value = self._over_axes(self._of(policy.action_values(later), best))
            target = (reward + discount * next_value).to(value.dtype)
            target = target if value.dim() == 1 else target[:, None].expand_as(value)
            errors = self._over_axes(functional.huber_loss(value, target, reduction="none"))
            priorities = scale.restore(self._over_axes((target - value.detach()).abs()))
        loss = (batch.weight * errors).mean()
        self.optimizer.minimize(loss)
        if config.tau or self.every(config.target_period):
            polyak_update(self.target, policy.network, config.tau or 1.0)
        return base.Update({"loss": loss, "value": scale.restore(value.mean())}, priorities)

    def _of(self, by_action: Tensor, action: Tensor) -> Tensor:
        """The entries of [B, actions, ...] for each row's actions, in at least float32."""
        codec, rest = self.policy.codec, by_action.shape[2:]
        places = action[:, None] if codec.is_discrete else action + codec.offsets
        index = places.view(*places.shape, *[1] * len(rest)).expand(-1, -1, *rest)
        found = by_action.gather(1, index).to(torch.promote_types(by_action.dtype, torch.float32))
        return found[:, 0] if codec.is_discrete else found

    def _over_axes(self, values: Tensor) -> Tensor:
        return values if self.policy.codec.is_discrete else values.mean(1)

"""Soft actor-critic (Haarnoja et al., 2018), also for Discrete actions (Christodoulou, 2019)."""

import math

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlcore.configs import SACConfig
from rlcore.data import actions, masks
from rlcore.data.batch import Batch
from rlcore.data.nest import Nest
from rlcore.learners import base
from rlcore.learners.action_spaces import DISCRETE_OR_BOX
from rlcore.learners.adam import Adam
from rlcore.learners.targets import polyak_update, target_of
from rlcore.nets.encoders import EncoderFactory
from rlcore.nets.networks import Critics
from rlcore.policies import Categorical, CategoricalPolicy, SquashedGaussianPolicy

# Of the entropy of a uniform choice. The paper's 0.98 leaves the policy close to random.
_DISCRETE_ENTROPY_SHARE = 0.3
_ENTROPY_PER_AXIS = -0.5
_FIRST_TEMPERATURE = 0.05


class SAC(base.Learner):
    """Soft actor-critic, for a bounded Box or a Discrete. `update` takes a sample of replay."""

    Config = SACConfig
    needs = base.TRANSITIONS
    action_spaces = DISCRETE_OR_BOX
    config: SACConfig
    policy: SquashedGaussianPolicy | CategoricalPolicy
    actor_loss: Tensor
    entropy: Tensor

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        config, space, critic = self.config, self.spec.action_space, self.critic_spec(net)
        discrete, size = isinstance(space, spaces.Discrete), actions.continuous_size(space)
        network = self.network(masks.width(space) or 2 * size, net)
        self.policy = (CategoricalPolicy if discrete else SquashedGaussianPolicy)(
            self.spec, network, normalize=config.normalize_obs, seed=seed
        )
        self.policy.hold_noise(config.noise_hold)
        normalized = config.critic != "plain"
        self.critics = Critics(critic, size, choices=masks.width(space) or 1, normalized=normalized)
        self.targets = target_of(self.critics)
        first = config.initial_temperature or _FIRST_TEMPERATURE
        self.log_temperature = nn.Parameter(torch.tensor(math.log(first)))
        for name in ("actor_loss", "entropy"):
            self.register_buffer(name, torch.zeros(()), persistent=config.policy_delay > 1)
        actor = [*self.policy.parameters(), self.log_temperature]
        self.actor_optimizer = Adam(actor, config.lr, config.max_grad_norm)
        critic_lr = config.critic_lr or config.lr
        self.critic_optimizer = Adam(self.critics.parameters(), critic_lr, config.max_grad_norm)

    def action_values(self, obs: Nest, action: Tensor) -> Tensor:
        """Each critic's values [2, B], for raw observations and actions given as tensors."""
        seen = self.critic_inputs(obs, self.policy.inputs(obs))
        return self.reward_scale.restore(self._values(seen, action))

    def step(self, batch: Batch) -> base.Update:
        policy, config, size = self.policy, self.config, self.policy.codec.continuous
        scale, moves_actor = self.reward_scale, self.every(config.policy_delay, from_first=True)
        noise = self.normal(1 + moves_actor, len(batch), size) if size else (None, None)
        inputs, next_inputs = policy.inputs(batch.obs), policy.inputs(batch.next_obs)
        seen = self.critic_inputs(batch.obs, inputs)
        mask, next_mask = self.action_mask(batch), self.action_mask(batch, successor=True)
        with torch.no_grad():
            temperature = self._temperature()
            next_seen = self.critic_inputs(batch.next_obs, next_inputs)
            value, log_prob = self._expected(
                self.targets, next_inputs, next_seen, next_mask, noise[0]
            )
            next_value = value - temperature * log_prob
            target = torch.addcmul(scale(batch.reward), batch.discount, next_value).to(value.dtype)

        error = self._values(seen, batch.action) - target
        critic_loss = (batch.weight * error.square()).mean()
        self.critic_optimizer.minimize(critic_loss)

        if moves_actor:
            value, log_prob = self._expected(self.critics, inputs, seen, mask, noise[1])
            entropy = -log_prob.mean()
            loss = actor_loss = -value.mean() - temperature * entropy
            if config.temperature is None:
                loss = loss + self.log_temperature * (entropy.detach() - self._target_entropy(mask))
            self.actor_optimizer.minimize(loss)
            polyak_update(self.targets, self.critics, config.tau)
            self.actor_loss.copy_(actor_loss.detach())
            self.entropy.copy_(entropy.detach())

        metrics = {
            "critic_loss": critic_loss,
            "actor_loss": self.actor_loss.clone(),
            "entropy": self.entropy.clone(),
            "temperature": scale.restore(temperature),
        }
        return base.Update(metrics, scale.restore(error.detach().abs().mean(0)))

    def _temperature(self) -> Tensor:
        """In the critics' units. One that the user gave, even to start from, is in the env's."""
        config, learned = self.config, self.log_temperature.exp()
        if config.temperature is not None:
            return self.reward_scale(config.temperature)  # type: ignore[no-any-return]
        return learned if config.initial_temperature is None else self.reward_scale(learned)

    def _values(self, seen: Nest, action: Tensor) -> Tensor:
        flat = self.policy.codec.from_env(action)
        if not self.policy.codec.is_discrete:
            return self.critics(seen, flat)  # type: ignore[no-any-return]
        return self.critics(seen).gather(2, flat.expand(2, -1)[..., None])[..., 0]  # type: ignore[no-any-return]

    def _expected(
        self, critics: Critics, inputs: Nest, seen: Nest, mask: Tensor | None, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The lower critic's value and the log-probability of the policy's actions, each [B].

        They are exact means over Discrete actions, and in a Box those of one draw.
        """
        distribution = self.policy.distribution_from(self.policy.network(inputs), mask)
        if isinstance(distribution, Categorical):
            values = critics.cautious(critics(seen).detach())
            return (distribution.log_probs.exp() * values).sum(1), -distribution.entropy()
        assert noise is not None
        action, log_prob = distribution.sample_with_log_prob(noise)
        return critics.cautious(critics(seen, action)), log_prob

    def _target_entropy(self, mask: Tensor | None) -> Tensor | float:
        codec = self.policy.codec
        if self.config.target_entropy is not None:
            return self.config.target_entropy
        if not codec.is_discrete:
            return _ENTROPY_PER_AXIS * codec.continuous
        if mask is None:
            return _DISCRETE_ENTROPY_SHARE * math.log(codec.width)
        return _DISCRETE_ENTROPY_SHARE * masks.allowed(mask).sum(1).float().log().mean()  # type: ignore[no-any-return]

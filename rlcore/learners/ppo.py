"""Proximal policy optimisation (Schulman et al., 2017)."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from rlcore.batch import Batch
from rlcore.configs import PPOConfig
from rlcore.learners import base, fused
from rlcore.learners.adam import Adam
from rlcore.nest import Nest
from rlcore.nets.inputs import EncoderFactory
from rlcore.nets.normalizer import Normalizer
from rlcore.ops import gae
from rlcore.policies import CategoricalPolicy, GaussianPolicy

_METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl")


class PPO(base.Learner):
    """For Discrete or Box actions, with a separate actor and critic. `update` takes a rollout."""

    Config = PPOConfig
    config: PPOConfig
    policy: CategoricalPolicy | GaussianPolicy

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        spec, config, actions = self.spec, self.config, self.spec.action_space

        acting: dict[str, Any] = {"normalize": config.normalize_obs, "seed": seed}
        if isinstance(actions, spaces.Discrete):
            self.policy = CategoricalPolicy(spec, self.network(int(actions.n), net, 0.01), **acting)
        elif isinstance(actions, spaces.Box) and actions.low.dtype.kind == "f":
            network = self.network(actions.low.size, net, 0.01)
            self.policy = GaussianPolicy(spec, network, initial_std=config.initial_std, **acting)
        else:
            raise ValueError(f"the action space is {actions}; PPO takes a Discrete or a float Box")
        self.critic = self.network(1, net, 1.0)
        # The critic predicts standardised returns, so one learning rate suits any reward scale.
        self.return_scale = Normalizer(())
        self.optimizer = Adam(self.parameters(), config.lr, config.max_grad_norm, eps=1e-5)

    def value(self, obs: Nest) -> Tensor:
        """The critic's estimate for raw observations, given as tensors shaped [B, ...]."""
        return self.return_scale.restore(self.critic(self.policy.inputs(obs))[:, 0])

    def _update(self, batch: Batch) -> base.Update:
        if len(batch.shape) != 2:
            raise ValueError(f"the batch has shape {batch.shape}, expected a rollout's (T, N)")
        steps = batch.flatten()
        obs, draw, log_prob = self._tensors(steps, "obs", "draw", "log_prob")
        with torch.no_grad():
            inputs = self.policy.inputs(obs)
            rows = (inputs, draw, log_prob, *self._advantages(batch, inputs))

        metrics = fused.ppo_epochs(self, rows[0], rows[1:])
        if metrics is None:
            minibatches = self._minibatches(rows, len(steps), self.config.epochs)
            metrics = torch.stack([self._step(*each) for each in minibatches])
        # Only now, so that the ratios above compared two policies on the same inputs.
        self.policy.inputs.update(obs)
        return base.Update(dict(zip(_METRICS, metrics.mean(0), strict=True)))

    def _advantages(self, rollout: Batch, inputs: Nest) -> tuple[Tensor, Tensor]:
        """Standardised advantages and value targets, flattened."""
        reward, terminated, truncated = self._tensors(rollout, "reward", "terminated", "truncated")
        value = self.return_scale.restore(self.critic(inputs)[:, 0]).view(rollout.shape)
        next_value = fused.successor_values(self, rollout, value)
        if next_value is None:
            next_value = self.value(*self._tensors(rollout.flatten(), "next_obs")).view(
                rollout.shape
            )
        if "restarted" in rollout:
            # Such a row is no transition. This reward makes its advantage 0.
            (restarted,) = self._tensors(rollout, "restarted")
            reward = torch.where(restarted, value - self.config.gamma * next_value, reward)
        advantage = gae(
            reward.float(),
            value,
            next_value,
            terminated,
            truncated,
            gamma=self.config.gamma,
            lam=self.config.lam,
        ).flatten()
        target = advantage + value.flatten()
        self.return_scale.update(target)
        deviation, mean = torch.std_mean(advantage, correction=0)
        return (advantage - mean) / (deviation + 1e-8), self.return_scale(target)

    def _step(
        self, inputs: Nest, draw: Tensor, old_log_prob: Tensor, advantage: Tensor, target: Tensor
    ) -> Tensor:
        config = self.config
        log_prob, entropy = self.policy.log_prob_and_entropy(self.policy.network(inputs), draw)
        log_ratio = log_prob - old_log_prob
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
        policy_loss = -torch.minimum(ratio * advantage, clipped * advantage).mean()
        value_loss = torch.nn.functional.mse_loss(self.critic(inputs).view(-1), target)
        loss = policy_loss + config.value_weight * value_loss
        self.optimizer.minimize(
            loss - config.entropy_weight * entropy if config.entropy_weight else loss
        )
        with torch.no_grad():
            return torch.stack([policy_loss, value_loss, entropy, (ratio - 1 - log_ratio).mean()])

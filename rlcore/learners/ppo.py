"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from gymnasium import spaces
from torch import Tensor

from rlcore import ranks
from rlcore.batch import Batch, Rollout
from rlcore.configs import PPOConfig
from rlcore.learners import base, fused
from rlcore.learners.adam import Adam
from rlcore.nest import Nest, map_leaves
from rlcore.nets.encoders import EncoderFactory
from rlcore.nets.inputs import to_tensors
from rlcore.nets.mlp import MLP
from rlcore.nets.networks import Network
from rlcore.nets.normalizer import Normalizer
from rlcore.nets.recurrent import RecurrentNetwork
from rlcore.ops import gae, vtrace
from rlcore.policies import CategoricalPolicy, GaussianPolicy
from rlcore.policies.base import restrict

_METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl")


class PPO(base.Learner):
    """For Discrete or Box actions. `update` takes a rollout.

    The critic is a network of its own or, with a `memory`, a second head on the actor's.
    """

    Config = PPOConfig
    config: PPOConfig
    policy: CategoricalPolicy | GaussianPolicy

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        spec, config, actions = self.spec, self.config, self.spec.action_space
        if isinstance(actions, spaces.Discrete):
            size = int(actions.n)
        elif isinstance(actions, spaces.Box) and actions.low.dtype.kind == "f":
            size = actions.low.size
        else:
            raise ValueError(f"the action space is {actions}; PPO takes a Discrete or a float Box")
        network: Network | RecurrentNetwork
        self.critic: Network | MLP
        if config.memory is None:
            network, self.critic = self.network(size, net, 0.01), self.network(1, net, 1.0)
        else:
            width = config.memory_size
            network = RecurrentNetwork(self._body(net), size, config.memory, width, 0.01)
            self.critic = MLP((network.feature_size, width, 1), config.activation, 1.0)

        acting: dict[str, Any] = {"normalize": config.normalize_obs, "seed": seed}
        if isinstance(actions, spaces.Discrete):
            self.policy = CategoricalPolicy(spec, network, **acting)
        else:
            self.policy = GaussianPolicy(spec, network, initial_std=config.initial_std, **acting)
        # The critic predicts standardised returns, so one learning rate suits any reward scale.
        self.return_scale = Normalizer(())
        trained = [*self.policy.parameters(), *self.critic.parameters()]
        self.optimizer = Adam(trained, config.lr, config.max_grad_norm, eps=1e-5)

    def train(self, mode: bool = True) -> Self:
        """The actor stays in the mode that it acts in, or its ratios would not start at 1."""
        super().train(mode)
        self.policy.eval()
        return self

    def value(self, obs: Nest, state: Tensor | None = None) -> Tensor:
        """The critic's estimate for raw observations, given as tensors shaped [B, ...].

        With a memory, `state` is the policy's before it saw them.
        """
        seen, network = self.policy.inputs(obs), self.policy.network
        if isinstance(network, RecurrentNetwork):
            assert state is not None
            seen, _ = network.advance(seen, state)
        return self._restored(self.critic(seen))

    def _turn(self, batch: Batch) -> base.Turn:
        if len(batch.shape) != 2:
            raise ValueError(f"the batch has shape {batch.shape}, expected a rollout's (T, N)")
        steps, envs = batch.shape
        if self.policy.recurrent and not (isinstance(batch, Rollout) and batch.state is not None):
            raise ValueError("a recurrent PPO needs a whole rollout of its policy, with its state")
        return base.Turn(None, self._orders(envs if self.policy.recurrent else steps * envs))

    def _update(self, batch: Batch, turn: base.Turn) -> base.Update:
        policy, steps = self.policy, batch.flatten()
        obs, draw, log_prob = self._tensors(steps, "obs", "draw", "log_prob")
        with torch.no_grad():
            rows = {"inputs": policy.inputs(obs), "draw": draw, "log_prob": log_prob}
            if (mask := self._mask(steps, obs)) is not None:
                rows["mask"] = mask
            if policy.recurrent:
                (rows["first"],) = self._tensors(steps, "first")
            state = to_tensors(batch.state, self.device) if policy.recurrent else None
            rows |= self._judge(batch, rows, state)

        metrics = fused.ppo_epochs(self, rows, turn.drawn)
        if metrics is None:
            minibatches = self._minibatches_of(rows, state, turn.drawn)
            metrics = torch.stack([self._step(*each) for each in minibatches])
        # Only now, so that the ratios above compared two policies on the same inputs.
        policy.inputs.update(obs)
        return base.Update(dict(zip(_METRICS, metrics.mean(0), strict=True)))

    def _minibatches_of(
        self, rows: Nest, state: Tensor | None, orders: Tensor
    ) -> Iterator[tuple[Nest, Tensor | None]]:
        """With a memory, each is the whole horizon of some envs."""
        if state is None:
            yield from ((each, None) for each in self._minibatches(rows, orders))
            return
        starts = torch.arange(0, len(rows["draw"]), len(state), device=self.device)[:, None]
        for order in orders:
            for envs in order.split(max(self.config.batch_size // len(starts), 1)):
                chosen = (starts + envs).flatten()
                yield map_leaves(lambda x, at=chosen: x.index_select(0, at), rows), state[envs]

    def _shared(self, rows: Nest, state: Tensor | None) -> tuple[Nest, Any, Tensor | None]:
        """What actor and critic both read, the rest of the actor, and the state after each step."""
        network = self.policy.network
        if state is None:
            return rows["inputs"], network, None
        assert isinstance(network, RecurrentNetwork)
        features, after = network.unroll_episodes(rows["inputs"], state, rows["first"])
        return features, network.head, after

    def _log_prob_and_entropy(self, output: Tensor, rows: Nest) -> tuple[Tensor, Tensor]:
        return self.policy.log_prob_and_entropy(restrict(output, rows.get("mask")), rows["draw"])

    def _restored(self, output: Tensor) -> Tensor:
        return self.return_scale.restore(output[:, 0])

    def _judge(self, rollout: Batch, rows: Nest, state: Tensor | None) -> dict[str, Tensor]:
        """Standardised advantages and value targets, and with V-trace the present log_prob."""
        config, shape = self.config, rollout.shape
        reward, *ends = self._tensors(rollout, "reward", "terminated", "truncated")
        seen, actor, after = self._shared(rows, state)
        value = self._restored(self.critic(seen)).view(shape)
        next_value = fused.successor_values(self, rollout, value)
        if next_value is None:
            (next_obs,) = self._tensors(rollout.flatten(), "next_obs")
            next_value = self.value(next_obs, after).view(shape)
        if "restarted" in rollout:
            # Such a row is no transition. This reward makes its advantage 0.
            (restarted,) = self._tensors(rollout, "restarted")
            reward = torch.where(restarted, value - config.gamma * next_value, reward)

        steps, log_prob = (reward.float(), value, next_value, ends[0], ends[1]), rows["log_prob"]
        if config.vtrace:
            # The clipped ratio then starts at 1, and V-trace alone answers for the actors' lag.
            log_prob, _ = self._log_prob_and_entropy(actor(seen), rows)
            log_rho = (log_prob - rows["log_prob"]).view(shape)
            target, advantage = vtrace(*steps, log_rho, gamma=config.gamma, lam=config.lam)
        else:
            advantage = gae(*steps, gamma=config.gamma, lam=config.lam)
            target = advantage + value
        target, advantage = target.flatten(), advantage.flatten()
        self.return_scale.update(target)
        mean, variance = ranks.moments(advantage)
        advantage = (advantage - mean) / (variance.sqrt() + 1e-8)
        return {"log_prob": log_prob, "advantage": advantage, "target": self.return_scale(target)}

    def _step(self, rows: Nest, state: Tensor | None) -> Tensor:
        config, advantage = self.config, rows["advantage"]
        seen, actor, _ = self._shared(rows, state)
        log_prob, entropy = self._log_prob_and_entropy(actor(seen), rows)
        log_ratio = log_prob - rows["log_prob"]
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
        policy_loss = -torch.minimum(ratio * advantage, clipped * advantage).mean()
        value_loss = torch.nn.functional.mse_loss(self.critic(seen).view(-1), rows["target"])
        loss = policy_loss + config.value_weight * value_loss
        self.optimizer.minimize(
            loss - config.entropy_weight * entropy if config.entropy_weight else loss
        )
        with torch.no_grad():
            return torch.stack([policy_loss, value_loss, entropy, (ratio - 1 - log_ratio).mean()])

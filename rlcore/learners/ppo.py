"""Proximal policy optimisation (Schulman et al., 2017)."""

from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from rlcore.base import checks
from rlcore.compute import ranks
from rlcore.configs import PPOConfig
from rlcore.data import masks
from rlcore.data.batch import RESUMED_STATE, Batch, Rollout
from rlcore.data.nest import Nest, leaves, map_leaves
from rlcore.learners import base
from rlcore.learners.adam import Adam
from rlcore.learners.scales import ReturnScale
from rlcore.nets.encoders import EncoderFactory
from rlcore.nets.networks import Network, critic_head
from rlcore.nets.normalizer import TINY
from rlcore.nets.recurrent import RecurrentNetwork
from rlcore.ops import gae, vtrace
from rlcore.policies.stochastic import StochasticPolicy, outputs_for, stochastic_policy

# The share of a rollout's steps that there is room for among its breaks, beside its last row.
_MOST_BREAKS = 1 / 16
_KL_MARGIN = 1.5


class PPO(base.Learner):
    """Proximal policy optimisation, for any action space. `update` takes a rollout.

    The critic is a network of its own or, with a `memory`, a second head on the actor's.
    """

    Config = PPOConfig
    needs = ("obs", "draw", "log_prob", "reward", "next_obs", "terminated", "truncated")
    config: PPOConfig
    policy: StochasticPolicy
    explained_variance: Tensor
    entropy_weight: Tensor
    within_kl: Tensor

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        config, critic = self.config, self.critic_spec(net)
        size = outputs_for(self.spec.action_space)
        network: Network | RecurrentNetwork
        self.critic: nn.Module
        if config.memory is None:
            network, self.critic = self.network(size, net, 0.01), Network(critic, 1, 1.0)
        else:
            width, spec = config.memory_size, self.network_spec(net)
            network = RecurrentNetwork(spec, size, config.memory, width, 0.01)
            self.critic = critic_head(
                critic, network.feature_size, config.critic_hidden or (width,)
            )
        self.policy = stochastic_policy(
            self.spec,
            network,
            normalize=config.normalize_obs,
            seed=seed,
            initial_std=config.initial_std,
            tanh_mean=config.tanh_mean,
        )
        if config.noise_hold > 1:
            self.policy.hold_part_of_noise(config.noise_hold)
        self.return_scale = ReturnScale()
        trained = [*self.policy.parameters(), *self.critic.parameters()]
        self.optimizer = Adam(trained, config.lr, config.max_grad_norm, eps=1e-5)
        if config.critic_lr is not None:
            self.optimizer.lr_factors.append((self.critic, config.critic_lr / config.lr))
        self.register_buffer("explained_variance", torch.zeros(()), persistent=False)
        self.register_buffer(
            "entropy_weight", torch.tensor(config.entropy_weight), persistent=False
        )
        self.register_buffer("within_kl", torch.tensor(True), persistent=False)

    def anneal(self, steps: int) -> None:
        if (config := self.config).entropy_steps:
            change = config.entropy_end - config.entropy_weight
            self.entropy_weight.fill_(
                config.entropy_weight + change * min(steps / config.entropy_steps, 1)
            )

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
        return self.return_scale.restore(self._critic_output(obs, seen))

    def check(self, batch: Batch) -> None:
        super().check(batch)
        if len(batch.shape) != 2:
            raise ValueError(f"the batch has shape {batch.shape}, expected a rollout's (T, N)")
        if self.policy.recurrent and not (isinstance(batch, Rollout) and batch.state is not None):
            raise ValueError("a recurrent PPO needs a whole rollout of its policy, with its state")
        actions = self.spec.action_space
        if (
            isinstance(actions, spaces.Discrete)
            and isinstance(batch.draw, np.ndarray)
            and batch.draw.size
        ):
            # Now, since otherwise the minibatches before a bad one would already have been learned.
            for draw in (batch.draw.min(), batch.draw.max()):
                checks.integer("draw", draw, 0, int(actions.n) - 1)

    def row_shapes(self) -> dict[str, Nest]:
        codec = self.policy.codec
        draw = [] if codec.is_discrete else [len(codec.choices) + codec.continuous]
        held = {"held_noise": [codec.width + codec.continuous], "held_log_ratio": []}
        return super().row_shapes() | {"draw": draw, "restarted": [], "first": []} | held

    def update(self, batch: Batch) -> base.Update:
        if len(batch.shape) == 2 and all(name in batch for name in self.needs):
            rollout = Rollout.unchecked(vars(batch), batch.shape)
            rollout.state, rollout.breaks = getattr(batch, "state", None), _breaks(batch)
            batch = rollout
        return super().update(batch)

    def prepare(self, batch: Batch) -> dict[str, Nest]:
        """The rows to train on. With a memory, each is one env's horizon and its first state."""
        config, steps = self.config, batch.flatten()
        state = batch.state if self.policy.recurrent else None
        seen, actor, after = self._shared(steps, state)
        output = self._critic_output(steps.obs, seen)
        value = self.return_scale.restore(output).view(batch.shape)
        next_value = self._next_values(batch, value, after)
        reward, log_prob = batch.reward.float(), steps.log_prob
        if self._has_held_noise(steps):
            log_prob = log_prob + steps.held_log_ratio
        if "restarted" in batch:
            # Such a row is no transition. This reward makes its advantage 0.
            reward = torch.where(batch.restarted, value - config.gamma * next_value, reward)

        series = reward, value, next_value, batch.terminated, batch.truncated
        if config.vtrace:
            # The clipped ratio then starts at 1, and V-trace alone answers for the actors' lag.
            acted, log_prob = (
                log_prob,
                self._log_prob(self._distribution(actor(seen), steps), steps),
            )
            log_rho = (log_prob - acted).view(batch.shape)
            target, advantage = vtrace(*series, log_rho, gamma=config.gamma, lam=config.lam)
        else:
            advantage = gae(*series, gamma=config.gamma, lam=config.lam)
            target = advantage + value
        target, advantage = target.flatten(), advantage.flatten()
        self.return_scale.follow(target, self.critic)
        unit = self.return_scale.scale.clamp(min=TINY)
        target, output = self.return_scale(target), self.return_scale(value.flatten())
        advantage = advantage / unit
        mean, variance = ranks.moments(advantage)
        unexplained = ranks.moments(target - output)[1] if config.vtrace else variance
        share = unexplained / ranks.moments(target)[1]
        self.explained_variance.copy_(torch.where(share.isfinite(), 1 - share, 0))
        self.within_kl.fill_(True)

        kept = ["obs", "draw"] + [masks.KEY] * self.policy.needs_mask
        kept += ["first"] * (state is not None) + ["held_noise"] * self._has_held_noise(steps)
        kept += [RESUMED_STATE] * (state is not None and RESUMED_STATE in steps)
        rows = {name: steps[name] for name in kept} | {
            "log_prob": log_prob,
            "advantage": (advantage - mean) / (variance.sqrt() + 1e-8),
            "target": target,
        }
        rows |= {} if config.value_clip is None else {"old_output": output}
        if state is None:
            return rows
        by_env = map_leaves(lambda x: x.unflatten(0, batch.shape).transpose(0, 1), rows)
        return {"steps": by_env, "state": state}

    def step(self, batch: Batch) -> base.Update:
        config, state = self.config, batch.state if self.policy.recurrent else None
        if state is not None:
            batch = Batch(map_leaves(lambda x: x.transpose(0, 1).flatten(0, 1), batch.steps))
        seen, actor, _ = self._shared(batch, state)
        distribution, advantage = self._distribution(actor(seen), batch), batch.advantage
        log_ratio = self._log_prob(distribution, batch) - batch.log_prob
        ratio, entropy = log_ratio.exp(), distribution.entropy().mean()
        clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
        policy_loss = -torch.minimum(ratio * advantage, clipped * advantage).mean()
        value_loss = self._value_loss(self._critic_output(batch.obs, seen), batch)
        loss = policy_loss + config.value_weight * value_loss
        if config.entropy_steps or config.entropy_weight:
            weight = self.entropy_weight if config.entropy_steps else config.entropy_weight
            loss = loss - weight * entropy
        kl = (ratio - 1 - log_ratio).mean()
        if config.target_kl is not None:
            self.within_kl.logical_and_(ranks.mean(kl.detach()) <= _KL_MARGIN * config.target_kl)
        self.optimizer.minimize(loss, None if config.target_kl is None else self.within_kl)
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        metrics |= {"approx_kl": kl, "clip_fraction": (ratio != clipped).float().mean()}
        return base.Update(metrics | {"explained_variance": self.explained_variance.clone()})

    def observe(self, batch: Batch) -> None:
        super().observe(batch)
        if self.policy.may_hold_part:
            varies = batch.reward.amin() < batch.reward.amax()
            ends_matter = (batch.terminated.bool() & (batch.reward != 0)).any()
            self.policy.held.adapt(ranks.mean((varies | ends_matter).float()) > 0)

    def _has_held_noise(self, steps: Batch) -> bool:
        return self.policy.may_hold_part and "held_noise" in steps

    def _log_prob(self, distribution: Any, steps: Batch) -> Tensor:
        """Of each step's draw, given the part of its noise that was held."""
        if self._has_held_noise(steps):
            distribution = distribution.given(steps.held_noise, self.policy.held.share)
        return distribution.log_prob(steps.draw)  # type: ignore[no-any-return]

    def _value_loss(self, output: Tensor, batch: Batch) -> Tensor:
        if (clip := self.config.value_clip) is None:
            return torch.nn.functional.mse_loss(output, batch.target)
        clipped = batch.old_output + (output - batch.old_output).clamp(-clip, clip)
        return torch.maximum(
            (output - batch.target).square(), (clipped - batch.target).square()
        ).mean()

    def _critic_output(self, obs: Nest, seen: Nest) -> Tensor:
        """The standardised value [B], from raw observations and what the actor read of them."""
        return self.critic(self.critic_inputs(obs, seen))[:, 0]  # type: ignore[no-any-return]

    def _next_values(self, batch: Batch, value: Tensor, after: Tensor | None) -> Tensor:
        """V(next_obs), which is V(obs) of the next row wherever that follows."""
        next_obs, breaks = batch.flatten().next_obs, batch.breaks
        if breaks is None:
            return self.value(next_obs, after).view(batch.shape)
        chosen = map_leaves(
            lambda x: x if x is None else x.index_select(0, breaks), (next_obs, after)
        )
        following = torch.cat([value[1:], value[:1]]).flatten()
        return following.scatter(0, breaks, self.value(*chosen)).view(batch.shape)

    def _shared(self, steps: Batch, state: Tensor | None) -> tuple[Nest, Any, Tensor | None]:
        """What actor and critic both read, the rest of the actor, and the state after each step."""
        inputs, network = self.policy.inputs(steps.obs), self.policy.network
        if state is None:
            return inputs, network, None
        assert isinstance(network, RecurrentNetwork)
        resumed = steps[RESUMED_STATE] if RESUMED_STATE in steps else None  # noqa: SIM401
        features, after = network.unroll_episodes(inputs, state, steps.first, resumed)
        return features, network.head, after

    def _distribution(self, output: Tensor, steps: Batch) -> Any:
        return self.policy.distribution_from(
            output.to(steps.log_prob.dtype), self.action_mask(steps)
        )


def _breaks(rollout: Batch) -> NDArray[np.int64] | None:
    """Padded with repeats, so that their number needs no new trace. None if there are too many."""
    pairs = list(zip(leaves(rollout.obs), leaves(rollout.next_obs), strict=False))
    for one, other in (*pairs, (rollout.terminated, rollout.truncated)):
        # A wrong shape is left for the update to refuse by name.
        arrays = type(one) is type(other) is np.ndarray and one.size
        if not (arrays and one.shape == other.shape and one.shape[:2] == rollout.shape):
            return None
    broken = np.logical_or(rollout.terminated, rollout.truncated, order="C")
    broken[-1] = True
    for obs, next_obs in pairs:
        broken.flat[np.flatnonzero(obs[1:] != next_obs[:-1]) // max(obs[0, 0].size, 1)] = True
    found, room = np.flatnonzero(broken), broken.shape[1] + int(_MOST_BREAKS * broken.size)
    return np.resize(found, room) if len(found) <= room < broken.size else None

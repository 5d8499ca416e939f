"""Recurrent replay DQN (Kapturowski et al., 2019)."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from rlcore.configs import R2D2Config
from rlcore.data import masks
from rlcore.data.batch import Batch, Sample
from rlcore.data.nest import Nest, map_leaves
from rlcore.learners import base
from rlcore.learners.action_spaces import DISCRETE_AXES
from rlcore.learners.adam import Adam
from rlcore.learners.targets import polyak_update, target_of
from rlcore.nets.encoders import EncoderFactory
from rlcore.nets.recurrent import RecurrentNetwork
from rlcore.ops import sequence_td, value_rescale, value_unscale
from rlcore.policies import EpsilonGreedyPolicy
from rlcore.policies.distributions import MASKED_LOGIT
from rlcore.replay import Sequences

_RESCALING_EPS = 1e-3


class TrainedSteps(NamedTuple):
    """The steps of a batch that follow each sequence's burn-in, with time first.

    Each axis of an action counts as a sequence of its own, next to the others of that action.
    """

    values: Tensor
    target_values: Tensor
    allowed: Tensor | None
    action: Tensor
    reward: Tensor
    length: Tensor
    terminated: Tensor
    rows: Tensor
    """[T, B]: where each step is in the batch's own time axis."""
    axes: int
    """The number of axes of an action."""

    def per_axis(self, by_sequence: Tensor) -> Tensor:
        """Values [..., sequences], repeated for each axis of an action."""
        return _repeated(by_sequence, self.axes)


class R2D2(base.Learner):
    """Recurrent DQN, for discrete actions. `update` takes sequences, and gives each a priority."""

    Config = R2D2Config
    needs: ClassVar[tuple[str, ...]] = (
        "obs",
        "action",
        "reward",
        "burn_in",
        "length",
        "terminated",
        "weight",
    )
    action_spaces = DISCRETE_AXES
    config: R2D2Config
    policy: EpsilonGreedyPolicy

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        config, outputs = self.config, masks.width(self.spec.action_space) + self.config.dueling
        network = RecurrentNetwork(
            self.network_spec(net), outputs, config.memory, config.memory_size
        )
        self.policy = EpsilonGreedyPolicy(
            self.spec,
            network,
            normalize=config.normalize_obs,
            seed=seed,
            epsilon=config.epsilon_end,
            spread=config.epsilon_spread or 0,
        )
        self.policy.hold_noise(config.noise_hold)
        self.target = target_of(network)
        self.optimizer = Adam(network.parameters(), config.lr, config.max_grad_norm)

    def replay_settings(self, *, info_masks: bool = False) -> dict[str, Any]:
        config, state = self.config, self.policy.initial_state(1)
        sequences = Sequences(config.length, config.burn_in, config.stride, state)
        # The windows are summed here, from single rewards.
        own = {"sequences": sequences, "n_step": 1}
        return super().replay_settings(info_masks=info_masks) | own

    def action_values(self, obs: Nest) -> Tensor:
        """The values [T, actions] along an episode's raw observations; rescaled if that is on."""
        network: Any = self.policy.network
        start = torch.zeros(1, network.state_size, device=self.device)
        output = network.unroll(self.policy.inputs(obs), start)
        return self._in_env_units(self.policy.action_values(output)[:, 0])

    def check(self, batch: Batch) -> None:
        config = self.config
        cut = batch.n_step_and_burn_in if isinstance(batch, Sample) else (1, config.burn_in)
        width = batch.reward.shape[1:] if "length" in batch and "reward" in batch else None
        if any(name in batch for name in ("length", "burn_in")):
            super().check(batch)
        if cut != (1, config.burn_in) or width != (config.burn_in + config.length,):
            raise ValueError(
                f"{type(self).__name__} needs sequences of length {config.length} with a burn_in "
                f"of {config.burn_in}, from a buffer whose own n_step is 1; "
                "build it with **learner.replay_settings()"
            )

    def row_shapes(self) -> dict[str, Nest]:
        steps, shapes = self.config.burn_in + self.config.length, super().row_shapes()
        shapes["obs"] = map_leaves(lambda shape: [steps + 1, *shape], shapes["obs"])
        shapes["action"] = map_leaves(lambda shape: [steps, *shape], shapes["action"])
        for name in ("reward", masks.KEY, masks.NEXT_KEY):
            shapes[name] = [steps, *shapes[name]]
        state = [self.policy.network.state_size]
        return shapes | {"burn_in": [], "length": [], "state": state, "is_expert": [steps]}

    def observe(self, batch: Batch) -> None:
        """One real step of each sequence, so that padding is no part of the statistics."""
        count, length = len(batch), batch.length - batch.burn_in
        one_each = batch.burn_in + length * torch.arange(count, device=self.device) // count
        self.policy.inputs.update(at_rows(batch.obs, one_each[None], flat=True))
        real = torch.arange(batch.reward.shape[1], device=self.device) < batch.length[:, None]
        self.reward_scale.update(batch.reward.masked_fill(~real, 0), real * batch.weight[:, None])

    def step(self, batch: Batch) -> base.Update:
        config, trained = self.config, self._trained(batch)
        error = self._errors(trained, config.n_step)
        weight = trained.per_axis(batch.weight) / error.numel()
        loss, metrics = self._loss(batch, trained, error, weight)
        self.optimizer.minimize(loss)
        if config.tau or self.every(config.target_period):
            polyak_update(self.target, self.policy.network, config.tau or 1.0)

        size = error.detach().abs()
        priorities = config.eta * size.amax(0) + (1 - config.eta) * size.sum(0) / trained.length
        if trained.axes > 1:
            priorities = priorities.view(-1, trained.axes).mean(1)
        value = trained.values[0].gather(1, trained.action[0, :, None]).mean()
        metrics = {"loss": loss, "value": self._in_env_units(value)} | metrics
        return base.Update(metrics, self.reward_scale.restore(priorities))

    def _in_env_units(self, values: Tensor) -> Tensor:
        if not self.config.rescale:
            return self.reward_scale.restore(values)
        restored = self.reward_scale.restore(value_unscale(values, _RESCALING_EPS))
        return value_rescale(restored, _RESCALING_EPS)

    def _loss(
        self, batch: Batch, trained: TrainedSteps, error: Tensor, weight: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss and any terms of it to report. `weight` [B] is that of each step of a row."""
        return (weight * error.square()).sum(), {}

    def _errors(self, trained: TrainedSteps, n_step: int) -> Tensor:
        return sequence_td(
            trained.values,
            trained.target_values,
            trained.action,
            trained.reward,
            trained.length,
            trained.terminated,
            n_step=n_step,
            gamma=self.config.gamma,
            eps=_RESCALING_EPS if self.config.rescale else None,
            allowed=trained.allowed,
        )

    def _trained(self, batch: Batch) -> TrainedSteps:
        config, policy = self.config, self.policy
        obs, burn_in, count = batch.obs, batch.burn_in, len(batch)
        time = torch.arange(max(config.length + 1, config.burn_in), device=self.device)[:, None]
        rows = burn_in + time[: config.length + 1]
        inputs = policy.inputs(at_rows(obs, rows, flat=True))
        network: Any = policy.network
        start = torch.zeros(count, network.state_size, device=self.device)
        starts = [batch.state if "state" in batch else start] * 2
        with torch.no_grad():
            if config.burn_in:
                early = policy.inputs(at_rows(obs, time[: config.burn_in], flat=True))
                starts = [n.burn_in(early, starts[0], burn_in) for n in (network, self.target)]
            target_values = policy.action_values(self.target.unroll(inputs, starts[1]))
        values = policy.action_values(network.unroll(inputs, starts[0]))

        codec, mask, axes = policy.codec, self._sequence_masks(batch), len(policy.codec.choices)

        def by_axis(scores: Tensor, padding: float = 0) -> Tensor:
            return scores if codec.is_discrete else codec.by_axis(scores, padding).flatten(1, 2)

        allowed = None
        if mask is not None or len(set(codec.choices)) > 1:
            scores = codec.masked(
                torch.zeros_like(values), None if mask is None else at_rows(mask, rows)
            )
            allowed = by_axis(scores, MASKED_LOGIT) == 0
        action = codec.from_env(at_rows(batch.action, rows[:-1], flat=True))
        return TrainedSteps(
            by_axis(values),
            by_axis(target_values),
            allowed,
            action.view(config.length, -1),
            _repeated(self.reward_scale(at_rows(batch.reward, rows[:-1])), axes),
            _repeated(batch.length - burn_in, axes),
            _repeated(batch.terminated, axes),
            rows[:-1],
            axes,
        )

    def _sequence_masks(self, batch: Batch) -> Tensor | None:
        """[B, L + 1, actions], as the observations are."""
        mask = self.action_mask(batch)
        if mask is None or self.policy.mask_in_obs:
            return mask
        return torch.cat([mask[:, :1], batch[masks.NEXT_KEY]], 1)


def _repeated(values: Tensor, times: int) -> Tensor:
    return values if times == 1 else values[..., None].expand(*values.shape, times).flatten(-2)


def at_rows(sequences: Nest, rows: Tensor, *, flat: bool = False) -> Nest:
    """The `rows` [T, B] of leaves [B, L, ...], as [T, B, ...] or `flat` as [T * B, ...]."""

    def select(leaf: Tensor) -> Tensor:
        index = rows.expand(-1, len(leaf)).view(-1, len(leaf), *[1] * (leaf.dim() - 2))
        chosen = leaf.transpose(0, 1).gather(0, index.expand(-1, -1, *leaf.shape[2:]))
        return chosen.flatten(0, 1) if flat else chosen

    return map_leaves(select, sequences)

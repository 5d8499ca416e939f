"""TD3 in the latent action space of a conditional VAE (after Li et al., 2022)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcore.compute import ranks
from rlcore.configs import TD3VAEConfig
from rlcore.data.actions import continuous_size
from rlcore.data.batch import Batch
from rlcore.data.nest import Nest
from rlcore.learners import base
from rlcore.learners.adam import Adam
from rlcore.learners.td3 import TD3
from rlcore.nets.encoders import EncoderFactory, StockEncoder, count_features
from rlcore.nets.mlp import MLP
from rlcore.policies.deterministic import LatentPolicy
from rlcore.replay import Field

_TAIL = 0.02
_LOG_STD_RANGE = (-6.0, 2.0)
# How far the latents' range and the usual error move towards those of each batch.
_TRACKING = 0.02


class TD3VAE(TD3):
    """TD3 on a VAE's latents. An update steps the VAE, then TD3 on rows not tagged `warm_up`."""

    Config = TD3VAEConfig
    config: TD3VAEConfig
    policy: LatentPolicy
    usual_error: Tensor

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        config, network_spec, actions = (
            self.config,
            self.network_spec(net),
            continuous_size(self.spec.action_space),
        )
        size = config.latent_size or 2 * actions
        self.flatten = StockEncoder(
            network_spec.space, network_spec.images, config.plain_spaces, convolve=False
        ).requires_grad_(False)
        self.policy = policy = LatentPolicy(
            self.spec,
            network_spec,
            size,
            count_features(self.flatten, network_spec.space, network_spec.images),
            normalize=config.normalize_obs,
            seed=seed,
            deviation=config.exploration_noise,
        )
        self.encoder = MLP(
            (policy.context_size + actions, *network_spec.hidden, 2 * size), network_spec.activation
        )
        self.register_buffer("usual_error", torch.zeros(()))
        policy.hold_noise(config.noise_hold)
        self._build_critics(net, size)
        self._any_for_td3 = True
        vae = torch.nn.ModuleList([self.encoder, policy.context, policy.decoder])
        self.vae_optimizer = Adam(vae.parameters(), config.vae_lr, config.max_grad_norm)

    def replay_settings(self, *, info_masks: bool = False) -> dict[str, Any]:
        settings = super().replay_settings(info_masks=info_masks)
        settings["fields"] |= {"warm_up": Field((), np.bool_), "latent": Field((self._size,))}
        return settings

    def action_values(self, obs: Nest, action: Tensor) -> Tensor:
        inputs, unit = self.policy.inputs(obs), self.policy.unit_action(action)
        latent = self._encode(self.policy.context(inputs), unit)[0]
        return self.reward_scale.restore(self.critics(self.critic_inputs(obs, inputs), latent))

    def row_shapes(self) -> dict[str, Nest]:
        return super().row_shapes() | {"warm_up": [], "latent": [self._size]}

    def update(self, batch: Batch) -> base.Update:
        tagged = batch.warm_up if "warm_up" in batch else None
        (any_for_td3,) = ranks.anywhere(not (isinstance(tagged, np.ndarray) and tagged.all()))
        if any_for_td3 != self._any_for_td3:
            self._any_for_td3 = any_for_td3
        return super().update(batch)

    def step(self, batch: Batch) -> base.Update:
        config, policy, weight = self.config, self.policy, batch.weight
        inputs, next_inputs = policy.inputs(batch.obs), policy.inputs(batch.next_obs)
        action = policy.unit_action(batch.action)
        change = self.flatten(next_inputs) - self.flatten(inputs)
        metrics = self._step_vae(inputs, action, change, weight)

        with torch.no_grad():
            context = policy.context(inputs)
            latent = self._encode(context, action)[0].to(self.usual_error.dtype)
            fresh_error = self._error(context, latent, action, change)
            self._track(latent, fresh_error)
            # Replay takes priorities to be in the rewards' units.
            fresh_error = self.reward_scale.restore(fresh_error)
            if not self._any_for_td3:
                return base.Update(metrics, fresh_error)
            if "latent" in batch:
                stored = batch.latent
                error = self._error(context, stored, action, change)
                stale = error > config.reencode_factor * self.usual_error
                latent = torch.where(stale[:, None], latent, stored)
                metrics["reencoded_share"] = stale.float().mean()

        tagged = torch.zeros_like(weight, dtype=torch.bool)
        if "warm_up" in batch:
            tagged = batch.warm_up.bool()
        td3 = self._step(batch, inputs, next_inputs, latent, weight.masked_fill(tagged, 0))
        assert td3.priorities is not None
        return base.Update(metrics | td3.metrics, torch.where(tagged, fresh_error, td3.priorities))

    def _chosen(self, unit: Tensor) -> Tensor:
        return self.policy.latent(unit)

    def _encode(self, context: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.encoder(torch.cat([context, action], 1)).chunk(2, 1)
        return mean, log_std.clamp(*_LOG_STD_RANGE)

    def _errors(
        self, context: Tensor, latent: Tensor, action: Tensor, change: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each row's mean squared error in the action, and in the change of state."""
        decoded, predicted = self.policy.decode(context, latent)
        return (decoded - action).square().mean(1), (predicted - change).square().mean(1)

    def _error(self, context: Tensor, latent: Tensor, action: Tensor, change: Tensor) -> Tensor:
        in_action, in_change = self._errors(context, latent, action, change)
        return in_action + self.config.dynamics_weight * in_change

    def _step_vae(
        self, inputs: Nest, action: Tensor, change: Tensor, weight: Tensor
    ) -> dict[str, Tensor]:
        config, context = self.config, self.policy.context(inputs)
        mean, log_std = self._encode(context, action)
        std = log_std.exp()
        divergence = (0.5 * (mean.square() + std.square() - 1) - log_std).sum(1)
        errors = self._errors(context, mean + std * self.normal(*std.shape), action, change)
        action_loss, dynamics_loss, kl = ((weight * each).mean() for each in (*errors, divergence))
        self.vae_optimizer.minimize(
            action_loss + config.dynamics_weight * dynamics_loss + config.kl_weight * kl
        )
        return {"action_loss": action_loss, "dynamics_loss": dynamics_loss, "kl": kl}

    def _track(self, latent: Tensor, error: Tensor) -> None:
        ordered, tail = latent.sort(0).values, int(_TAIL * len(latent))
        seen = torch.stack([ordered[tail], ordered[-1 - tail]])
        self.policy.latent_range.lerp_(ranks.mean(seen), _TRACKING)
        self.usual_error.lerp_(ranks.mean(error.mean()), _TRACKING)

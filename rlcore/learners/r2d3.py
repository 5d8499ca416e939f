"""R2D2 with demonstrations (Paine et al., 2019), and the losses of Hester et al. (2018)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcore.configs import R2D3Config
from rlcore.data.batch import Batch
from rlcore.learners.r2d2 import R2D2, TrainedSteps, at_rows
from rlcore.ops import margin_loss
from rlcore.policies.distributions import MASKED_LOGIT
from rlcore.replay import Field


class R2D3(R2D2):
    """R2D2 with demonstrations: sequences have the field `is_expert`, usually from a `Mix`."""

    Config = R2D3Config
    needs = (*R2D2.needs, "is_expert")
    config: R2D3Config

    @classmethod
    def learns_from(cls) -> tuple[str, ...]:
        return (*super().learns_from(), "demonstrations")

    def replay_settings(self, *, info_masks: bool = False) -> dict[str, Any]:
        settings = super().replay_settings(info_masks=info_masks)
        settings["fields"]["is_expert"] = Field((), np.bool_)
        return settings

    def _loss(
        self, batch: Batch, trained: TrainedSteps, error: Tensor, weight: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        config, values = self.config, trained.values[:-1]
        real = trained.per_axis(trained.rows - trained.rows[0]) < trained.length
        expert = trained.per_axis(at_rows(batch.is_expert, trained.rows)).bool() & real
        if trained.allowed is not None:
            rivals = trained.allowed[:-1].scatter(2, trained.action[..., None], True)
            values = values.masked_fill(~rivals, MASKED_LOGIT)
        shortfall = margin_loss(
            values, trained.action, expert, margin=self.reward_scale(config.margin)
        )
        squares = [p.square().sum() for p in self.policy.parameters()]
        terms = {
            "n_step_loss": (config.n_step_weight, (weight * error.square()).sum()),
            "one_step_loss": (
                config.one_step_weight,
                (weight * self._errors(trained, 1).square()).sum(),
            ),
            "margin_loss": (config.margin_weight, (weight * shortfall).sum()),
            "decay_loss": (config.weight_decay, torch.stack(squares).sum()),
        }
        loss = torch.stack([factor * term for factor, term in terms.values()]).sum()
        metrics = {name: term for name, (_, term) in terms.items()}
        return loss, metrics | {"expert_share": expert[0].float().mean()}

"""The units in which learners keep rewards and values, so that the env's own do not matter."""

import torch
from torch import Tensor, nn

from rlcore.compute import ranks
from rlcore.nets.normalizer import TINY, Normalizer, Precise

_LEAST_SHARE = 0.05
# Of the mean. Returns that differ by less than this mostly do so by the critic's own error.
_LEAST_RELATIVE_DEVIATION = 1e-3


class RewardScale(Precise):
    """`unit` is the root mean square of the rewards so far, or 1 if that is 0 or it is off."""

    unit: Tensor
    count: Tensor
    mean_square: Tensor

    def __init__(self, on: bool) -> None:
        super().__init__()
        self.on = on
        self.register_buffer("unit", torch.ones(()), persistent=on)
        self.register_buffer("count", torch.zeros((), dtype=torch.float64), persistent=on)
        self.register_buffer("mean_square", torch.zeros((), dtype=torch.float64), persistent=on)

    def forward(self, x: Tensor | float) -> Tensor:
        """Rewards or values in the learner's units, from the env's."""
        return x / self.unit

    def restore(self, x: Tensor) -> Tensor:
        """The inverse of calling it."""
        return x * self.unit

    @torch.no_grad()
    def update(self, reward: Tensor, weight: Tensor) -> None:
        """Take in finite rewards of any shape, each of which counts by its weight."""
        if self.on and reward.numel():
            total = (weight * reward.to(self.mean_square.dtype).square()).sum()
            square = ranks.mean(total / weight.sum().clamp(min=TINY))
            self.mean_square.lerp_(square, 1 / self.count.add_(1))
            self.unit.copy_(torch.where(self.mean_square > 0, self.mean_square.sqrt(), 1))


class ReturnScale(Normalizer):
    """Standardises a critic's targets by those of about the last 20 updates.

    Its scale starts at 0, and so every value does. Otherwise the critic's first, random outputs
    would be bootstrapped into its targets, and could outweigh the rewards for good.
    """

    def __init__(self) -> None:
        super().__init__(())
        self.scale.zero_()

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.shift) / self.scale.clamp(min=TINY)

    @torch.no_grad()
    def follow(self, targets: Tensor, critic: nn.Module) -> None:
        """Take in targets, and have the critic's last layer undo the change (PopArt)."""
        shift, scale = self.shift.clone(), self.scale.clone()
        self.update(targets)
        # Until there is a reward, the policy is to have no advantages to follow.
        self.scale.copy_(torch.where(self.scale > TINY, self.scale, 0))
        *_, last = critic.modules()
        if isinstance(last, nn.Linear) and last.bias is not None and last.bias.requires_grad:
            # There is nothing to keep of a critic whose values have all been 0.
            kept, ratio = scale > 0, scale / self.scale.clamp(min=TINY)
            last.weight.mul_(torch.where(kept, ratio, 1))
            last.bias.copy_(torch.where(kept, last.bias * ratio + self(shift), last.bias))

    def _share(self, rows: int) -> Tensor:
        return super()._share(rows).clamp(min=_LEAST_SHARE)

    def _deviation(self) -> Tensor:
        return (self.variance + (_LEAST_RELATIVE_DEVIATION * self.mean).square()).sqrt()

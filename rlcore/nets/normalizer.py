"""Running mean and deviation."""

import torch
from torch import Tensor, nn

from rlcore.compute import ranks

_VARIANCE_FLOOR = 1e-8
_CLIP = 10.0


class Normalizer(nn.Module):
    """Standardises values of `shape` by all that `update` has seen. Calling it changes nothing."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        # Accumulated in float64, so that a late batch still counts, and applied in float32.
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.shift) / self.scale

    def clipped(self, batch: Tensor) -> Tensor:
        """Values [B, *shape], standardised and kept within 10 deviations, as float32."""
        return self(batch).float().clamp(-_CLIP, _CLIP)  # type: ignore[no-any-return]

    def restore(self, x: Tensor) -> Tensor:
        """The inverse of calling it."""
        return torch.addcmul(self.shift, x, self.scale)

    @torch.no_grad()
    def update(self, batch: Tensor) -> None:
        """Take in values shaped [B, *shape]."""
        if len(batch) == 0:
            return
        # An infinite observation is within some spaces, and would spoil the statistics for good.
        batch = torch.where(batch.isfinite(), batch, self.shift).to(self.mean.dtype)
        (mean, variance), rows = ranks.moments(batch), len(batch) * ranks.count()
        share = rows / self.count.add_(rows)
        gap = mean - self.mean
        self.variance.lerp_(variance + gap.square() * (1 - share), share)
        self.mean.addcmul_(gap, share)
        self.shift.copy_(self.mean)
        self.scale.copy_((self.variance + _VARIANCE_FLOOR).sqrt())

"""Running mean and deviation."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from rlcore.compute import ranks

TINY = 1e-30
"""What stands for a deviation of 0. Any larger floor would be a unit of its own."""

# Of the mean: above what rounding makes of a constant in float64.
_LEAST_RELATIVE_DEVIATION = 1e-14
_CLIP = 10.0


class Precise(nn.Module):
    """A module whose buffers are in the env's units, and so are not narrowed by `half` or `to`."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def no_narrower(tensor: Tensor) -> Tensor:
            made = fn(tensor)
            return tensor.to(made.device) if made.itemsize < tensor.itemsize else made

        return super()._apply(no_narrower, recurse)  # type: ignore[no-any-return, no-untyped-call]


class Normalizer(Precise):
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
        # A timestamp's changes are in digits that float32 does not have.
        fits = x.dtype is torch.float32 or x.itemsize < 4
        return (x - (self.shift if fits else self.mean)) / self.scale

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
        batch = torch.where(batch.isfinite(), batch.to(self.mean.dtype), self.mean)
        (mean, variance), share = ranks.moments(batch), self._share(len(batch) * ranks.count())
        gap = mean - self.mean
        self.variance.lerp_(variance + gap.square() * (1 - share), share)
        self.mean.addcmul_(gap, share)
        self.shift.copy_(self.mean)
        self.scale.copy_(self._deviation().clamp(min=TINY))

    def _share(self, rows: int) -> Tensor:
        """Count these rows, and return their weight in the statistics."""
        return rows / self.count.add_(rows)

    def _deviation(self) -> Tensor:
        return self.variance.sqrt().maximum(_LEAST_RELATIVE_DEVIATION * self.mean.abs())

"""Fits a network's outputs to a dataset's actions, which may use little of their Box."""

import torch
from torch import Tensor

from rlcore.nets.normalizer import Normalizer

# Where a Box is -1 to 1, float32 holds little of a smaller deviation.
_LEAST_DEVIATION = 1e-6
# Of tanh. Where it is flatter, the data lies at a bound, which the outputs only have to approach.
_LEAST_SLOPE = 0.02


class ActionScale(Normalizer):
    """The statistics of flat actions' Box axes. `squashed` outputs then go through tanh."""

    def __init__(self, size: int, squashed: bool) -> None:
        super().__init__((size,))
        self._squashed = squashed

    def gain_and_offset(self, outputs: int) -> tuple[Tensor, Tensor]:
        """For each of a network's outputs, of which the Box axes are the last."""
        gain, offset = self.scale, self.shift
        if self._squashed:
            within = offset.clamp(_LEAST_DEVIATION - 1, 1 - _LEAST_DEVIATION)
            gain = gain / (1 - offset.square()).clamp(min=_LEAST_SLOPE)
            offset = 0.5 * (within.log1p() - (-within).log1p())
        logits = gain.new_zeros(outputs - len(gain))
        return (
            (torch.cat([logits + 1, gain]), torch.cat([logits, offset]))
            if len(logits)
            else (gain, offset)
        )

    def spread(self, output: Tensor) -> Tensor:
        """Outputs of about 1 in size, moved to where the data's actions lie."""
        gain, offset = self.gain_and_offset(output.shape[-1])
        return torch.addcmul(offset, output, gain)

    def _deviation(self) -> Tensor:
        return self.variance.sqrt().maximum(_LEAST_DEVIATION * self.mean.abs().clamp(min=1))

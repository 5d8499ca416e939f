"""torch's recurrent cells, given what the input adds to their gates. All are [B, ...]."""

import torch
from torch import Tensor
from torch.nn import functional


def lstm(driven: Tensor, output: Tensor, cell: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The next output and cell. `driven` has both biases in it."""
    admit, keep, new, show = torch.addmm(driven, output, weight.T).chunk(4, 1)
    cell = torch.addcmul(keep.sigmoid() * cell, admit.sigmoid(), new.tanh())
    return show.sigmoid() * cell.tanh(), cell


def gru(driven: Tensor, output: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The next output. `weight` and `bias` are the state's."""
    reset, keep, new = zip(
        driven.chunk(3, 1), functional.linear(output, weight, bias).chunk(3, 1), strict=True
    )
    candidate = torch.addcmul(new[0], torch.add(*reset).sigmoid(), new[1]).tanh()
    return torch.addcmul(candidate, torch.add(*keep).sigmoid(), output - candidate)

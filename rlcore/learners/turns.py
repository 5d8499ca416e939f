"""What goes into one update beside its batch, and what comes out."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from rlcore.nest import Nest


@dataclass(frozen=True)
class Update:
    """What one call of `update` gives back, as tensors on the learner's device."""

    metrics: dict[str, Tensor]
    priorities: Tensor | None = None
    """One per row of the batch, from learners that train on replay."""


class Turn(NamedTuple):
    """All that the host decides about one update, so that the rest is fixed tensor operations."""

    phase: Hashable = None
    """Updates in the same phase, on batches of the same shape, do exactly the same work."""
    drawn: Nest = ()
    """Random numbers, as tensors."""

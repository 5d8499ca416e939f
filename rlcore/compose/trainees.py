"""What to minimise, and with which optimiser."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rlcore.base import checks
from rlcore.compose.chains import Chain


class Loss:
    """The mean of a named tensor. Losses are weighted with * and added with +."""

    def __init__(self, name: str) -> None:
        self.weights = {name: 1.0}

    def __mul__(self, weight: float) -> "Loss":
        factor = checks.number("a loss's weight", weight, -math.inf)
        return self._of({name: factor * each for name, each in self.weights.items()})

    __rmul__ = __mul__

    def __add__(self, other: "Loss") -> "Loss":
        if not isinstance(other, Loss):
            return NotImplemented
        names = self.weights | other.weights
        return self._of({n: self.weights.get(n, 0) + other.weights.get(n, 0) for n in names})

    @staticmethod
    def _of(weights: Mapping[str, float]) -> "Loss":
        loss = Loss("")
        loss.weights = dict(weights)
        return loss


class Updater:
    """Steps Adam over the learner's modules of these names, by default with the config's values."""

    def __init__(
        self, *modules: str, lr: float | None = None, max_grad_norm: float | None = None
    ) -> None:
        if not modules:
            raise ValueError("an Updater needs the name of at least one module")
        self.modules = modules
        self.lr = None if lr is None else checks.positive("lr", lr)
        self.max_grad_norm = (
            None if max_grad_norm is None else checks.positive("max_grad_norm", max_grad_norm)
        )


@dataclass(frozen=True)
class Trainee:
    """On each minibatch: run the chain, then step the updater down the loss."""

    chain: Chain
    loss: Loss
    updater: Updater

    def __post_init__(self) -> None:
        provided = self.chain.check()
        for name in self.loss.weights:
            checks.one_of("loss", name, provided)


@dataclass(frozen=True)
class Plan:
    """`prepare` runs once on each whole batch, without gradients, and what it gives can be taken as
    fields. The trainees then run in turn on each minibatch of the shuffled epochs.
    """

    trainees: Sequence[Trainee]
    prepare: Chain = field(default_factory=Chain)

    def __post_init__(self) -> None:
        if not self.trainees:
            raise ValueError("a Plan needs at least one trainee")
        self.prepare.check()

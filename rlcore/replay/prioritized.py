"""The settings of prioritized sampling."""

from dataclasses import dataclass
from typing import Literal

from rlcore import checks


@dataclass(frozen=True)
class Prioritized:
    """Draw rows in proportion to (priority + eps)^alpha, with weights (N P)^-beta.

    Weights are divided by the largest in the batch, or with `normalize="buffer"` by the largest
    that any stored row would get. A new row has the largest priority seen so far, at first 1.
    """

    alpha: float = 0.6
    beta: float = 0.4
    eps: float = 1e-6
    normalize: Literal["batch", "buffer"] = "batch"

    def __post_init__(self) -> None:
        checks.number("alpha", self.alpha, 0, 1)
        checks.number("beta", self.beta, 0, 1)
        checks.number("eps", self.eps, 1e-30, 1e30)
        checks.one_of("normalize", self.normalize, ("batch", "buffer"))

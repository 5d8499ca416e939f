"""What `train` gives back."""

import dataclasses

from rlcore.collect.evaluation import Evaluation
from rlcore.configs import Config
from rlcore.policies import NetworkPolicy


@dataclasses.dataclass(frozen=True)
class Run:
    policy: NetworkPolicy = dataclasses.field(repr=False)
    """The policy that did best in the run's evaluations."""
    last_policy: NetworkPolicy = dataclasses.field(repr=False)
    """The policy as training left it."""
    evaluation: Evaluation | None = dataclasses.field(repr=False)
    """The fresh episodes, up to 100, that `score` is the mean return of."""
    score: float | None
    """The best policy's mean return. None without an env to score on, or if scoring never ran."""
    steps: int
    seconds: float
    """Spent collecting and learning."""
    config: Config
    history: list[dict[str, float]] = dataclasses.field(repr=False)

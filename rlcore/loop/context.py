"""What the stages of a run share."""

from dataclasses import dataclass, field

from rlcore.batch import Batch
from rlcore.collector import Stats
from rlcore.evaluation import Evaluation
from rlcore.learners import Update


@dataclass
class OnlineContext:
    """The counters last for the whole run; the fields from `stats` on, for one iteration."""

    env_steps: int = 0
    episodes: int = 0
    updates: int = 0
    seconds: float = 0.0
    """Spent collecting and learning."""
    last_evaluation: Evaluation | None = None
    best_evaluation: Evaluation | None = None
    finished: bool = False

    stats: Stats | None = None
    batch: Batch | None = None
    results: list[Update] = field(default_factory=list)
    evaluation: Evaluation | None = None

    def finish(self) -> None:
        """End the run once this iteration is complete."""
        self.finished = True

    def begin_iteration(self) -> None:
        self.stats = self.batch = self.evaluation = None
        self.results = []

"""What `train` gives back."""

import dataclasses
import json
from typing import Any

from rlcore.base import files
from rlcore.checkpoints import policies
from rlcore.checkpoints.folder import METRICS, POLICY, locked, refuse_to_overwrite
from rlcore.checkpoints.store import CheckpointStore
from rlcore.collect.evaluation import Evaluation
from rlcore.configs import Config
from rlcore.learners import Learner
from rlcore.learners.per_agent import each_learner
from rlcore.policies import NetworkPolicy
from rlcore.training.outcome import Outcome
from rlcore.training.record import RunRecord


@dataclasses.dataclass(frozen=True)
class Ending:
    """What a run's folder would have had at its end, less the learner, the envs and replay."""

    record: RunRecord
    best: policies.Best | None
    context: dict[str, Any]
    stages: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Run:
    """The result of training."""

    policy: NetworkPolicy = dataclasses.field(repr=False)
    """The policy that did best in the run's evaluations."""
    learner: Learner = dataclasses.field(repr=False)
    """The learner as training left it, with its critics and optimisers."""
    evaluation: Evaluation | None = dataclasses.field(repr=False)
    """The fresh episodes, up to 100, that `score` is the mean return of."""
    score: float | None
    """The best policy's mean return. None without an env to score on, or if scoring never ran."""
    steps: int
    """The transitions collected, or the rows of a dataset trained on."""
    seconds: float
    """Spent collecting and learning."""
    config: Config
    """The learner's settings, as they were resolved."""
    history: list[dict[str, float]] = dataclasses.field(repr=False)
    """The logged records."""
    _ending: Ending = dataclasses.field(repr=False)

    @property
    def last_policy(self) -> NetworkPolicy:
        """The policy as training left it, which is the learner's."""
        return self.learner.policy

    def save(self, folder: files.PathLike) -> None:
        """Write a new run folder, which has all that `run_dir` would but the envs and replay."""
        ending = self._ending
        weights = dict(self.policy.state_dict())
        best = ending.best and dataclasses.replace(ending.best, weights=weights)
        stages = ending.stages | {
            policies.learn_stage(at): {"learner": dict(learner.state_dict())}
            for at, learner in enumerate(each_learner(self.learner))
        }
        with locked(folder) as path:
            refuse_to_overwrite(path)
            policies.save(self.learner, path / POLICY, best)
            with files.replacing(path / METRICS) as file:
                file.writelines(json.dumps(record).encode() + b"\n" for record in self.history)
            ending.record.write(path)
            CheckpointStore(path).write({"context": ending.context, "stages": stages})
            if self.score is not None:
                Outcome("finished", self.steps, self.seconds, self.score).write(path)

"""What the stages of a run share."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rlcore.collect.evaluation import Evaluation
from rlcore.collect.stats import Stats
from rlcore.data.batch import Batch
from rlcore.envs import Pool
from rlcore.learners import Learner, Update


def per_iteration(factory: Callable[[], Any] = lambda: None) -> Any:
    """A context field that is made anew for each iteration, and is not checkpointed."""
    return field(default_factory=factory, metadata={"per_iteration": True})


@dataclass
class Context:
    """Add fields by subclassing, or just set them. Those not `per_iteration` are checkpointed."""

    updates: int = 0
    seconds_in: dict[str, float] = field(
        default_factory=lambda: {"envs": 0, "policy": 0, "learner": 0}
    )
    """The time in envs includes storing their steps, or fetching a dataset's."""
    evaluation_steps: int = 0
    """Taken in evaluations, and so not among `steps`."""
    last_evaluation: Evaluation | None = None
    best_evaluation: Evaluation | None = None
    finished: bool = False
    interrupted: bool = False
    """A signal is what finished the run."""
    learner: Learner | None = field(default=None, kw_only=True, repr=False)
    """The learner that a `Learn` stage updates. It is checkpointed by that stage."""
    envs: Pool | None = field(default=None, kw_only=True, repr=False)
    """The pool that collects. None on a dataset, and with actors, which have envs of their own."""

    batch: Batch | None = per_iteration()
    results: list[Update] = per_iteration(list)
    evaluation: Evaluation | None = per_iteration()
    scores: dict[str, float] = per_iteration(dict)
    """Numbers for the log, by name."""
    checkpointing: bool = per_iteration(bool)
    updating: bool = per_iteration(bool)
    """An update is under way, so the learner is in no state to be saved."""
    failed_together: bool = per_iteration(bool)
    """Every rank knows of the exception that is being raised."""

    @property
    def steps(self) -> int:
        """What schedules go by: transitions collected, or rows fetched."""
        raise NotImplementedError

    @property
    def seconds(self) -> float:
        """Spent collecting and learning."""
        return sum(self.seconds_in.values())

    def finish(self) -> None:
        """End the run once this iteration is complete."""
        self.finished = True

    def begin_iteration(self) -> None:
        for name, factory in _fleeting(self).items():
            setattr(self, name, factory())

    def state_dict(self) -> dict[str, Any]:
        left_out = {"finished", "interrupted", "learner", "envs", *_fleeting(self)}
        state = {name: value for name, value in vars(self).items() if name not in left_out}
        return state | {name: state[name] and vars(state[name]) for name in _EVALUATIONS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(
            state, **{name: state[name] and Evaluation(**state[name]) for name in _EVALUATIONS}
        )


@dataclass
class OnlineContext(Context):
    env_steps: int = 0
    episodes: int = 0
    longest_episode: int = 0

    stats: Stats | None = per_iteration()
    """The statistics of what this iteration collected."""
    exploration: dict[str, float] = per_iteration(dict)

    @property
    def steps(self) -> int:
        return self.env_steps

    def count_episodes(self, stats: Stats) -> None:
        """Make these the iteration's statistics."""
        self.stats = stats
        if count := len(stats.lengths):
            self.episodes += count
            self.longest_episode = max(self.longest_episode, int(stats.lengths.max()))


@dataclass
class OfflineContext(Context):
    epoch: int = 0
    """How many have been completed."""
    rows: int = 0

    @property
    def steps(self) -> int:
        return self.rows


_EVALUATIONS = ("last_evaluation", "best_evaluation")


def _fleeting(ctx: Context) -> dict[str, Any]:
    """The factory of each per-iteration field."""
    kind: type = type(ctx)
    return _factories(kind)


@functools.cache
def _factories(kind: Any) -> dict[str, Any]:
    return {
        f.name: f.default_factory
        for f in dataclasses.fields(kind)
        if f.metadata.get("per_iteration")
    }

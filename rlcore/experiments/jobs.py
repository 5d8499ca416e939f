"""What an experiment and the processes that train for it tell each other."""

import dataclasses
import functools
import io
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Protocol

import cloudpickle

from rlcore.replay import ReplayBuffer

STAGES = 10
"""A run reports as it passes each of this many equal parts of its steps."""
MEAN_EVALUATION = "mean_evaluation"
"""The attribute that a study gives each trial that has ended."""


@dataclasses.dataclass(frozen=True)
class Job:
    """One call of `train`, by how it differs from the experiment's others."""

    name: str
    seed: int
    folder: Path | None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    returns_policy: bool = False


@dataclasses.dataclass(frozen=True)
class Progress:
    share: float
    """Of the run's steps."""
    best: float | None
    """The best evaluation so far."""


@dataclasses.dataclass(frozen=True)
class RunResult:
    """What came of one run of an experiment."""

    seed: int
    run_dir: Path | None
    status: Literal["finished", "failed", "stopped"]
    score: float | None = None
    """As `Run.score`. None if the run failed."""
    steps: int = 0
    seconds: float = 0.0
    """Spent collecting and learning."""
    error: str | None = None
    """Why the run failed."""
    history: list[dict[str, float]] = dataclasses.field(default_factory=list, repr=False)
    """The logged records."""
    _load_policy: Callable[[], Any] | None = dataclasses.field(default=None, repr=False)

    @functools.cached_property
    def policy(self) -> Any:
        """The policy that did best in the run's evaluations. None if the run failed."""
        return self._load_policy and self._load_policy()


@dataclasses.dataclass(frozen=True)
class Reply:
    """The end of a job."""

    result: RunResult
    steps_asked: int = 0
    notes: tuple[str, ...] = ()
    """What the run would have said on standard error."""
    refusal: Exception | None = None
    """The error, if it is about the arguments."""
    was_stored: bool = False
    """The run had finished before, and was only read."""


OnProgress = Callable[[Job, Progress], bool]
"""Says whether to stop the job."""


class Backend(Protocol):
    """Runs up to `slots` jobs at a time."""

    slots: int

    def submit(self, job: Job) -> None: ...

    def poll(self, timeout: float, on_progress: OnProgress) -> list[tuple[Job, Reply]]: ...

    def close(self) -> None:
        """Have the jobs that are going save and stop."""


def mean_evaluation(result: RunResult) -> float:
    """Tells runs of the same score apart: it is higher the sooner a run learned."""
    scores = [record["evaluation"] for record in result.history if "evaluation" in record]
    return sum(scores) / len(scores) if scores else 0.0


def load_policy(folder: Path, **options: Any) -> Any:
    """Unlike `load` itself, it can be unpickled without importing torch."""
    from rlcore.checkpoints.policies import load

    return load(folder, **options)


def lost(job: Job, reason: str) -> Reply:
    return Reply(RunResult(job.seed, job.folder, "failed", error=reason))


def pickled(arguments: dict[str, Any]) -> dict[str, bytes]:
    """`train`'s arguments, from which each job gets copies of its own."""
    found = {}
    for name, value in arguments.items():
        try:
            _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
        except Exception as error:
            advice = "; pass an id, a class or a factory" if name.endswith("env") else ""
            raise TypeError(
                f"{name} cannot be sent to another process ({error}){advice}"
            ) from error
        found[name] = file.getvalue()
    return found


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, ReplayBuffer):
            return super().reducer_override(value)
        with tempfile.TemporaryDirectory() as folder:
            value.save(path := Path(folder, "data.replay"))
            return _buffer_from, (path.read_bytes(),)


def _buffer_from(data: bytes) -> ReplayBuffer:
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        return ReplayBuffer.load(file.name)

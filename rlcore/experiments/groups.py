"""Finds stored runs, and groups those that differ only in their seed."""

import collections
import contextlib
import dataclasses
import functools
import os
import re
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore.base import files
from rlcore.checkpoints.folder import METRICS, OUTCOME, RECORD, STUDY, last_metrics, read_metrics
from rlcore.errors import Error
from rlcore.experiments.statistics import Score
from rlcore.training.outcome import Outcome
from rlcore.training.record import RunRecord


@dataclasses.dataclass(frozen=True)
class StoredRun:
    """A run as its folder has it."""

    folder: Path
    record: RunRecord | None = dataclasses.field(repr=False)
    """None if the run failed before it began, or cannot be read."""
    status: str
    """One of finished, unfinished, failed, pruned and unreadable."""
    steps: int = 0
    seconds: float = 0.0
    score: float | None = None
    error: str | None = None

    @classmethod
    def read(cls, folder: Path) -> "StoredRun":
        record = None
        try:
            record = RunRecord.read(folder) if (folder / RECORD).exists() else None
            if outcome := Outcome.read(folder):
                return cls(folder, record, **vars(outcome))
            last = last_metrics(folder / METRICS)
            run = cls(folder, record, "unfinished", int(last["steps"]), last["seconds"])
            return run._as_of_version_1() if record and not record.inputs_complete else run
        except (Error, OSError) as error:
            return cls(folder, record, "unreadable", error=str(error))

    def curve(self, x: str = "steps", y: str = "evaluation") -> NDArray[np.float64]:
        """[2, points] from the run's metrics, with no points if it has not logged `y`."""
        path = self.folder / METRICS
        history = read_metrics(path, having=y)[0] if path.exists() else []
        with files.reading(path):
            points = np.array([(each[x], each[y]) for each in history if y in each], float)
        return np.array(points[np.isfinite(points).all(-1)]).reshape(-1, 2).T

    def _as_of_version_1(self) -> "StoredRun":
        """That format kept no score, so the best evaluation stands in."""
        assert self.record is not None
        best, stop_at = max(self.curve()[1].tolist(), default=None), self.record.stop_at
        solved = best is not None and stop_at is not None and best >= stop_at
        if solved or self.steps >= self.record.steps:
            return dataclasses.replace(self, status="finished", score=best)
        return self


@dataclasses.dataclass(frozen=True)
class Group:
    """Runs whose records differ only in the seed and the hardware."""

    learner: str
    env: str
    settings: dict[str, str]
    """Those that tell it from the other groups of its learner and env."""
    runs: list[StoredRun] = dataclasses.field(repr=False)

    @functools.cached_property
    def finished(self) -> list[StoredRun]:
        return [run for run in self.runs if run.status == "finished"]

    @functools.cached_property
    def score(self) -> Score | None:
        """Over the finished runs. A copy of a run is no further evidence, and counts once."""
        distinct = {(run.record and run.record.seed, run.score) for run in self.finished}
        scores = [score for _, score in distinct if score is not None]
        return Score.of(scores) if scores else None

    @property
    def steps(self) -> int | None:
        """The median of the finished runs."""
        return statistics.median_low(run.steps for run in self.finished) if self.finished else None

    @property
    def seconds(self) -> float | None:
        """The median of the finished runs' time in collecting and learning."""
        return statistics.median(run.seconds for run in self.finished) if self.finished else None

    @property
    def differences(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.settings.items())


def find_runs(folders: Iterable[files.PathLike]) -> list[StoredRun]:
    """The runs in these folders, at any depth, each once."""
    seen, runs = set[str](), list[StoredRun]()
    for folder in folders:
        path = Path(folder).expanduser()
        if not path.is_dir():
            raise Error(f"{folder} holds no run: it is not a folder")
        runs += map(StoredRun.read, _run_folders(path, seen))
    return runs


def _run_folders(top: Path, seen: set[str]) -> Iterator[Path]:
    for folder, inside, names in os.walk(top, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            inside.clear()
            continue
        seen.add(real)
        if RECORD in names or OUTCOME in names:
            yield Path(folder)
        wanted = (name for name in inside if not name.startswith((".", "checkpoint-")))
        inside[:] = sorted(wanted, key=lambda name: (len(name), name))


def grouped(runs: list[StoredRun], by_length: bool = True) -> list[Group]:
    """A run with no record joins the seeds beside it, if they are all of one group."""
    members = collections.defaultdict[Any, list[StoredRun]](list)
    beside = collections.defaultdict[Path, set[Any]](set)
    for run in runs:
        if record := run.record:
            own = record.settings | ({"factory": record.env.factory} if record.env else {})
            if by_length:
                own |= {"steps": str(record.steps), "stop_at": str(record.stop_at)}
            # Its score is why it was chosen, and so must not count with its runs on fresh seeds.
            if run.folder.name.startswith("trial-") and (run.folder.parent / STUDY).exists():
                own["trial"] = run.folder.name.removeprefix("trial-")
            key = record.learner, record.env_name, tuple(sorted(own.items()))
            members[key].append(run)
            beside[run.folder.parent].add(key)
    for run in runs:
        if run.record is None and re.fullmatch(r"seed-\d+", run.folder.name):
            with contextlib.suppress(ValueError):
                (key,) = beside[run.folder.parent]
                members[key].append(run)

    rivals = collections.defaultdict[tuple[str, str], list[Any]](list)
    for learner, env, settings in members:
        rivals[learner, env].append(settings)
    common = {pair: set(first).intersection(*rest) for pair, (first, *rest) in rivals.items()}
    return [
        Group(learner, env, _named(each for each in own if each not in common[learner, env]), runs)
        for (learner, env, own), runs in members.items()
    ]


def _named(settings: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The keyword or attribute alone, out of env_kwargs['g'], unless that name is taken."""
    long = dict(settings)
    found: dict[str, str] = {}
    for name, value in long.items():
        short = re.sub(r"(env_kwargs\[|the attribute )'(.*)'\]?", r"\2", name).removeprefix(
            "env's "
        )
        found[name if short in found or short in long else short] = value
    return found

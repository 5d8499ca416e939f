"""Makes an experiment's calls of `train`, in a process that does nothing else."""

import contextlib
import functools
import logging
import logging.handlers
import pickle
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

import rlcore
from rlcore.base import checks
from rlcore.checkpoints.folder import METRICS, RECORD, read_metrics
from rlcore.envs import choosing, interpreter
from rlcore.experiments.env_placement import workers_for
from rlcore.experiments.jobs import STAGES, Job, Progress, Reply, RunResult, load_policy
from rlcore.loop import Context
from rlcore.training.outcome import Outcome, describe
from rlcore.training.record import RunRecord
from rlcore.training.title import capture_status
from rlcore.training.train import train

_REPORT_SECONDS = 0.25
_OF_ARGUMENTS = ValueError, TypeError, FileNotFoundError
_register_once = functools.lru_cache(1)(interpreter.register)


class JobRunner:
    def __init__(self, arguments: dict[str, bytes], registry: tuple[bytes, ...]) -> None:
        self._arguments = arguments
        self._workers: int | None = None
        _register_once(registry)

    def __call__(self, job: Job, report: Callable[[Progress], bool]) -> Reply:
        """`report` says whether to stop."""
        watch = _Watch(job, report)
        with _warnings_kept() as warnings:
            try:
                result, notes = self._train(job, watch)
            except (Exception, SystemExit) as error:
                return _failure(job, error, watch.steps_asked)
        notes += [record.getMessage() for record in warnings]
        return Reply(result, watch.steps_asked, tuple(notes), was_stored=watch.found_finished)

    def _copies(self) -> dict[str, Any]:
        return {name: pickle.loads(data) for name, data in self._arguments.items()}

    def _train(self, job: Job, watch: "_Watch") -> tuple[RunResult, list[str]]:
        if self._workers is None:
            self._workers = workers_for(self._copies(), job.seed)
        given = self._copies() | job.settings
        own = checks.functions("callbacks", given.get("callbacks"), "functions of the context")
        given |= {"run_dir": job.folder, "resume": bool(job.folder), "callbacks": [*own, watch]}
        watch.may_skip = not given.get("accept_changes")
        interpreter.seed_globals(job.seed)
        try:
            with choosing.default_workers(self._workers):
                run = train(**given, seed=job.seed, quiet=True)
        except _AlreadyFinished as finished:
            return _stored(job, finished.args[0], given), []
        if watch.was_stopped:
            return RunResult(job.seed, job.folder, "stopped", None, run.steps, run.seconds), []
        if run.score is None:
            raise rlcore.Error(f"the run ended after {run.steps:,} steps, without a score")
        data = cloudpickle.dumps(run.policy) if job.returns_policy else pickle.dumps(None)
        policy, status = functools.partial(pickle.loads, data), capture_status(run.learner)
        figures = run.score, run.steps, run.seconds
        result = RunResult(job.seed, job.folder, "finished", *figures, None, run.history, policy)
        return result, [status] if "in torch" in status else []


class _AlreadyFinished(Exception):
    """Ends `train` once that has checked the run's record, and before it touches any file."""


class _Watch:
    """A stage that reports progress, and stops the run when told to."""

    def __init__(self, job: Job, report: Callable[[Progress], bool]) -> None:
        self._folder, self._report = job.folder, report
        self._stage, self._due = -1, 0.0
        self.steps_asked, self.was_stopped, self.may_skip = 0, False, True
        self.found_finished = False

    def on_record(self, record: RunRecord) -> None:
        self.steps_asked = record.steps
        outcome = self._folder and Outcome.read(self._folder)
        if self._folder and outcome and outcome.status == "finished" and self.may_skip:
            saved = RunRecord.read(self._folder)
            if (saved.steps, saved.stop_at) == (record.steps, record.stop_at):
                self.found_finished = True
                raise _AlreadyFinished(outcome)

    def __call__(self, ctx: Context) -> None:
        share = ctx.steps / self.steps_asked
        if not ctx.finished and (int(share * STAGES) > self._stage or time.monotonic() > self._due):
            self._stage, self._due = int(share * STAGES), time.monotonic() + _REPORT_SECONDS
            best = ctx.best_evaluation
            if self._report(Progress(share, best.mean if best else None)):
                self.was_stopped = ctx.interrupted = ctx.finished = True


def _stored(job: Job, outcome: Outcome, given: dict[str, Any]) -> RunResult:
    assert job.folder is not None
    learner = None if isinstance(given["learner"], str) else given["learner"]
    policy = functools.partial(load_policy, job.folder, net=given.get("net"), learner=learner)
    history, _ = read_metrics(job.folder / METRICS)
    figures = outcome.score, outcome.steps, outcome.seconds
    return RunResult(job.seed, job.folder, "finished", *figures, None, history, policy)


def _failure(job: Job, error: BaseException, steps_asked: int) -> Reply:
    run, refusal = getattr(error, "run", None), None
    steps, seconds = (run.steps, run.seconds) if run else (0, 0.0)
    if run is None and isinstance(error, _OF_ARGUMENTS):
        refusal = next(kind for kind in _OF_ARGUMENTS if isinstance(error, kind))(str(error))
    elif job.folder and not (job.folder / RECORD).exists():
        with contextlib.suppress(OSError):
            Outcome("failed", error=describe(error)).write(job.folder)
    cause = error.__cause__ if isinstance(error, rlcore.Error) else error
    notes = ("".join(traceback.format_exception(cause)).rstrip(),) if cause and not refusal else ()
    result = RunResult(job.seed, job.folder, "failed", None, steps, seconds, describe(error))
    return Reply(result, steps_asked, notes, refusal)


@contextlib.contextmanager
def _warnings_kept() -> Iterator[list[logging.LogRecord]]:
    """Otherwise every seed would say the same, across the display."""
    logger, handler = logging.getLogger("rlcore"), logging.handlers.BufferingHandler(sys.maxsize)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)

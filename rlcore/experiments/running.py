"""Keeps a backend's slots full of jobs, for as long as an experiment lasts."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from rlcore.base import checks, resources, signals
from rlcore.checkpoints.folder import locked
from rlcore.errors import Error, require_extra
from rlcore.experiments import jobs
from rlcore.experiments.jobs import Job, OnProgress, Progress, Reply
from rlcore.experiments.processes import Processes
from rlcore.experiments.progress import ProgressDisplay
from rlcore.training.outcome import Outcome

_log = logging.getLogger("rlcore")

_T = TypeVar("_T")
_POLL_SECONDS = 0.25


class Runner:
    def __init__(self, backend: jobs.Backend, display: ProgressDisplay) -> None:
        self.slots, self.say = backend.slots, display.say
        self._backend, self._display, self._noted = backend, display, set[str]()

    def run(
        self,
        waiting: Iterable[Job],
        what: str,
        total: int,
        done: int = 0,
        on_progress: OnProgress = lambda job, progress: False,
    ) -> Iterator[tuple[Job, Reply]]:
        """Each job as it ends. The next is taken from `waiting` only once there is room for it."""
        queue, going = iter(waiting), dict[str, Progress]()

        def note(job: Job, progress: Progress) -> bool:
            going[job.name] = progress
            return on_progress(job, progress)

        while True:
            while len(going) < self.slots and (job := next(queue, None)):
                self._backend.submit(job)
                going[job.name] = Progress(0.0, None)
            if not going:
                return
            for job, reply in self._backend.poll(_POLL_SECONDS, note):
                del going[job.name]
                done += 1
                self._review(job, reply)
                yield job, reply
            self._display.show(what, done, total, going)

    def _review(self, job: Job, reply: Reply) -> None:
        if reply.refusal is not None:
            return
        for line in reply.notes:
            if line not in self._noted:
                self._noted.add(line)
                _log.warning("%s: %s", job.name, line)
        if error := reply.result.error:
            _log.error("%s failed: %s", job.name, error)
            # A process that died has not said so itself.
            with contextlib.suppress(OSError, Error):
                if job.folder and Outcome.read(job.folder) is None:
                    Outcome("failed", error=error).write(job.folder)


def experiment(folder: Path | None, body: Callable[[contextlib.ExitStack], _T]) -> _T:
    """Call `body` with the folder locked. A signal takes its course once the stack is closed."""
    with signals.deferred(), contextlib.ExitStack() as stack:
        if folder is not None:
            stack.enter_context(locked(folder))
        return body(stack)
    raise Error("a signal stopped the experiment")


def open_runner(
    stack: contextlib.ExitStack,
    arguments: dict[str, Any],
    runs: int,
    at_once: int | None,
    ray: str | None,
    quiet: bool,
) -> Runner:
    """A runner for an experiment that has at most `runs` to do at a time."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise ValueError("seeds and trials cannot run under torchrun, whose ranks are one run")
    at_once = None if at_once is None else min(checks.integer("jobs", at_once), runs)
    cores = checks.integer("threads", arguments.get("threads", 1))
    backend: jobs.Backend
    if ray is None:
        cores += checks.count("actors", arguments.get("actors", 0))
        slots = at_once or min(max(resources.own_cores() // cores, 1), runs)
        backend = Processes(slots, jobs.pickled(arguments))
    else:
        if arguments.get("actors"):
            raise ValueError("ray is given with actors, but it can spread either runs or actors")
        require_extra("ray", "ray")
        from rlcore.experiments.ray_tasks import RayTasks

        backend = RayTasks(at_once, jobs.pickled(arguments), cores, ray)
    stack.callback(backend.close)
    return Runner(backend, stack.enter_context(contextlib.closing(ProgressDisplay(quiet))))

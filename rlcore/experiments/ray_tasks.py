"""Runs an experiment's jobs as tasks on a Ray cluster."""

import contextlib
import os
from pathlib import Path
from typing import Any

import ray
from ray import exceptions

from rlcore.base import resources
from rlcore.distributed.joining import joined
from rlcore.envs import interpreter
from rlcore.envs.closing import CLOSE_SECONDS
from rlcore.experiments.jobs import Job, OnProgress, Progress, Reply, lost

# A task that is lost with its node goes on elsewhere, from its checkpoint if it has one.
_RETRIES = 2


class RayTasks:
    def __init__(
        self, slots: int | None, arguments: dict[str, bytes], cores: int, address: str
    ) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(joined(address))
            self.slots = slots or max(int(ray.cluster_resources().get("CPU", 0)) // cores, 1)
            remote: Any = ray.remote
            self._mailbox = remote(num_cpus=0)(_Mailbox).options(**_beside_the_driver()).remote()
            stack.callback(ray.kill, self._mailbox)
            self._task = remote(num_cpus=cores, max_retries=_RETRIES)(_run)
            self._shared = ray.put((arguments, tuple(interpreter.pickle_registry()), cores))
            self._closing = stack.pop_all()
        self._jobs: dict[Any, Job] = {}

    def submit(self, job: Job) -> None:
        self._jobs[self._task.remote(self._shared, job, self._mailbox)] = job

    def poll(self, timeout: float, on_progress: OnProgress) -> list[tuple[Job, Reply]]:
        done, by_name = ray.wait(list(self._jobs), timeout=timeout)[0], self._by_name()
        for name, progress in ray.get(self._mailbox.collect.remote()):
            if name in by_name and on_progress(by_name[name], progress):
                self._mailbox.stop.remote([name])
        ended = []
        for task in done:
            job = self._jobs.pop(task)
            try:
                ended.append((job, ray.get(task)))
            except exceptions.RayError as error:
                ended.append((job, lost(job, f"Ray could not run it: {error}")))
        return ended

    def close(self) -> None:
        with self._closing:
            try:
                if self._jobs:
                    self._mailbox.stop.remote(list(self._by_name()))
                    ray.wait(list(self._jobs), num_returns=len(self._jobs), timeout=CLOSE_SECONDS)
            finally:
                for task in self._jobs:
                    ray.cancel(task, force=True)

    def _by_name(self) -> dict[str, Job]:
        return {job.name: job for job in self._jobs.values()}


def _beside_the_driver() -> dict[str, Any]:
    """So that the loss of a worker node costs only its own tasks."""
    node = ray.get_runtime_context().get_node_id()
    strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=True)
    return {"scheduling_strategy": strategy}


class _Mailbox:
    """Lets tasks report without waiting for the driver. One is stopped at its next report."""

    def __init__(self) -> None:
        self._reports: list[tuple[str, Progress]] = []
        self._stopped: set[str] = set()

    def post(self, name: str, progress: Progress) -> bool:
        self._reports.append((name, progress))
        return name in self._stopped

    def collect(self) -> list[tuple[str, Progress]]:
        reports, self._reports = self._reports, []
        return reports

    def stop(self, names: list[str]) -> None:
        self._stopped.update(names)


def _run(shared: tuple[dict[str, bytes], tuple[bytes, ...], int], job: Job, mailbox: Any) -> Reply:
    from rlcore.experiments.job_runner import JobRunner

    arguments, registry, cores = shared
    if job.folder and not _is_shared(job.folder):
        reason = f"run_dir must be on a file system that all nodes share, as {job.folder} is not"
        return Reply(lost(job, reason).result, refusal=ValueError(reason))
    os.environ["LOCAL_WORLD_SIZE"] = str(max(resources.usable_cores() // cores, 1))
    try:
        run = JobRunner(arguments, registry)
        return run(job, lambda progress: ray.get(mailbox.post.remote(job.name, progress)))
    finally:
        del os.environ["LOCAL_WORLD_SIZE"]


def _is_shared(folder: Path) -> bool:
    """The driver has locked the experiment's folder, which holds this one."""
    return any((each / ".lock").exists() for each in folder.parents)

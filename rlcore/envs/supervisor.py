"""A pool's worker processes: starting, commanding, replacing and ending them."""

import logging
import os
from collections.abc import Mapping, Sequence
from multiprocessing.connection import wait
from typing import Any

import cloudpickle

from rlcore import _core
from rlcore.base import seeding
from rlcore.data.spec import Space, Spec
from rlcore.envs import access, closing, interpreter
from rlcore.envs.factory import EnvFactory
from rlcore.envs.worker_process import WorkerProcess
from rlcore.errors import EnvError, Error

_log = logging.getLogger("rlcore")

_POLL_SECONDS = 0.05


class Supervisor:
    def __init__(
        self,
        factories: Sequence[EnvFactory],
        count: int,
        seed: int | None,
        step_timeout: float | None,
        restarts: int,
    ) -> None:
        self.signals = _core.WorkerSignals(len(factories), count)
        self.workers: list[WorkerProcess] = []
        self.restarts = 0
        self.attributes: dict[tuple[int, str], Any] = {}
        """What has been set on each env, to be set again on its replacement."""
        self._count, self._seed = count, seed
        self._step_timeout, self._restarts_left = step_timeout, [restarts] * count
        self._factories, self._registry = (
            _pickle_factories(factories),
            interpreter.pickle_registry(),
        )
        self._replaced: list[int] = []
        self._owner = os.getpid()

    def start(self) -> list[Any]:
        """Start every worker, and return each env's description."""
        for index in range(self._count):
            self.workers.append(self._spawn(index))
        return [env for envs in self._build(self.workers) for env in envs]

    def join(self, spec: Spec, info: Mapping[str, Space], rows_descriptor: int) -> None:
        self._joining, self._rows_descriptor = (spec, info), rows_descriptor
        self._join(self.workers)

    def command(self, name: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        """Run a command on these idle workers at once, and return their replies."""
        timeout = self._step_timeout if name in ("reset", "probe_mask") else None
        unsent = dict(arguments)
        while True:
            self._replace_lost(timeout)
            for index in arguments:
                # One may still be busy with a command that Ctrl-C stopped the caller waiting for.
                if index in unsent and not self.workers[index].awaiting_reply:
                    self.workers[index].send(name, *unsent.pop(index))
            chosen = [self.workers[index] for index in arguments]
            try:
                self._await(chosen, timeout, heed_errors=False)
            except EnvError:
                unsent |= {w.index: arguments[w.index] for w in chosen if w.loss()}
                continue
            if not unsent:
                return [worker.reply() for worker in chosen]

    def supervise(self, failed: int | None, moot: bool) -> list[int]:
        """Raise for a worker that failed, died or hung, or replace it. Returns those replaced."""
        if failed is not None:
            failure = self.workers[failed].take_failure()
            if not moot:
                self._replace(failed, failure)
        self._replace_lost(self._step_timeout)
        return self.take_replaced()

    def take_replaced(self) -> list[int]:
        replaced, self._replaced = self._replaced, []
        return replaced

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        workers, self.workers = self.workers, []
        try:
            closing.close_workers(workers)
        finally:
            for worker in workers:
                worker.kill()

    def _spawn(self, index: int) -> WorkerProcess:
        return WorkerProcess(self.signals, len(self._factories), self._count, index)

    def _build(self, workers: list[WorkerProcess]) -> list[Any]:
        for worker in workers:
            seed = seeding.derive(self._seed, f"worker {worker.index} after {self.restarts}")
            worker.send("build", {i: self._factories[i] for i in worker.ids}, self._registry, seed)
        self._await(workers, None)
        return [worker.reply() for worker in workers]

    def _join(self, workers: list[WorkerProcess]) -> None:
        for worker in workers:
            worker.send("join", *self._joining, descriptor=self._rows_descriptor)
        self._await(workers, None)

    def _await(
        self, workers: list[WorkerProcess], timeout: float | None, heed_errors: bool = True
    ) -> None:
        """Wait for every reply, but raise as soon as a worker is lost or, if heeded, has failed."""
        while True:
            for worker in workers:
                if loss := worker.loss(timeout):
                    raise loss
                if heed_errors and not worker.awaiting_reply:
                    worker.reply()
            if not (busy := [worker.connection for worker in workers if worker.awaiting_reply]):
                return
            wait(busy, _POLL_SECONDS)

    def _replace_lost(self, timeout: float | None) -> None:
        if os.getpid() != self._owner:
            raise Error("a pool with workers can be used only by the process that made it")
        if not self.workers:
            raise Error("the pool is closed")
        for worker in self.workers:
            if loss := worker.loss(timeout):
                self._replace(worker.index, loss)

    def _replace(self, index: int, error: EnvError) -> None:
        while self._restarts_left[index] > 0:
            self._restarts_left[index] -= 1
            self.restarts += 1
            _log.warning(
                "restarting a worker (%d restarts left): %s", self._restarts_left[index], str(error)
            )
            self.workers[index].kill()
            worker = self.workers[index] = self._spawn(index)
            try:
                self._revive(worker)
            except EnvError as again:
                error = worker.give_up(again)
                continue
            except BaseException:
                worker.give_up(error)
                raise
            self._replaced.append(index)
            return
        raise error

    def _revive(self, worker: WorkerProcess) -> None:
        self._build([worker])
        self._join([worker])
        for (env, name), value in self.attributes.items():
            if env in worker.ids:
                worker.send("apply", [env], access.add_attr, (name, value))
                self._await([worker], None)
        # New seeds, or the envs would play their first episodes again.
        seeds = seeding.env_seeds(
            seeding.derive(self._seed, f"restart {self.restarts}"), len(worker.ids)
        )
        worker.send("reset", dict(zip(worker.ids, seeds, strict=True)), None)
        self._await([worker], self._step_timeout)


def _pickle_factories(factories: Sequence[EnvFactory]) -> list[bytes]:
    distinct = {id(factory): factory for factory in factories}
    try:
        pickled = {key: cloudpickle.dumps(factory) for key, factory in distinct.items()}
    except Exception as error:
        raise TypeError(
            f"env, env_kwargs or wrappers cannot be sent to a worker ({error}); build that part "
            "inside the factory, or pass workers=0"
        ) from error
    return [pickled[id(factory)] for factory in factories]

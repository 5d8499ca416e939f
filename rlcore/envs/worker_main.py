"""The program that a worker process runs."""

import copy
import os
import pickle
import signal
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

import cloudpickle

from rlcore import _core
from rlcore.envs import access, interpreter
from rlcore.envs.recipe import spaces_of
from rlcore.envs.step import step_format
from rlcore.errors import EnvError
from rlcore.spec import Space, Spec


class Worker:
    """Its public methods are the commands that the pool can send."""

    def __init__(self, signals: _core.Switchboard, index: int) -> None:
        self.loop: _core.WorkerLoop | None = None
        self._signals, self._index = signals, index
        self._envs: dict[int, access.Env] = {}

    def build(self, recipes: dict[int, bytes], registry: list[bytes], seed: int) -> list[Any]:
        """Make the envs, and describe each."""
        interpreter.register(registry)
        described = []
        for index in self._entering(recipes):
            with access.blaming(index, "loading it in a worker"):
                recipe = pickle.loads(recipes[index])
            if not self._envs:
                interpreter.seed_globals(seed)
            env = self._envs[index] = recipe.build(index)
            described.append((spaces_of(env, index), access.reports_episodes(env)))
        # Again, since a constructor may have been the first to import torch.
        interpreter.seed_globals(seed + 1)
        return described

    def join(self, spec: Spec, info: dict[str, Space], rows_descriptor: int) -> None:
        """Start writing into the pool's shared rows."""
        envs = list(self._envs.values())
        self.loop = _core.WorkerLoop(
            self._signals, self._index, envs, step_format(spec, info), rows_descriptor
        )
        os.close(rows_descriptor)

    def reset(self, seeds: dict[int, int | None], options: dict[str, Any] | None) -> None:
        assert self.loop is not None
        for index in self._entering(seeds):
            self.loop.reset(index, {"seed": seeds[index], "options": copy.deepcopy(options)})

    def apply(
        self, ids: list[int], function: Callable[..., Any], args: tuple[Any, ...]
    ) -> dict[int, Any]:
        return {i: access.apply(self._envs[i], i, function, args) for i in self._entering(ids)}

    def close(self) -> None:
        for env in self._envs.values():
            try:
                env.close()
            except Exception:
                traceback.print_exc()

    def describe(self, error: BaseException) -> Exception:
        """The error in a form that the pool can load whatever was raised, traceback included."""
        if isinstance(error, access.UnknownAttributeError):
            return error
        index = max(self._signals.activity(self._index)[0], self._signals.first_env(self._index))
        self._signals.enter(self._index, -1)
        known = isinstance(error, EnvError)
        summary = str(error) if known else f"env {index}: raised {error!r}"
        cause = error.__cause__ if known else error
        if cause is not None:
            summary += "\n\nIn its worker:\n" + "".join(traceback.format_exception(cause))
        return EnvError(summary.rstrip(), index)

    def _entering(self, ids: Iterable[int]) -> Iterator[int]:
        """Each id, while the pool can see that this is the env to blame for a crash or a hang."""
        for index in ids:
            self._signals.enter(self._index, index)
            yield index
        self._signals.enter(self._index, -1)


def main(
    parent: int, socket: int, signals_descriptor: int, envs: int, workers: int, index: int
) -> None:
    connection = interpreter.serve_parent(parent, socket)
    signals = _core.Switchboard(envs, workers, signals_descriptor)
    os.close(signals_descriptor)
    worker = Worker(signals, index)
    try:
        _serve(worker, connection, signals, index)
    except (EOFError, ConnectionError):
        # The parent has gone. Exiting in the usual way could outlast the thread that watches it.
        os.killpg(0, signal.SIGKILL)
    worker.close()


def _serve(worker: Worker, connection: Connection, signals: _core.Switchboard, index: int) -> None:
    while True:
        if worker.loop is not None:
            try:
                worker.loop.serve()
            except BaseException as error:
                report = pickle.dumps(("failure", worker.describe(error)))
                signals.report_failure(index)
                connection.send_bytes(report)
                while signals.failed(index):
                    time.sleep(0.01)
                continue
        message = connection.recv_bytes()
        try:
            command, args = pickle.loads(message)
            if command == "close":
                connection.send_bytes(pickle.dumps(("reply", None)))
                return
            if command == "join":
                args = (*args, recv_handle(connection))
            reply = cloudpickle.dumps(("reply", getattr(worker, command)(*args)))
        except BaseException as error:
            reply = pickle.dumps(("error", worker.describe(error)))
        connection.send_bytes(reply)

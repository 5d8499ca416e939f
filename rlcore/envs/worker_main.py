"""The program that a worker process runs."""

import contextlib
import copy
import os
import pickle
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

import cloudpickle

from rlcore import _core
from rlcore.data.spec import Space, Spec
from rlcore.data.step import step_format
from rlcore.envs import access, action_masks, interpreter
from rlcore.envs.closing import EnvCloser, _CallInterrupted
from rlcore.envs.factory import spaces_of
from rlcore.envs.space_seeding import seed_spaces
from rlcore.errors import EnvError


class Worker:
    """A worker's envs. The public methods are the commands that the pool can send."""

    def __init__(self, signals: _core.WorkerSignals, index: int) -> None:
        self.loop: _core.WorkerLoop | None = None
        self._signals, self._index = signals, index
        self.envs: dict[int, access.Env] = {}

    def build(self, factories: dict[int, bytes], registry: list[bytes], seed: int) -> list[Any]:
        """Make the envs, and describe each."""
        interpreter.register(registry)
        described = []
        for index in self._entering(factories):
            with access.blaming(index, "loading it in a worker"):
                factory = pickle.loads(factories[index])
            if not self.envs:
                interpreter.seed_globals(seed)
            env = self.envs[index] = factory.build(index)
            described.append((spaces_of(env, index), access.reports_episodes(env)))
        # Again, since a constructor may have been the first to import torch.
        interpreter.seed_globals(seed + 1)
        return described

    def join(self, spec: Spec, info: dict[str, Space], rows_descriptor: int) -> None:
        """Start writing into the pool's shared rows."""
        envs = [action_masks.with_masks(env, info) for env in self.envs.values()]
        self.loop = _core.WorkerLoop(
            self._signals, self._index, envs, step_format(spec, info), rows_descriptor
        )
        os.close(rows_descriptor)

    def reset(self, seeds: dict[int, int | None], options: dict[str, Any] | None) -> None:
        assert self.loop is not None
        for index in self._entering(seeds):
            seed_spaces(self.envs[index], seeds[index])
            self.loop.reset(index, {"seed": seeds[index], "options": copy.deepcopy(options)})

    def apply(
        self, ids: list[int], function: Callable[..., Any], args: tuple[Any, ...]
    ) -> dict[int, Any]:
        return {i: access.apply(self.envs[i], i, function, args) for i in self._entering(ids)}

    def probe_mask(self, index: int, seed: int | None) -> action_masks.Shape:
        return self.apply([index], action_masks.probe, (seed,))[index]  # type: ignore[no-any-return]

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
    parent: int,
    socket: int,
    closing_socket: int,
    signals_descriptor: int,
    envs: int,
    workers: int,
    index: int,
) -> None:
    connection = interpreter.serve_parent(parent, socket)
    signals = _core.WorkerSignals(envs, workers, signals_descriptor)
    os.close(signals_descriptor)
    worker = Worker(signals, index)
    os.set_inheritable(closing_socket, False)
    closer = EnvCloser(worker.envs, Connection(closing_socket), signals, index)
    try:
        with contextlib.suppress(_CallInterrupted):
            _serve(worker, connection, signals, index)
        closer.close()
    except (EOFError, ConnectionError):
        # The parent has gone. Exiting in the usual way could outlast the thread that watches it.
        os.killpg(0, signal.SIGKILL)


def _serve(
    worker: Worker, connection: Connection, signals: _core.WorkerSignals, index: int
) -> None:
    while True:
        if worker.loop is not None:
            try:
                worker.loop.serve()
            except _CallInterrupted:
                raise
            except BaseException as error:
                report = pickle.dumps(("failure", worker.describe(error)))
                signals.report_failure(index)
                connection.send_bytes(report)
                while signals.failed(index):
                    # The only command that comes before a failure is taken is to close.
                    if connection.poll(0.01) and signals.failed(index):
                        return
                continue
        message = connection.recv_bytes()
        try:
            command, args = pickle.loads(message)
            if command == "close":
                return
            if command == "join":
                args = (*args, recv_handle(connection))
            reply = cloudpickle.dumps(("reply", getattr(worker, command)(*args)))
        except _CallInterrupted:
            raise
        except BaseException as error:
            reply = pickle.dumps(("error", worker.describe(error)))
        connection.send_bytes(reply)

"""One worker process, as the pool sees it."""

import contextlib
import copy
import logging
import pickle
import signal
import subprocess
import time
from collections.abc import Iterator
from multiprocessing.connection import Pipe
from multiprocessing.reduction import send_handle
from typing import Any

import cloudpickle

from rlcore import _core
from rlcore.envs import interpreter
from rlcore.errors import EnvError

_log = logging.getLogger("rlcore")

_LONG_WAIT_SECONDS = 10.0

INTERRUPT = signal.SIGRTMIN
"""Makes a worker leave an env's call in order to close. Terminals and schedulers never send it."""


class WorkerProcess:
    def __init__(self, signals: _core.WorkerSignals, envs: int, workers: int, index: int) -> None:
        self.index = index
        self.ids = range(signals.first_env(index), signals.first_env(index + 1))
        self.awaiting_reply = False
        self.longest_step = 0.0
        """The seconds of the longest step that was seen to finish."""
        self._signals, self._step_seconds = signals, 0.0
        self._reply: tuple[str, Any] = ("reply", None)
        self._closing_events: list[tuple[str, int]] = []
        self._failure: EnvError | None = None
        self._loss: EnvError | None = None
        self._activity, self._active_since, self._next_notice = (-1, 0), 0.0, 0.0
        signals.clear(index)
        self.connection, theirs = Pipe()
        # Apart from the commands, since a worker may have to close in the middle of one.
        self.closing_channel, their_channel = Pipe()
        with theirs, their_channel:
            descriptors = theirs.fileno(), their_channel.fileno(), signals.descriptor
            self._process = interpreter.start(
                "rlcore.envs.worker_main", descriptors, envs, workers, index
            )

    def send(self, command: str, *args: Any, descriptor: int | None = None) -> None:
        """Start a command. The worker must have answered the last one."""
        message = cloudpickle.dumps((command, args))
        with self._whole_messages():
            self.awaiting_reply = True
            if command not in ("build", "join"):
                self._signals.summon(self.index)
            self.connection.send_bytes(message)
            if descriptor is not None:
                send_handle(self.connection, descriptor, self._process.pid)

    def reply(self) -> Any:
        """What the last command returned or raised."""
        kind, value = self._reply
        if kind == "error":
            raise value
        return value

    def take_failure(self) -> EnvError:
        """The error of a step, once the worker has signalled one. It may then go on."""
        while self._failure is None and self.loss() is None:
            self.connection.poll(0.01)
        failure, self._failure = self._failure or self.loss(), None
        assert failure is not None
        self._signals.clear(self.index)
        return failure

    def loss(self, step_timeout: float | None = None) -> EnvError | None:
        """Read what the worker has sent. If it has died or overrun the timeout, say how."""
        if self._loss is None:
            self._read_messages()
        if self._loss is None and (status := self._process.poll()) is not None:
            self._lose(f"its worker {interpreter.describe_exit(status)}")
        if self._loss is None:
            self._watch_activity(step_timeout)
        # A new one each time, since one that has been raised keeps the caller's frames alive.
        return copy.copy(self._loss)

    def give_up(self, error: EnvError) -> EnvError:
        """Kill a worker that cannot serve, and have it count as lost through `error`."""
        self._loss = copy.copy(error)
        self.kill()
        return error

    def current_call(self) -> tuple[int, float]:
        """The env that `loss` last saw the worker in, or -1, and the seconds spent in that call."""
        return self._activity[0], time.monotonic() - self._active_since

    def cancel_steps(self) -> None:
        self._signals.cancel(self.index)

    def take_closing_events(self) -> list[tuple[str, int]]:
        """What the worker has said of closing its envs since the last call, alive or not."""
        self._read_closing_events()
        events, self._closing_events = self._closing_events, []
        return events

    def interrupt(self) -> None:
        self._process.send_signal(INTERRUPT)

    def wait_for_exit(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(seconds, 0))

    def kill(self) -> None:
        """End the worker and whatever it started. Safe to repeat."""
        if self.connection.closed:
            return
        interpreter.kill(self._process)
        self.connection.close()
        self._read_closing_events()
        self.closing_channel.close()
        self.wait_for_exit(5)

    def _read_messages(self) -> None:
        # Looking is outside the guard: Ctrl-C during that cuts no message, and must lose no worker.
        while not self.connection.closed and self.connection.poll():
            with self._whole_messages():
                self._take(self.connection.recv_bytes())

    def _read_closing_events(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while self.closing_channel.poll():
                self._closing_events.append(self.closing_channel.recv())

    def _take(self, message: bytes) -> None:
        try:
            kind, value = pickle.loads(message)
        except Exception as error:
            kind, value = "error", error
        if kind == "failure":
            self._failure = value
        else:
            self._reply, self.awaiting_reply = (kind, value), False

    def _watch_activity(self, step_timeout: float | None) -> None:
        activity, now = self._signals.activity(self.index), time.monotonic()
        if activity != self._activity:
            self.longest_step = max(self.longest_step, self._step_seconds)
            self._activity, self._active_since, self._next_notice = (
                activity,
                now,
                _LONG_WAIT_SECONDS,
            )
        env, seconds = activity[0], now - self._active_since
        self._step_seconds = 0.0 if env < 0 or self.awaiting_reply else seconds
        if env < 0:
            return
        if step_timeout is not None and seconds > step_timeout:
            self._lose(
                f"no answer within step_timeout={step_timeout:g} s, so its worker was killed"
            )
        elif seconds > self._next_notice:
            self._next_notice *= 4
            _log.warning("still waiting for env %d after %.0f s", env, seconds)

    def _lose(self, how: str) -> None:
        env = max(self._signals.activity(self.index)[0], self.ids[0])
        self.give_up(self._loss or EnvError(f"env {env}: {how}", env))

    @contextlib.contextmanager
    def _whole_messages(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            self.wait_for_exit(0.5)
            self._lose(f"its worker {interpreter.describe_exit(self._process.returncode)}")
        except BaseException:
            # Nothing after half a message could be understood.
            self._lose("its worker was stopped, because a message to or from it was interrupted")
            raise

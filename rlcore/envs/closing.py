"""Closing envs: each gets the time that it needs, and one that hangs holds up no other."""

import contextlib
import logging
import signal
import threading
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from rlcore import _core
from rlcore.envs.access import Env
from rlcore.envs.worker_process import INTERRUPT, WorkerProcess

_log = logging.getLogger("rlcore")

CLOSE_SECONDS = 30.0
"""How long one env's `close` may take before it counts as hung."""
# How long a call in progress has before it is interrupted, and a worker that is stuck to react.
_CALL_SECONDS, _REACTION_SECONDS = 1.0, 0.2
# How long a worker that is in no env has to start closing, and to exit once it has finished.
_IDLE_SECONDS = 5.0
_POLL_SECONDS = 0.02


def close_here(envs: Sequence[Any]) -> None:
    """Close envs of this process. One that hangs cannot be ended, so it is only named."""
    finished, current = threading.Event(), (0, time.monotonic())

    def watch() -> None:
        named = None
        while not finished.wait(CLOSE_SECONDS / 10):
            index, start = current
            if index != named and time.monotonic() - start > CLOSE_SECONDS:
                _log.warning("env %d has not closed after %g s", index, CLOSE_SECONDS)
                named = index

    # An interpreter that is exiting may refuse to start a thread.
    with contextlib.suppress(RuntimeError):
        threading.Thread(target=watch, daemon=True).start()
    errors = []
    try:
        for index in range(len(envs)):
            current = index, time.monotonic()
            try:
                envs[index].close()
            except Exception as error:
                errors.append(error)
    finally:
        finished.set()
    if errors:
        raise errors[0]


def close_workers(workers: Sequence[WorkerProcess]) -> None:
    """Have live workers close their envs. Those still running afterwards are for killing."""
    live = [worker for worker in workers if worker.loss() is None]
    longest_step = max((worker.longest_step for worker in live), default=0.0)
    everyone = [_Shutdown(worker, longest_step) for worker in live]
    while True:
        for each in everyone:
            each.advance()
        healthy_seconds = max((each.healthy_seconds for each in everyone), default=0.0)
        now = time.monotonic()
        if all(now >= each.deadline(healthy_seconds) for each in everyone):
            break
        wait([each.worker.closing_channel for each in everyone if each.is_active], _POLL_SECONDS)
    for each in everyone:
        each.finish(now)


class _Shutdown:
    """One worker's closing, as the pool sees it."""

    def __init__(self, worker: WorkerProcess, longest_step: float) -> None:
        self.worker, self._longest_step = worker, longest_step
        self.is_active = True
        self.healthy_seconds = 0.0
        """The time spent so far in the `close` of envs that do not count as hung."""
        self._unclosed = set(worker.ids)
        self._closing_since: dict[int, float] = {}
        self._hung: set[int] = set()
        self._asked = self._begun = self._helped = False
        self._start = self._looked = self._last_change = time.monotonic()
        self._interrupted_at: float | None = None
        worker.cancel_steps()

    def advance(self) -> None:
        """Read the worker's progress, and take the next measure that is due."""
        now = time.monotonic()
        if self._closing_since.keys() - self._hung:
            self.healthy_seconds += now - self._looked
        self._looked = now
        if self.is_active:
            # Asked first, so that all that a worker said before it exited is read.
            self.is_active = self.worker.loss() is None
            self._read(now)
        if not self.is_active:
            return
        if not self._asked and not self.worker.awaiting_reply:
            self._asked = True
            self.worker.send("close")
        if not self._begun:
            self._end_call(now)
        for index, since in self._closing_since.items():
            if index not in self._hung and now - since > CLOSE_SECONDS:
                _log.warning("env %d has not closed after %g s", index, CLOSE_SECONDS)
                self._hung.add(index)
                self._ask_for_help(now)

    def deadline(self, healthy_seconds: float) -> float:
        """When to give the worker up. A hung env's `close` gets as long as healthy ones took."""
        if not self.is_active:
            return 0.0
        if self._closing_since.keys() - self._hung:
            return float("inf")
        if self._interrupted_at is not None:
            latest = max(self._last_change, self._interrupted_at + healthy_seconds)
            return latest + _REACTION_SECONDS * (1 if self._helped else 2)
        if self._hung:
            return self._last_change + _CALL_SECONDS
        return self._last_change + (_IDLE_SECONDS if self._asked else 2 * _CALL_SECONDS)

    def finish(self, now: float) -> None:
        """Name the envs that were left open, or else let the worker exit in its own time."""
        if self._unclosed:
            names = ", ".join(f"env {index}" for index in sorted(self._unclosed))
            loss = self.worker.loss()
            _log.warning("could not close %s: %s", names, loss or "its worker is being killed")
        else:
            seconds = _REACTION_SECONDS if self._hung else _IDLE_SECONDS
            self.worker.wait_for_exit(now + seconds - time.monotonic())

    def _read(self, now: float) -> None:
        for event, index in self.worker.take_closing_events():
            self._begun, self._last_change = True, now
            if event == "closing":
                self._closing_since[index] = now
            elif event == "closed":
                del self._closing_since[index]
                self._unclosed.remove(index)
            else:
                self.is_active, self._unclosed = False, set()

    def _end_call(self, now: float) -> None:
        index, seconds = self.worker.current_call()
        if self._interrupted_at is not None:
            if now - self._interrupted_at > _REACTION_SECONDS and index >= 0:
                self._ask_for_help(now)
        elif now - self._start > _CALL_SECONDS and index >= 0:
            self._interrupted_at = now
            self.worker.interrupt()
            if seconds > 2 * self._longest_step:
                self._hung.add(index)
                _log.warning("env %d gave no answer, and was interrupted in order to close", index)

    def _ask_for_help(self, now: float) -> None:
        if not self._helped:
            self._helped, self._last_change = True, now
            with contextlib.suppress(OSError):
                self.worker.closing_channel.send(None)


class _CallInterrupted(BaseException):
    """Raised inside an env's call that keeps its worker from closing."""


class EnvCloser:
    """Closes a worker's envs from inside it, and reports on each over `channel`.

    If the main thread is stuck beyond the reach of a signal, a second one closes the other envs.
    """

    def __init__(
        self, envs: dict[int, Env], channel: Connection, signals: _core.WorkerSignals, worker: int
    ) -> None:
        self._envs, self._channel, self._signals, self._worker = envs, channel, signals, worker
        self._interruptible, self._interrupted = True, -1
        self._helping = threading.Lock()
        signal.signal(INTERRUPT, self._interrupt)
        threading.Thread(target=self._help, daemon=True).start()

    def close(self) -> None:
        self._interruptible = False
        # The interrupted env goes last, since its `close` may hang as its step did.
        for index in sorted(self._envs, key=lambda index: index == self._interrupted):
            self._signals.enter(self._worker, index)
            self._close(index)
        self._signals.enter(self._worker, -1)
        with self._helping:
            self._channel.send(("finished", -1))

    def _interrupt(self, *_: object) -> None:
        index = self._signals.activity(self._worker)[0]
        if self._interruptible and index >= 0:
            self._interrupted = index
            raise _CallInterrupted

    def _help(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            self._channel.recv()
            with self._helping:
                for index in list(self._envs):
                    if index != self._signals.activity(self._worker)[0]:
                        self._close(index)

    def _close(self, index: int) -> None:
        if (env := self._envs.pop(index, None)) is None:
            return
        self._channel.send(("closing", index))
        try:
            env.close()
        except BaseException:
            traceback.print_exc()
        self._channel.send(("closed", index))

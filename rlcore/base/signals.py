"""Holds Ctrl-C, SIGTERM and SIGHUP back until a run has saved and closed."""

import contextlib
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

_log = logging.getLogger("rlcore")

# How long collection may go on after a signal, so that the iteration can end in the usual way.
GRACE_SECONDS = 0.6
_LOOK_SECONDS, _UNWINDING_SECONDS = 0.1, 0.8
# A launcher passes on to its ranks a signal that they may have had already.
_ECHO_SECONDS = 0.5


class Interrupted(BaseException):
    """Unwinds from where a signal could not wait. An env's `except Exception` lets it through."""


class Signals:
    """What has been caught, and how long the code that is running may keep it waiting."""

    def __init__(self, ranks: int = 1) -> None:
        self._ranks = ranks
        self.caught: int | None = None
        self.forced = False
        """A second Ctrl-C has asked for no more to be done."""
        self.ctx: Any = None
        """The context of the run to finish. Without one a signal does not wait."""
        self.save: Callable[[], None] | None = None
        """Saves the run from wherever it is, for when it will not unwind."""
        self._patience: float | None = None
        self._abandoned_at: float | None = None
        self._caught_at = 0.0
        self._usual: dict[int, Any] = {}
        self._usual_timer: tuple[float, float] | None = None

    @contextlib.contextmanager
    def abandonable(self, patience: float = GRACE_SECONDS) -> Iterator[None]:
        """A block that is ended with Interrupted once a signal has waited that many seconds."""
        self._patience, self._abandoned_at = patience, None
        try:
            self._abandon_if_due()
            yield
        finally:
            self._patience = None

    def install(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                self._usual[number] = handler
                signal.signal(number, self._catch)

    def restore(self) -> None:
        if self._usual_timer is not None:
            signal.setitimer(signal.ITIMER_REAL, *self._usual_timer)
        for number, handler in self._usual.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def deliver(self, error: BaseException | None) -> None:
        """Let the signal take its usual course."""
        if self.caught is None or (self.forced and self.caught == signal.SIGINT):
            return
        fatal = signal.getsignal(self.caught) is signal.SIG_DFL
        if fatal:
            if isinstance(error, Exception):
                _log.error("the run failed as it was being stopped", exc_info=error)
            with contextlib.suppress(OSError, ValueError, AttributeError):
                sys.stdout.flush()
        signal.raise_signal(self.caught)
        if fatal:
            # The first process of a container is not ended by a signal that it leaves unhandled.
            raise SystemExit(128 + self.caught)

    def _catch(self, number: int, frame: Any) -> None:
        if self.caught is not None:
            echo = self._ranks > 1 and time.monotonic() < self._caught_at + _ECHO_SECONDS
            if number != signal.SIGINT:
                self.caught = number
            elif not echo:
                self.forced = True
                raise KeyboardInterrupt
            return
        self.caught, self._caught_at = number, time.monotonic()
        if self.ctx is None:
            raise Interrupted
        # Ranks stop only together, once they have told each other.
        if self._ranks == 1:
            self.ctx.interrupted = self.ctx.finished = True
        # An alarm, since unlike a thread it also wakes a call that holds the interpreter's lock.
        self._usual[signal.SIGALRM] = signal.signal(signal.SIGALRM, self._abandon_if_due)
        self._usual_timer = signal.setitimer(signal.ITIMER_REAL, _LOOK_SECONDS, _LOOK_SECONDS)
        self._abandon_if_due()

    def _abandon_if_due(self, *_: object) -> None:
        if self.caught is None or self._patience is None:
            return
        now = time.monotonic()
        if self._abandoned_at is None:
            if now >= self._caught_at + self._patience:
                self._abandoned_at = now
                raise Interrupted
        elif now >= self._abandoned_at + _UNWINDING_SECONDS and self._ranks == 1:
            # The env has caught that too, as a bare `except` in a loop of retries does.
            self._patience = None
            try:
                if self.save is not None:
                    self.save()
            finally:
                self.restore()
                self.deliver(None)


class _OfThisThread(threading.local):
    signals: Signals | None = None


_active = _OfThisThread()


def current() -> Signals:
    """The signals being deferred. Outside `deferred`, none is ever caught."""
    return _active.signals or Signals()


@contextlib.contextmanager
def deferred(ranks: int = 1) -> Iterator[Signals]:
    """A block that signals finish, and at whose end they are delivered. The outermost counts."""
    if _active.signals is not None:
        yield _active.signals
        return
    signals, error = Signals(ranks), None
    try:
        _active.signals = signals
        if threading.current_thread() is threading.main_thread():
            signals.install()
        yield signals
    except Interrupted:
        pass
    except BaseException as raised:
        error = raised
        raise
    finally:
        _active.signals = None
        signals.restore()
        signals.deliver(error)

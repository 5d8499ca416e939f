"""Passes a run's records to loggers, none of which can end or stall the run."""

import dataclasses
import logging
import queue
import threading
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, Self

from rlcore.base import checks, signals
from rlcore.loop.trackers import TRACKERS

_log = logging.getLogger("rlcore")

# How long a run that has ended waits for a logger: for one call, for all, and after a signal.
_CALL_SECONDS, _ALL_SECONDS, _AFTER_A_SIGNAL_SECONDS = 3.0, 30.0, 1.0
_LOOK_SECONDS = 0.01


@dataclasses.dataclass(frozen=True)
class RunInfo:
    """What a logger is told about the run as it starts."""

    id: str
    """Unique to the run, and the same when it is resumed."""
    name: str
    config: dict[str, Any]
    """The learner, env, seed and settings."""
    folder: Path | None


class Logger(Protocol):
    """A destination for a run's records. Only `log` is needed.

    All calls come from one thread of the logger's own, in order.
    """

    def start(self, run: RunInfo) -> None:
        """Called before the first record, also when the run is resumed."""

    def log(self, metrics: dict[str, float], step: int) -> None:
        """Called with each record of `history`, and last with the run's `score`."""

    def finish(self, status: str) -> None:
        """Called at the end, with "finished", "stopped" or "failed"."""


class Loggers:
    """A context manager that may be nested. The loggers finish as the outermost block ends."""

    def __init__(
        self, given: Sequence[str | Logger] | str | Logger | None, name: str, config: dict[str, Any]
    ) -> None:
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        self._loggers, self._feeds = list(map(_resolved, listed)), list[_Feed]()
        self._name, self._config, self._depth = name, config, 0
        self.id = uuid.uuid4().hex if listed else None
        self.was_stopped = False

    def start(self, folder: Path | None) -> None:
        self._feeds = list(map(_Feed, self._loggers))
        for feed in self._feeds:
            feed.send("start", RunInfo(self.id or "", self._name, self._config, folder))
            feed.start()

    def log(self, record: dict[str, float]) -> None:
        for feed in self._feeds:
            metrics = {name: value for name, value in record.items() if name != "steps"}
            feed.send("log", metrics, record["steps"])

    def __enter__(self) -> Self:
        self._depth += 1
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        status = "stopped" if error or self.was_stopped else "finished"
        going, since = [feed for feed in self._feeds if feed.is_alive()], time.monotonic()
        for feed in going:
            feed.send("finish", "failed" if isinstance(error, Exception) else status)
        for feed in going:
            feed.wait(since)


def _resolved(logger: Any) -> Any:
    if isinstance(logger, str):
        checks.one_of("logger", logger, TRACKERS)
        return TRACKERS[logger]()
    if isinstance(logger, type) or not callable(getattr(logger, "log", None)):
        raise TypeError(
            f"loggers has {logger!r}, expected a name or an object with log(metrics, step)"
        )
    return logger


class _Feed(threading.Thread):
    """Makes one logger's calls. As a daemon, it cannot keep the process from ending either."""

    def __init__(self, logger: Any) -> None:
        super().__init__(name=type(logger).__name__, daemon=True)
        self._logger, self._calls = logger, queue.SimpleQueue[tuple[str, tuple[Any, ...]]]()
        self._answered_at, self._has_failed = time.monotonic(), False

    def send(self, method: str, *args: Any) -> None:
        self._calls.put((method, args))

    def run(self) -> None:
        method = ""
        while method != "finish":
            method, args = self._calls.get()
            try:
                if call := getattr(self._logger, method, None):
                    call(*args)
            except (Exception, SystemExit) as error:
                if not self._has_failed:
                    _log.warning("the logger %s failed, and the run goes on: %r", self.name, error)
                self._has_failed = True
            self._answered_at = time.monotonic()

    def wait(self, since: float) -> None:
        patience = getattr(self._logger, "patience", _CALL_SECONDS)
        while self.is_alive():
            whole = _AFTER_A_SIGNAL_SECONDS if signals.current().caught else _ALL_SECONDS
            if time.monotonic() > min(max(self._answered_at, since) + patience, since + whole):
                _log.warning("the logger %s is too slow, and may lack some records", self.name)
                return
            self.join(_LOOK_SECONDS)

"""The stages that write a run to disk."""

import collections
import contextlib
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rlcore import checkpoint, checks, files, ranks, runs
from rlcore.errors import Error
from rlcore.files import PathLike
from rlcore.learners import Learner
from rlcore.loop.context import Context

# Waiting this many times as long as the last save took keeps saving under 5% of a run, even while
# the buffer is still growing.
_WAIT_PER_SECOND_SAVING = 50


class Checkpoint:
    """Saves the context and every stage that has a `state_dict`. It must be the first stage.

    It saves after the first iteration, at least `seconds` apart from then on, and when the run
    finishes. Ctrl-C or SIGTERM finishes the iteration, saves, and then takes its usual course; a
    second one does so at once. With `resume`, the run carries on from the newest checkpoint, if
    any. Without it, a folder that has one is refused.
    """

    def __init__(self, folder: PathLike, *, resume: bool = False, seconds: float = 60.0) -> None:
        self._folder, self._resume = Path(folder).resolve(), resume
        self._seconds = checks.number("seconds", seconds)
        if ranks.rank():
            # Its envs, replay and random streams are its own, and may be on another machine.
            self._folder /= f"rank-{ranks.rank()}"
        self._caught: list[int] = []
        self._stateful: dict[str, Any] = {}
        self._due = 0.0

    def __call__(self, ctx: Context) -> Iterator[None]:
        (ctx.checkpointing,) = ranks.anywhere(time.monotonic() >= self._due)
        yield
        if ranks.count() > 1 and ranks.anywhere(bool(self._caught))[0]:
            self._caught[:] = max(ranks.gathered(self._caught))
            ctx.interrupted = ctx.finished = True
        if ctx.checkpointing or ctx.finished:
            self._save(ctx)

    @contextlib.contextmanager
    def running(self, ctx: Context, stages: Sequence[Any]) -> Iterator[None]:
        if stages[0] is not self:
            raise ValueError(
                "Checkpoint must be the first stage, so that it saves after all others"
            )
        self._stateful = _by_name(stages)
        lock = contextlib.nullcontext() if runs.is_held(self._folder) else runs.locked(self._folder)
        with lock:
            if runs.checkpoints(self._folder) and not self._resume:
                runs.refuse_to_overwrite(self._folder)
            if (state := checkpoint.read(self._folder)) is not None:
                self._restore(ctx, state)
            self._saved_at = ctx.steps, ctx.updates
            with _signals_deferred(ctx, self._caught):
                yield
                # A signal can also come between two iterations.
                if ctx.interrupted and self._saved_at != (ctx.steps, ctx.updates):
                    self._save(ctx)

    def _save(self, ctx: Context) -> None:
        start = time.monotonic()
        stages = {name: stage.state_dict() for name, stage in self._stateful.items()}
        checkpoint.write(self._folder, {"context": ctx.state_dict(), "stages": stages})
        self._saved_at, end = (ctx.steps, ctx.updates), time.monotonic()
        self._due = end + max(self._seconds, _WAIT_PER_SECOND_SAVING * (end - start))

    def _restore(self, ctx: Context, state: dict[str, Any]) -> None:
        if missing := state["stages"].keys() - self._stateful.keys():
            raise Error(
                f"the checkpoint has the state of {', '.join(sorted(missing))}; "
                "pass that stage again"
            )
        ctx.load_state_dict(state["context"])
        for name, saved in state["stages"].items():
            self._stateful[name].load_state_dict(saved)


class SavePolicy:
    """Keeps the file that `rlcore.load` reads: the best policy, or the latest until one is scored.

    Put it before the stage that scores.
    """

    def __init__(self, learner: Learner, path: PathLike) -> None:
        self._learner, self._path = learner, Path(path).resolve()
        self._has_best = False
        self._ended_at: int | None = None

    def __call__(self, ctx: Context) -> Iterator[None]:
        if self._ended_at is not None and self._path.exists():
            # An extended run does not know of its earlier last evaluation, which may be the best.
            kept = self._path.with_stem(f"{self._path.stem}-{self._ended_at}")
            if not kept.exists():
                with files.replacing(kept) as file:
                    file.write(self._path.read_bytes())
        yield
        self._ended_at = ctx.steps if ctx.finished and not ctx.interrupted else None
        if ctx.improved or (not self._has_best and (ctx.checkpointing or ctx.finished)):
            checkpoint.save_policy(self._learner, self._path)
            self._has_best = ctx.improved

    @contextlib.contextmanager
    def running(self, ctx: Context, stages: object) -> Iterator[None]:
        yield
        if not ctx.interrupted:
            checkpoint.save_policy(self._learner, self._path)

    def state_dict(self) -> dict[str, Any]:
        return {"has_best": self._has_best, "ended_at": self._ended_at}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._has_best, self._ended_at = state["has_best"], state["ended_at"]


def _by_name(stages: Sequence[Any]) -> dict[str, Any]:
    """The stages with state, under names that survive adding or moving stages of other kinds."""
    seen: collections.Counter[str] = collections.Counter()
    named = {}
    for stage in stages:
        if hasattr(stage, "state_dict"):
            kind = type(stage).__name__
            if not hasattr(stage, "load_state_dict"):
                raise TypeError(f"the stage {kind} has a state_dict, but no load_state_dict")
            seen[kind] += 1
            named[kind if seen[kind] == 1 else f"{kind} {seen[kind]}"] = stage
    return named


@contextlib.contextmanager
def _signals_deferred(ctx: Context, caught: list[int]) -> Iterator[None]:
    usual: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        usual = {
            number: handler
            for number, handler in usual.items()
            if handler not in (None, signal.SIG_IGN)
        }
    caught.clear()

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def defer(number: int, frame: object) -> None:
        restore()
        caught.append(number)
        # Ranks stop only together, once they have told each other.
        if ranks.count() == 1:
            ctx.interrupted = ctx.finished = True

    for number in usual:
        signal.signal(number, defer)
    try:
        yield
    finally:
        restore()
    for number in caught:
        signal.raise_signal(number)

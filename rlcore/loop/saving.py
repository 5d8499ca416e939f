"""The stages that write a run to disk."""

import collections
import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

from rlcore.base import checks, files, signals
from rlcore.base.files import PathLike
from rlcore.checkpoints import policies
from rlcore.checkpoints.folder import is_held, locked, numbered, refuse_to_overwrite
from rlcore.checkpoints.store import CheckpointStore
from rlcore.compute import ranks
from rlcore.errors import Error
from rlcore.learners import Learner
from rlcore.loop.best import KeepsBest
from rlcore.loop.context import Context

_log = logging.getLogger("rlcore")

# Waiting this many times as long as the last save took keeps saving under 5% of a run, even while
# the buffer is still growing.
_WAIT_PER_SECOND_SAVING = 50


class Checkpoint:
    """Saves the context and every stage that has a `state_dict`. It must be the first stage.

    It saves after the first iteration, at least `seconds` apart from then on, and however the run
    ends, unless that is in the middle of an update. Ctrl-C or SIGTERM then takes its usual course.
    With `resume`, the run carries on from the newest checkpoint, if any. Without it, a folder that
    has one is refused.
    """

    def __init__(self, folder: PathLike, *, resume: bool = False, seconds: float = 60.0) -> None:
        self._folder, self._resume = files.absolute(folder), resume
        self._seconds = checks.number("seconds", seconds)
        if ranks.rank():
            # Its envs, replay and random streams are its own, and may be on another machine.
            self._folder /= f"rank-{ranks.rank()}"
        self._due = 0.0

    def __call__(self, ctx: Context) -> Iterator[None]:
        (ctx.checkpointing,) = ranks.anywhere(time.monotonic() >= self._due)
        yield
        if ctx.checkpointing or ctx.finished:
            self._save(ctx)

    @contextlib.contextmanager
    def running(self, ctx: Context, stages: Sequence[Any]) -> Iterator[None]:
        if stages[0] is not self:
            raise ValueError(
                "Checkpoint must be the first stage, so that it saves after all others"
            )
        self._stages, self._stateful = stages, by_name(stages)
        self._store = CheckpointStore(self._folder)
        lock = contextlib.nullcontext() if is_held(self._folder) else locked(self._folder)
        with signals.deferred(ranks.count()) as caught, lock:
            if numbered(self._folder) and not self._resume:
                refuse_to_overwrite(self._folder)
            if (state := self._store.newest()) is not None:
                self._restore(ctx, state)
            self._store.start()
            self._tried_at, caught.ctx = (ctx.steps, ctx.updates), ctx
            caught.save = lambda: self._save_after(signals.Interrupted(), ctx)
            try:
                yield
            except BaseException as error:
                if not (caught.forced or ctx.updating) and (
                    ranks.count() == 1 or ctx.failed_together
                ):
                    self._save_after(error, ctx)
                raise
            # A signal can also come between two iterations.
            if self._tried_at != (ctx.steps, ctx.updates):
                self._save(ctx)

    def _save_after(self, error: BaseException, ctx: Context) -> None:
        if self._tried_at == (ctx.steps, ctx.updates):
            return
        try:
            self._save(ctx)
        except Exception as refusal:
            # What ended the run is the error that matters.
            if str(refusal) != str(error):
                _log.warning("the run was not saved as it ended: %s", refusal)

    def _save(self, ctx: Context) -> None:
        start, self._tried_at = time.monotonic(), (ctx.steps, ctx.updates)
        stages = {name: stage.state_dict() for name, stage in self._stateful.items()}
        for stage in self._stages:
            if hook := getattr(stage, "on_checkpoint", None):
                hook(ctx)
        self._store.write({"context": ctx.state_dict(), "stages": stages})
        end = time.monotonic()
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

    Put it before the stage that scores. In a resumed run, the file gives way only to a policy
    that scores at least as well.
    """

    def __init__(self, learner: Learner, path: PathLike) -> None:
        self._learner, self._path = learner, files.absolute(path)
        self._saved: policies.Best | None = None
        self._ended_at: int | None = None

    def __call__(self, ctx: Context) -> None:
        if self._ended_at is not None and self._path.exists():
            kept = self._path.with_stem(f"{self._path.stem}-{self._ended_at}")
            if not kept.exists():
                with files.replacing(kept) as file:
                    file.write(self._path.read_bytes())
        self._ended_at = None

    @contextlib.contextmanager
    def running(self, ctx: Context, stages: Sequence[Any]) -> Iterator[None]:
        self._ctx, policy = ctx, self._learner.policy
        scorers = [s for s in stages if isinstance(s, KeepsBest) and s.keeps and s.model is policy]
        for scorer in scorers[:1]:
            scorer.on_best = self._save_best
            if ctx.steps and self._path.exists() and (saved := self._read()):
                scorer.offer(saved)
                self._saved = saved
        yield
        self.on_checkpoint(ctx)

    def on_checkpoint(self, ctx: Context) -> None:
        if self._saved is None:
            policies.save(self._learner, self._path)

    def state_dict(self) -> dict[str, Any]:
        ctx = self._ctx
        return {"ended_at": ctx.steps if ctx.finished and not ctx.interrupted else None}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._ended_at = state["ended_at"]

    def _read(self) -> policies.Best | None:
        def shapes(weights: dict[str, Any]) -> dict[str, Any]:
            return {name: getattr(value, "shape", None) for name, value in weights.items()}

        saved = policies.saved_best(self._path)
        if saved and shapes(saved.weights) != shapes(self._learner.policy.state_dict()):
            raise Error(f"{self._path} is not this run's policy; move it away to resume")
        return saved

    def _save_best(self, best: policies.Best) -> None:
        if best is not self._saved:
            policies.save(self._learner, self._path, best)
            self._saved = best


def by_name(stages: Sequence[Any]) -> dict[str, Any]:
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

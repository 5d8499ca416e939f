"""What the stages that score a model share: when to score, and which weights to keep."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import nn

from rlcore.base import signals
from rlcore.checkpoints.policies import Best
from rlcore.compute import ranks
from rlcore.loop.context import Context
from rlcore.loop.logging import Log


class KeepsBest:
    """Scores `model` on a schedule and at the run's end, and then leaves its best weights in it.

    That last scoring follows the final checkpoint, so an extended run trains on as if it had never
    stopped.
    """

    def __init__(self, model: nn.Module, keeps: bool = True) -> None:
        self.model, self.keeps = model, keeps
        self.on_best: Callable[[Best], object] = id
        """Called after each scoring, with the best so far."""
        self.last_weights: dict[str, Any] | None = None
        """The weights that training reached, once the best have taken their place."""
        self._kept: Best | None = None
        self._rival: Best | None = None
        self._state: dict[str, Any] = {"due": None, "scored_at": None, "pending": False}
        self._log = Log(quiet=True)

    def __call__(self, ctx: Context) -> None:
        if self._state["due"] is None:
            self._state["due"] = self._next_after(0)
        if self._progress(ctx) >= self._state["due"] and self._affordable(ctx):
            self._state |= {"due": self._next_after(self._progress(ctx)), "pending": True}
            self._score_and_keep(ctx)

    @contextlib.contextmanager
    def running(self, ctx: Context, stages: Sequence[Any]) -> Iterator[None]:
        self._log = next((stage for stage in stages if isinstance(stage, Log)), self._log)
        self._rival, own = ranks.gathered(self._rival)[0], self._kept
        if own and self._rival and _scoring(own) == _scoring(self._rival):
            self._kept, self._rival = self._rival, None
        if self._state["pending"]:
            self._score_and_keep(ctx)
            self._log.record(ctx)
        yield
        if ctx.interrupted:
            return
        ctx.begin_iteration()
        conditions = self._conditions(ctx)
        stale = self._kept is not None and self._kept.conditions != conditions
        if self._state["scored_at"] != ctx.steps or stale or self._rival:
            self._score_and_keep(ctx)
            self._log.record(ctx)
        elif self._kept:
            self.on_best(self._kept)
        if self._kept is not None:
            self.last_weights = self._weights()
            self.model.load_state_dict(self._kept.weights)

    def offer(self, saved: Best) -> None:
        """Let weights compete that the checkpoint may not know of, since they came after it."""
        self._rival = saved

    @property
    def kept(self) -> Best | None:
        """The best weights so far."""
        return self._kept

    def state_dict(self) -> dict[str, Any]:
        kept = self._kept
        return self._state | {"weights": kept and kept.weights, "scoring": kept and _scoring(kept)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state |= state
        weights, scoring = self._state.pop("weights"), self._state.pop("scoring")
        self._kept = None if weights is None else Best(weights, *scoring)

    def _score_and_keep(self, ctx: Context) -> None:
        self.last_weights = None
        try:
            conditions = self._conditions(ctx)
            score = self._score(ctx)
            earlier = [self._under(conditions, b, ctx) for b in (self._kept, self._rival) if b]
        except signals.Interrupted:
            return
        self._state |= {"scored_at": ctx.steps, "pending": False}
        best = earlier[0] if earlier else None
        if best and not self._beats(best.score, earlier[-1].score):
            best = earlier[-1]
        if self._beats(score, best.score if best else None) and self.keeps:
            best, ctx.best_evaluation = Best(self._weights(), score, conditions), ctx.evaluation
        self._kept, self._rival = best, None
        if best is not None:
            self.on_best(best)

    def _under(self, conditions: str, best: Best, ctx: Context) -> Best:
        """Weights with a score that can compete, which takes scoring them anew after a change."""
        if best.conditions == conditions:
            return best
        present = self._weights()
        self.model.load_state_dict(best.weights)
        try:
            return dataclasses.replace(best, score=self._measure(ctx), conditions=conditions)
        finally:
            self.model.load_state_dict(present)

    def _weights(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self.model.state_dict()))

    def _progress(self, ctx: Context) -> int:
        return ctx.steps

    def _affordable(self, ctx: Context) -> bool:
        return True

    def _next_after(self, progress: int) -> int:
        raise NotImplementedError

    def _conditions(self, ctx: Context) -> str:
        raise NotImplementedError

    def _measure(self, ctx: Context) -> float:
        """The score of the weights that the model has now."""
        raise NotImplementedError

    def _score(self, ctx: Context) -> float:
        """The score of the weights that training has reached, which is also reported to `ctx`."""
        raise NotImplementedError

    def _beats(self, score: float | None, other: float | None) -> bool:
        raise NotImplementedError


def _scoring(best: Best) -> tuple[float | None, str | None]:
    return best.score, best.conditions

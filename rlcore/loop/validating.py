"""The stage that scores a model on labelled data as it trains."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from rlcore.base import checks
from rlcore.compute import randomness
from rlcore.compute.devices import to_tensors
from rlcore.data.nest import Nest
from rlcore.loop.best import KeepsBest
from rlcore.loop.context import Context, OfflineContext
from rlcore.loop.validation_metrics import Metric


class Validate(KeepsBest):
    """Scores `model` on a loader of (inputs, labels), and ends the run with the best weights.

    Args:
        every: Epochs between scorings, or in an online run steps.
        stop_at: Stop once the score is this good.
        patience: Stop after this many scorings without a new best.
        keep_best: False only reports the score, and leaves the choice of weights to another stage.
        predict: From a batch's inputs to the outputs to score; by default the model itself.
    """

    def __init__(
        self,
        model: nn.Module,
        loader: Iterable[tuple[Nest, Nest]],
        metric: Metric,
        *,
        every: int = 1,
        stop_at: float | None = None,
        patience: int | None = None,
        keep_best: bool = True,
        predict: Callable[[Nest], torch.Tensor] | None = None,
    ) -> None:
        super().__init__(model, keep_best)
        if isinstance(loader, Iterator):
            raise TypeError("loader can be read only once, expected a list or a DataLoader")
        self._loader, self._metric, self._stop_at = loader, metric, stop_at
        self._every = checks.integer("every", every)
        self._patience = None if patience is None else checks.integer("patience", patience)
        self._state |= {"best": None, "misses": 0}
        self._predict = predict or model

    @property
    def best(self) -> float | None:
        return self._state["best"]  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def running(self, ctx: Context, stages: Sequence[Any]) -> Iterator[None]:
        self._stop_if_done(ctx, self.best)
        with super().running(ctx, stages):
            yield

    def _progress(self, ctx: Context) -> int:
        return ctx.epoch if isinstance(ctx, OfflineContext) else ctx.steps

    def _next_after(self, progress: int) -> int:
        return (progress // self._every + 1) * self._every

    def _score(self, ctx: Context) -> float:
        score = ctx.scores[self._metric.name] = self._measure(ctx)
        improved = self._metric.better(score, self.best)
        self._state["misses"] = 0 if improved else self._state["misses"] + 1
        self._stop_if_done(ctx, score)
        if improved:
            self._state["best"] = score
        return score

    def _conditions(self, ctx: Context) -> str:
        return f"validation by {self._metric.name}"

    def _beats(self, score: float | None, other: float | None) -> bool:
        # A tie goes to the later weights, since a small sample is soon scored perfectly.
        return score is not None and (score == other or self._metric.better(score, other))

    def _stop_if_done(self, ctx: Context, score: float | None) -> None:
        good = (
            score is not None
            and self._stop_at is not None
            and (score == self._stop_at or self._metric.better(score, self._stop_at))
        )
        if good or (self._patience and self._state["misses"] >= self._patience):
            ctx.finish()

    def _measure(self, ctx: Context) -> float:
        device = next(self.model.parameters(), torch.empty(0)).device
        scores, counts, was_training = [], [], self.model.training
        self.model.eval()
        # A DataLoader draws from torch's generator, which would shift the training's own draws.
        with torch.no_grad(), randomness.lock, torch.random.fork_rng(devices=[]):
            for inputs, labels in self._loader:
                inputs, labels = to_tensors((inputs, labels), device)
                scores.append(self._metric.score(self._predict(inputs), labels))
                counts.append(len(labels))
        self.model.train(was_training)
        return self._metric.reduce(scores, counts)

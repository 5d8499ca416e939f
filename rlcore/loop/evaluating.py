"""The stages that score a model as it trains, and keep its best weights."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import nn

from rlcore import checks, seeding
from rlcore.compute.devices import to_tensors
from rlcore.envs import Pool
from rlcore.loop.context import Context, OfflineContext
from rlcore.loop.metrics import Metric
from rlcore.loop.together import evaluate_together
from rlcore.nest import Nest
from rlcore.policies import NetworkPolicy

_SHORTEST_GAP, _LONGEST_GAP, _GAP_DIVISOR = 2000, 50_000, 5


class _KeepsBest:
    """Scores `model` on a schedule and at the run's end, and then leaves its best weights in it.

    That last scoring follows the final checkpoint, so a run that is extended goes on as if it had
    never stopped.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._state: dict[str, Any] = {
            "due": None,
            "scored_at": None,
            "best": None,
            "weights": None,
        }

    def __call__(self, ctx: Context) -> None:
        if self._state["due"] is None:
            self._state["due"] = self._next_after(0)
        if self._progress(ctx) >= self._state["due"]:
            self._state["due"] = self._next_after(self._progress(ctx))
            self._score_and_keep(ctx)

    @contextlib.contextmanager
    def running(self, ctx: Context, stages: object) -> Iterator[None]:
        yield
        if ctx.interrupted:
            return
        ctx.begin_iteration()
        if self._state["scored_at"] != ctx.steps:
            self._score_and_keep(ctx)
        if self._state["weights"] is not None:
            self._model.load_state_dict(self._state["weights"])

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = state

    def _score_and_keep(self, ctx: Context) -> None:
        self._state["scored_at"] = ctx.steps
        if (best := self._score(ctx)) is not None:
            self._state |= {"best": best, "weights": copy.deepcopy(dict(self._model.state_dict()))}
            ctx.improved = True

    def _progress(self, ctx: Context) -> int:
        return ctx.steps

    def _next_after(self, progress: int) -> int:
        raise NotImplementedError

    def _score(self, ctx: Context) -> float | None:
        """Score the model, and return the score if it is the new best."""
        raise NotImplementedError


class Evaluate(_KeepsBest):
    """Runs `episodes` on `envs` every `every` steps, and ends the run with the best weights.

    By default the gap is a fifth of the steps so far, from 2,000 to 50,000.
    """

    def __init__(
        self,
        policy: NetworkPolicy,
        envs: Pool,
        *,
        every: int | None = None,
        episodes: int = 20,
        seed: int | None = None,
    ) -> None:
        super().__init__(policy)
        self._policy, self._envs, self._seed = policy, envs, seed
        self._every = None if every is None else checks.integer("every", every)
        self._episodes = checks.integer("episodes", episodes)

    def _next_after(self, progress: int) -> int:
        if self._every:
            return (progress // self._every + 1) * self._every
        return progress + min(max(progress // _GAP_DIVISOR, _SHORTEST_GAP), _LONGEST_GAP)

    def _score(self, ctx: Context) -> float | None:
        # Seeded by the step, so that the evaluation envs have no state to checkpoint.
        seed = (
            None if self._seed is None else seeding.derive(self._seed, f"evaluation at {ctx.steps}")
        )
        result = ctx.evaluation = ctx.last_evaluation = evaluate_together(
            self._policy, self._envs, self._episodes, seed
        )
        ctx.scores["evaluation"] = result.mean
        if self._state["best"] is not None and result.mean < self._state["best"]:
            return None
        ctx.best_evaluation = result
        return result.mean


class Validate(_KeepsBest):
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
        super().__init__(model)
        if isinstance(loader, Iterator):
            raise TypeError("loader can be read only once, expected a list or a DataLoader")
        self._loader, self._metric, self._stop_at = loader, metric, stop_at
        self._every = checks.integer("every", every)
        self._patience = None if patience is None else checks.integer("patience", patience)
        self._state |= {"misses": 0}
        self._keep_best, self._predict = keep_best, predict or model

    @property
    def best(self) -> float | None:
        return self._state["best"]  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def running(self, ctx: Context, stages: object) -> Iterator[None]:
        self._stop_if_done(ctx, self.best)
        with super().running(ctx, stages):
            yield

    def _progress(self, ctx: Context) -> int:
        return ctx.epoch if isinstance(ctx, OfflineContext) else ctx.steps

    def _next_after(self, progress: int) -> int:
        return (progress // self._every + 1) * self._every

    def _score(self, ctx: Context) -> float | None:
        score = ctx.scores[self._metric.name] = self._measure()
        improved = self._metric.better(score, self.best)
        self._state["misses"] = 0 if improved else self._state["misses"] + 1
        self._stop_if_done(ctx, score)
        if improved:
            self._state["best"] = score
        return score if improved and self._keep_best else None

    def _stop_if_done(self, ctx: Context, score: float | None) -> None:
        good = (
            score is not None
            and self._stop_at is not None
            and (score == self._stop_at or self._metric.better(score, self._stop_at))
        )
        if good or (self._patience and self._state["misses"] >= self._patience):
            ctx.finish()

    def _measure(self) -> float:
        device = next(self._model.parameters(), torch.empty(0)).device
        scores, counts, was_training = [], [], self._model.training
        self._model.eval()
        # A DataLoader draws from torch's generator, which would shift the training's own draws.
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            for inputs, labels in self._loader:
                inputs, labels = to_tensors((inputs, labels), device)
                scores.append(self._metric.score(self._predict(inputs), labels))
                counts.append(len(labels))
        self._model.train(was_training)
        return self._metric.reduce(scores, counts)

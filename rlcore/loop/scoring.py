"""The stages that evaluate and stop."""

import copy
from dataclasses import dataclass
from typing import Any

from rlcore.envs import Pool
from rlcore.evaluation import evaluate
from rlcore.loop.context import OnlineContext
from rlcore.policies import FeedForwardPolicy


@dataclass
class StopAtSteps:
    steps: int

    def __call__(self, ctx: OnlineContext) -> None:
        if ctx.env_steps >= self.steps:
            ctx.finish()


@dataclass
class StopAtScore:
    """Stops once an evaluation's mean is above `score` by two standard errors.

    Without that margin, the first lucky evaluation would stop a policy that is not there yet.
    """

    score: float

    def __call__(self, ctx: OnlineContext) -> None:
        if ctx.evaluation and ctx.evaluation.mean - 2 * ctx.evaluation.standard_error >= self.score:
            ctx.finish()


@dataclass
class Evaluate:
    """Evaluates every `every` steps and at the end, and keeps the weights that did best."""

    policy: FeedForwardPolicy
    envs: Pool
    every: int
    episodes: int
    best_weights: dict[str, Any] | None = None
    _evaluations_due: int = 0

    def __call__(self, ctx: OnlineContext) -> None:
        if ctx.env_steps // self.every == self._evaluations_due and not ctx.finished:
            return
        self._evaluations_due = ctx.env_steps // self.every
        ctx.evaluation = ctx.last_evaluation = evaluate(self.policy, self.envs, self.episodes)
        if ctx.best_evaluation is None or ctx.evaluation.mean >= ctx.best_evaluation.mean:
            ctx.best_evaluation = ctx.evaluation
            self.best_weights = copy.deepcopy(self.policy.state_dict())

"""The stage that evaluates a policy as it trains, within a budget of env steps."""

import dataclasses
import logging
import math
from typing import Any

from rlcore.base import checks, seeding, signals
from rlcore.collect.evaluation import CUT_NOTICE, Evaluation, cut_length, evaluate_within
from rlcore.compute import ranks
from rlcore.envs import Pool
from rlcore.envs.evaluation_envs import EvaluationEnvs
from rlcore.loop.best import KeepsBest
from rlcore.loop.context import Context, OfflineContext
from rlcore.loop.logging import Log
from rlcore.loop.multi_rank import failing_together
from rlcore.policies import NetworkPolicy

_log = logging.getLogger("rlcore")

_SHORTEST_GAP, _LONGEST_GAP, _GAP_DIVISOR = 2000, 50_000, 5
_EPISODES, _SCORE_EPISODES = 20, 100
# The outcome of one game says little, and a lucky score would keep a weak policy as the best.
_GAMES = 400
# Of an evaluation. Self-play goes on improving after a fixed opponent can no longer show it.
_STANDARD_ERRORS_FOR_A_TIE = 3
# Work is counted in env steps, with this many for an update and for a dataset's row.
_WORK_PER_UPDATE, _WORK_PER_ROW = 2, 1 / 16
# Of the work so far, where that is more than the budget's own figure.
_SHARE_OF_AN_EVALUATION, _SHARE_OF_THE_SCORE = 1 / 200, 1 / 50
# Evaluations that can stop a run save more than they cost.
_MORE_FOR_STOPPING = 8


@dataclasses.dataclass(frozen=True)
class _Budget:
    """What evaluation may cost, in steps of its envs."""

    at_first: int
    per_work: float
    per_evaluation: int
    for_the_score: int


_DEAR, _CHEAP = _Budget(15_000, 1 / 32, 5000, 20_000), _Budget(750_000, 3, 50_000, 50_000)


class Evaluate(KeepsBest):
    """Runs `episodes` on `envs` every `every` steps, and ends the run with the best weights.

    Args:
        every: By default the gap is a fifth of the steps so far, from 2,000 to 50,000, and longer
            where evaluation would otherwise be over its budget.
        episodes: None takes as many as the budget allows, up to 20, or 400 of a PettingZoo env.
        max_length: Where to cut an episode. By default it follows from the time limit and training.
        stop_at: The score at which the run ends. Evaluation then has a larger share, and makes sure
            of that score on all 20 episodes.
        at_start: Also evaluate before any training, so that the first weights can stay the best.
        label: Scores from a run with another label do not compete with this one's.
        opponent: As for `evaluate`.
    """

    def __init__(
        self,
        policy: NetworkPolicy,
        envs: Pool | EvaluationEnvs,
        *,
        every: int | None = None,
        episodes: int | None = _EPISODES,
        max_length: int | None = None,
        stop_at: float | None = None,
        at_start: bool = False,
        label: str = "",
        seed: int | None = None,
        opponent: Any = None,
    ) -> None:
        super().__init__(policy)
        self._policy, self._seed, self._label = policy, seed, label
        self._opponent = opponent
        self._envs = EvaluationEnvs(envs) if isinstance(envs, Pool) else envs
        self._every, self._episodes, self._max_length = (
            None if value is None else checks.integer(name, value)
            for name, value in (
                ("every", every),
                ("episodes", episodes),
                ("max_length", max_length),
            )
        )
        self._budget = _CHEAP if self._envs.pool.is_cheap else _DEAR
        self._share = self._budget.per_work * (1 if stop_at is None else _MORE_FOR_STOPPING)
        self._stop_at = math.inf if stop_at is None else stop_at
        self._state |= {"cost": 0, "pending": at_start}
        self._cut_at, self._has_warned, self._tie = 0, False, 0.0

    def final_score(self, ctx: Context, log: Log) -> Evaluation:
        """The policy's result on up to 100 episodes that no evaluation has seen."""
        self._log = log
        self._conditions(ctx)
        budget = max(self._budget.for_the_score, _work(ctx) * _SHARE_OF_THE_SCORE)
        return self._play(ctx, "score", _SCORE_EPISODES, budget)

    def _next_after(self, progress: int) -> int:
        if self._every:
            return (progress // self._every + 1) * self._every
        return progress + min(max(progress // _GAP_DIVISOR, _SHORTEST_GAP), _LONGEST_GAP)

    def _affordable(self, ctx: Context) -> bool:
        allowed = self._budget.at_first + self._share * _work(ctx)
        return self._every is not None or ctx.evaluation_steps + self._state["cost"] <= allowed

    def _conditions(self, ctx: Context) -> str:
        self._envs.refresh()
        own = cut_length(self._envs.pool, getattr(ctx, "longest_episode", 0)), self._envs.conditions
        lengths, attributes = zip(*ranks.gathered(own), strict=True)
        self._cut_at = self._max_length or max(lengths)
        return " ".join(["evaluation", self._label, *attributes, f"cut at {self._cut_at}"])

    def _score(self, ctx: Context) -> float:
        result = self._evaluate(ctx)
        few = self._episodes is None and len(result.returns) < _EPISODES
        if few and result.is_clearly_at(self._stop_at):
            result = self._play(ctx, f"confirmation at {ctx.steps}", _EPISODES, math.inf)
            ctx.evaluation_steps += result.steps
        ctx.evaluation = ctx.last_evaluation = result
        if getattr(self._policy, "settings", {}).get("self_play"):
            self._tie = _STANDARD_ERRORS_FOR_A_TIE * result.standard_error
        ctx.scores["evaluation"], self._state["cost"] = result.mean, result.steps
        ctx.scores |= {f"evaluation/{key}": mean for key, mean in result.info_means.items()}
        return result.mean

    def _measure(self, ctx: Context) -> float:
        return self._evaluate(ctx).mean

    def _beats(self, score: float | None, other: float | None) -> bool:
        return other is None or (score is not None and score + self._tie >= other)

    def _evaluate(self, ctx: Context) -> Evaluation:
        budget = max(self._budget.per_evaluation, _work(ctx) * _SHARE_OF_AN_EVALUATION)
        # Seeded by the step, so that the evaluation envs have no state to checkpoint.
        result = self._play(
            ctx,
            f"evaluation at {ctx.steps}",
            self._episodes or (_GAMES if self._envs.pool.agents else _EPISODES),
            math.inf if self._episodes else budget,
        )
        ctx.evaluation_steps += result.steps
        return result

    def _play(self, ctx: Context, purpose: str, episodes: int, budget: float) -> Evaluation:
        """Each rank plays its share of the episodes, and all get the whole result."""
        own, share = None, len(range(ranks.rank(), episodes, ranks.count()))
        with failing_together(ctx), signals.current().abandonable(0):
            if share:
                own = evaluate_within(
                    self._policy,
                    self._envs.pool,
                    share,
                    max_length=self._cut_at,
                    budget=budget / ranks.count(),
                    unit=self._envs.unit,
                    seed=None if self._seed is None else seeding.derive(self._seed, purpose),
                    progress=self._log.evaluating,
                    opponent=self._opponent,
                )
        result = Evaluation.of([part for part in ranks.gathered(own) if part is not None])
        if result.cut and ranks.rank() == 0 and (purpose == "score" or not self._has_warned):
            self._has_warned = True
            _log.warning(CUT_NOTICE, result.cut, len(result.returns), f"{self._cut_at:,}")
        return result


def _work(ctx: Context) -> float:
    per_step = _WORK_PER_ROW if isinstance(ctx, OfflineContext) else 1
    return ctx.steps * per_step + ctx.updates * _WORK_PER_UPDATE

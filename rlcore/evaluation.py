"""Scores a policy on fresh episodes."""

import math
from dataclasses import dataclass

from rlcore import checks
from rlcore.acting import PolicyLike
from rlcore.collector import Collector, Stats
from rlcore.envs import Pool
from rlcore.errors import Error

SCORE_EPISODES = 100
"""Those that a run's score is the mean of."""
NATIVE_EVAL_ENVS, PYTHON_EVAL_ENVS = 100, 10
LONGEST_EPISODE = 200_000


@dataclass(frozen=True, eq=False)
class Evaluation(Stats):
    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def standard_error(self) -> float:
        """Of the mean; 0 for a single episode."""
        count = len(self.returns)
        return float(self.returns.std(ddof=1)) / math.sqrt(count) if count > 1 else 0.0


def evaluate(
    policy: PolicyLike,
    envs: Pool,
    episodes: int = 100,
    *,
    seed: int | None = None,
    max_length: int = LONGEST_EPISODE,
) -> Evaluation:
    """Reset `envs`, and run exactly `episodes` episodes without exploration, shared evenly.

    With a `seed` the episodes start alike each time. Raises Error if they average more than
    `max_length` steps, since they may never end.
    """
    max_length = checks.integer("max_length", max_length)
    if isinstance(envs, Pool) and envs._collectors:
        raise Error(
            "a collector is using this pool, and evaluating would cut its episodes short; "
            "make another pool to evaluate on, or close the collector"
        )
    with Collector(policy, envs, explore=False, seed=seed) as collector:
        collector.reset(seed=seed)
        quotas = collector._quotas(episodes)
        collector._run(False, episodes=quotas, steps_per_env=max_length * max(quotas))
    assert collector.stats is not None
    if len(collector.stats.returns) < episodes:
        raise Error(
            f"an episode had not ended after max_length={max_length:,} steps; give the env a time "
            "limit with gymnasium.wrappers.TimeLimit"
        )
    return Evaluation(**vars(collector.stats))

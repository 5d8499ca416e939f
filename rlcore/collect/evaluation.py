"""Scores a policy on fresh episodes."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlcore.base import checks
from rlcore.collect.collector import Collector
from rlcore.collect.policy_runner import PolicyLike
from rlcore.collect.stats import Stats
from rlcore.data.nest import map_leaves, take
from rlcore.envs import Pool
from rlcore.errors import Error

LONGEST_EPISODE = 200_000
"""A time limit beyond this counts as none."""
CUT_LENGTH = 5000
"""Where an episode is cut if nothing shows that the env's episodes are longer."""
CUT_NOTICE = (
    "%d of %d episodes of evaluation had not ended after %s steps. They were cut there, and count "
    "with their return so far; eval_max_length sets that length"
)

_STEPS_BETWEEN_REPORTS = 500
# Each round has at most this many times the episodes so far, whose lengths are all that is known.
_GROWTH = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation(Stats):
    cut: int = 0
    """How many of the episodes had not ended, and count with their return so far."""

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def info_means(self) -> dict[str, float]:
        """The mean of each of the `info_keys`, over the episodes that had it on their last step."""
        return {key: float(values.mean()) for key, values in self.final_values().items()}

    @property
    def standard_error(self) -> float:
        """The standard error of the mean return; 0 for a single episode."""
        count = len(self.returns)
        return float(self.returns.std(ddof=1)) / math.sqrt(count) if count > 1 else 0.0

    def is_clearly_at(self, score: float) -> bool:
        """Whether the mean is above `score` by two standard errors."""
        return self.mean - 2 * self.standard_error >= score

    @classmethod
    def of(cls, parts: Sequence[Stats]) -> "Evaluation":
        """The episodes of all the parts."""
        returns, lengths, info = map_leaves(
            lambda *arrays: np.concatenate(arrays), *((p.returns, p.lengths, p.info) for p in parts)
        )
        steps, seconds = sum(p.steps for p in parts), sum(p.policy_seconds for p in parts)
        return cls(steps, returns, lengths, info, seconds, sum(getattr(p, "cut", 0) for p in parts))


def evaluate(
    policy: PolicyLike,
    envs: Pool,
    episodes: int = 100,
    *,
    seed: int | None = None,
    max_length: int = LONGEST_EPISODE,
    opponent: Any = None,
) -> Evaluation:
    """Reset `envs`, and run exactly `episodes` episodes without exploration, shared evenly.

    With a `seed` the episodes start alike each time. Raises Error if they average more than
    `max_length` steps, since they may never end.

    In a PettingZoo env, the policy takes each seat in turn against an `opponent`: "random", another
    policy, or a function of one observation. After self-play that is "random" by default.
    """
    max_length = checks.integer("max_length", max_length)
    episodes = checks.integer("episodes", episodes)
    with _collector(policy, envs, seed, opponent) as collector:
        # Spread over the whole pool, whose first envs may be unlike its last.
        quotas = np.diff(-(-np.arange(envs.num_envs + 1) * episodes // envs.num_envs)).tolist()
        stats, _ = collector.play(quotas, max_length * max(quotas))
    if len(stats.returns) < episodes:
        raise Error(
            f"an episode had not ended after max_length={max_length:,} steps; give the env a time "
            "limit with gymnasium.wrappers.TimeLimit"
        )
    return Evaluation(**vars(stats))


def cut_length(envs: Pool, longest_seen: int = 0) -> int:
    """The length at which to give up on an episode, given the longest that has been seen to end."""
    doublings = math.ceil(math.log2(max(2 * longest_seen / CUT_LENGTH, 1)))
    return max(int(CUT_LENGTH * 2**doublings), _time_limit(envs) or 0)


def evaluate_within(
    policy: PolicyLike,
    envs: Pool,
    episodes: int,
    *,
    max_length: int,
    budget: float = math.inf,
    unit: int = 1,
    seed: int | None = None,
    progress: Callable[[int], object] = int,
    opponent: Any = None,
) -> Evaluation:
    """Up to `episodes` episodes in about `budget` steps, each cut at `max_length`.

    They are played in rounds, each settled in advance and played out, so that short episodes
    cannot crowd out long ones. Their number is a multiple of `unit`, and at least two if that many
    are asked for. `progress` is told how many steps there have been.
    """
    limit, parts, steps = _time_limit(envs), list[Evaluation](), 0
    surely_end = limit is not None and limit <= max_length
    length = float(min(limit or max_length, max_length))
    wanted, least = (math.ceil(count / unit) * unit for count in (episodes, min(episodes, 2)))
    with _collector(policy, envs, seed, opponent) as collector:
        while True:
            played = sum(len(part.returns) for part in parts)
            count = min(wanted - played, (budget - steps) / length)
            if played and budget < math.inf:
                count = min(count, _GROWTH * played)
            if (count := max(int(count) // unit * unit, least - played)) <= 0:
                return dataclasses.replace(Evaluation.of(parts), steps=steps)
            each, extra = divmod(count if surely_end else min(count, envs.num_envs), envs.num_envs)
            quotas, reported = each + (np.arange(envs.num_envs) < extra), collector.envs_report
            if parts and (parts[-1].cut or not envs.backend.core.steps_subsets):
                collector.reset()
            part = _round(collector, quotas, max_length, lambda n, at=steps: progress(at + n))  # type: ignore[misc]
            parts, steps = [*parts, part], steps + part.steps
            if collector.envs_report != reported:
                # What has been counted so far includes mere parts of episodes, such as lives.
                parts = []
                collector.reset(seed=seed)
                continue
            length = max(steps / sum(len(part.returns) for part in parts), 1)


def _round(
    collector: Collector, quotas: np.ndarray, max_length: int, progress: Callable[[int], object]
) -> Evaluation:
    parts, left, most = list[Stats](), quotas, max_length * int(quotas.max())
    for start in range(0, most, _STEPS_BETWEEN_REPORTS):
        stats, envs = collector.play(left.tolist(), min(_STEPS_BETWEEN_REPORTS, most - start))
        parts.append(stats)
        left = left - np.bincount(envs, minlength=len(left))
        progress(sum(part.steps for part in parts))
        if not left.any():
            return Evaluation.of(parts)
    returns, lengths, info = take(collector.open_episodes(), left > 0)
    return Evaluation.of([*parts, Evaluation(0, returns, lengths, info, 0.0, len(returns))])


def _time_limit(envs: Pool) -> int | None:
    return envs.time_limit if (envs.time_limit or math.inf) <= LONGEST_EPISODE else None


def against(opponent: Any, policy: Any, envs: Pool | None) -> dict[str, Any]:
    """A collector's keywords for scoring the policy."""
    if getattr(envs, "agents", None) is None:
        if opponent is not None:
            raise ValueError("opponent is given, but the env has only one agent")
        return {}
    by_self_play = getattr(policy, "settings", {}).get("self_play")
    return {"opponent": "random" if opponent is None and by_self_play else opponent}


def _collector(policy: PolicyLike, envs: Pool, seed: int | None, opponent: Any) -> Collector:
    if isinstance(envs, Pool) and envs.collectors:
        raise Error(
            "a collector is using this pool, and evaluating would cut its episodes short; "
            "make another pool to evaluate on, or close the collector"
        )
    collector = Collector(policy, envs, explore=False, seed=seed, **against(opponent, policy, envs))
    try:
        collector.reset(seed=seed)
    except BaseException:
        collector.close()
        raise
    return collector

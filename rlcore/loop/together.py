"""What makes the loops of several ranks one run."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rlcore import ranks
from rlcore.collector import Stats
from rlcore.envs import Pool
from rlcore.evaluation import Evaluation, evaluate
from rlcore.loop.context import Context
from rlcore.nest import map_leaves
from rlcore.policies import NetworkPolicy


def keep_in_step(ctx: Context) -> Iterator[None]:
    """A stage after which every rank has all the iteration's episodes, and ends if any does."""
    yield
    online: Any = ctx
    own = getattr(ctx, "stats", None)
    ctx.finished, episodes = ranks.anywhere(ctx.finished, own is not None and len(own.returns) > 0)
    if episodes and own is not None:
        online.stats = merged(ranks.gathered(own))
        online.episodes += len(online.stats.returns) - len(own.returns)


def evaluate_together(
    policy: NetworkPolicy, envs: Pool, episodes: int, seed: int | None
) -> Evaluation:
    """Each rank plays its share of the episodes, and all get the whole result."""
    share = len(range(ranks.rank(), episodes, ranks.count()))
    own = evaluate(policy, envs, share, seed=seed) if share else None
    return Evaluation(**vars(merged([part for part in ranks.gathered(own) if part is not None])))


def merged(parts: Sequence[Stats]) -> Stats:
    returns, lengths, info = map_leaves(
        lambda *arrays: np.concatenate(arrays), *((p.returns, p.lengths, p.info) for p in parts)
    )
    steps, seconds = sum(p.steps for p in parts), sum(p.policy_seconds for p in parts)
    return Stats(steps, returns, lengths, info, seconds)

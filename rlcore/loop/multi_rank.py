"""What makes the loops of several ranks one run."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from rlcore.base import signals
from rlcore.collect.evaluation import Evaluation
from rlcore.collect.stats import Stats
from rlcore.compute import ranks
from rlcore.errors import Error
from rlcore.loop.context import Context


def keep_in_step(ctx: Context) -> Iterator[None]:
    """A stage after which every rank has all the iteration's episodes, and ends if any does."""
    yield
    online: Any = ctx
    own = getattr(ctx, "stats", None)
    ctx.finished, episodes, signalled = ranks.anywhere(
        ctx.finished, own is not None and len(own.returns) > 0, signals.current().caught is not None
    )
    if episodes and own is not None:
        online.episodes -= len(own.returns)
        online.count_episodes(merged(ranks.gathered(own)))
    if signalled:
        _share_signal(ctx)


@contextlib.contextmanager
def failing_together(ctx: Context) -> Iterator[None]:
    """A block that raises on every rank if it does on any, so that they can all still save."""
    failure: BaseException | None = None
    try:
        yield
    except BaseException as error:
        failure = error
    if ranks.anywhere(failure is not None)[0]:
        ctx.failed_together = True
        if _share_signal(ctx):
            raise failure or signals.Interrupted
        raise failure or Error("the envs of another rank failed")


def merged(parts: Sequence[Stats]) -> Stats:
    whole = Evaluation.of(parts)
    return Stats(whole.steps, whole.returns, whole.lengths, whole.info, whole.policy_seconds)


def _share_signal(ctx: Context) -> bool:
    """Give every rank the signal that any has had, and say whether there was one."""
    own = signals.current()
    own.caught = max(ranks.gathered(own.caught or 0)) or None
    if own.caught:
        ctx.interrupted = ctx.finished = True
    return own.caught is not None

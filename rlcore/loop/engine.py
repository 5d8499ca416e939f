"""Runs stages."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from rlcore.loop.context import OnlineContext

Stage: TypeAlias = Callable[[OnlineContext], object]


def run(stages: Sequence[Stage], ctx: OnlineContext) -> OnlineContext:
    """Call each stage in turn, over and over, until one has called `ctx.finish()`."""
    while not ctx.finished:
        ctx.begin_iteration()
        for stage in stages:
            stage(ctx)
    return ctx

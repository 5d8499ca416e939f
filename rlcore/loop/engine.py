"""Runs stages."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from types import GeneratorType
from typing import Any, TypeAlias, TypeVar

from rlcore.loop.context import Context

Stage: TypeAlias = Callable[[Any], object]
"""Called with the context on every iteration."""

_ContextT = TypeVar("_ContextT", bound=Context)


def run(stages: Sequence[Stage], ctx: _ContextT) -> _ContextT:
    """Call each stage in turn, over and over, until one has called `ctx.finish()`.

    A stage that yields is resumed after the later ones, last first. A stage with a method
    `running(ctx, stages)` has the context manager which that returns held around the whole run.
    """
    stages = tuple(stages)
    if not stages or not all(map(callable, stages)):
        raise TypeError(f"stages is {stages!r}, expected functions of the context")
    with contextlib.ExitStack() as stack:
        for stage in stages:
            if running := getattr(stage, "running", None):
                stack.enter_context(running(ctx, stages))
        paused: list[Generator[Any, None, Any]] = []
        try:
            while not ctx.finished:
                ctx.begin_iteration()
                for stage in stages:
                    result = stage(ctx)
                    if type(result) is GeneratorType and next(result, paused) is not paused:
                        paused.append(result)
                while paused:
                    if next(paused[-1], paused) is not paused:
                        raise RuntimeError(f"the stage {paused[-1]} yielded twice, expected once")
                    paused.pop()
        finally:
            for generator in reversed(paused):
                generator.close()
    return ctx

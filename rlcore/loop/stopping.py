"""The stages that end a run. One that is already over when it is resumed does no more work."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from rlcore.loop.context import Context, OfflineContext


class _Stop:
    def __call__(self, ctx: Context) -> None:
        if self.reached(ctx):
            ctx.finish()

    @contextlib.contextmanager
    def running(self, ctx: Context, stages: object) -> Iterator[None]:
        self._started = time.monotonic()
        self(ctx)
        yield

    def reached(self, ctx: Context) -> bool:
        raise NotImplementedError


@dataclass
class StopAtSteps(_Stop):
    steps: int

    def reached(self, ctx: Context) -> bool:
        return ctx.steps >= self.steps


@dataclass
class StopAtEpochs(_Stop):
    epochs: int

    def reached(self, ctx: Context) -> bool:
        assert isinstance(ctx, OfflineContext)
        return ctx.epoch >= self.epochs


@dataclass
class StopAtTime(_Stop):
    """Counts wall-clock `seconds` from when this run started or was resumed."""

    seconds: float

    def reached(self, ctx: Context) -> bool:
        return time.monotonic() - self._started >= self.seconds


@dataclass
class StopAtScore(_Stop):
    """Stops once an evaluation's mean is above `score` by two standard errors.

    Without that margin, the first lucky evaluation would stop a policy that is not there yet.
    """

    score: float

    def __post_init__(self) -> None:
        self._judged: object = None

    def reached(self, ctx: Context) -> bool:
        latest = ctx.last_evaluation
        if latest is None or latest is self._judged:
            return False
        self._judged = latest
        return latest.is_clearly_at(self.score)

"""The stage that records a run's progress."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence

import torch

from rlcore.errors import Error
from rlcore.loop.context import OnlineContext

Record = dict[str, float]

_RECENT_EPISODES = 100


class Log:
    """Appends a record to `history`, and hands it to `sinks`, every `seconds` and at evaluations.

    This is where metrics are read from their device, and where a loss that is not finite is caught.
    """

    def __init__(
        self, sinks: Sequence[Callable[[Record], None]] = (), seconds: float = 0.25
    ) -> None:
        self.history: list[Record] = []
        self._sinks, self._seconds = sinks, seconds
        self._returns: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._metrics: list[dict[str, torch.Tensor]] = []
        self._next_time = 0.0

    def __call__(self, ctx: OnlineContext) -> None:
        if ctx.stats is not None:
            self._returns.extend(ctx.stats.returns[-_RECENT_EPISODES:].tolist())
        self._metrics += [result.metrics for result in ctx.results]
        if time.monotonic() < self._next_time and not (ctx.evaluation or ctx.finished):
            return
        self._next_time = time.monotonic() + self._seconds
        record: Record = {
            "steps": ctx.env_steps,
            "episodes": ctx.episodes,
            "updates": ctx.updates,
            "seconds": ctx.seconds,
        }
        if self._returns:
            record["return"] = math.fsum(self._returns) / len(self._returns)
        if ctx.evaluation:
            record["evaluation"] = ctx.evaluation.mean
        record |= self._mean_metrics(ctx.updates)
        self.history.append(record)
        for sink in self._sinks:
            sink(record)

    def _mean_metrics(self, updates: int) -> Record:
        metrics, self._metrics = self._metrics, []
        means = {}
        for name in metrics[0] if metrics else ():
            values = torch.stack([each[name] for each in metrics]).tolist()
            for update, value in enumerate(values, updates - len(values) + 1):
                if not math.isfinite(value):
                    raise Error(f"training diverged: {name} is {value} at update {update}")
            means[name] = math.fsum(values) / len(values)
        return means

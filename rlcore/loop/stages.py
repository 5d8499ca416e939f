"""The stages that collect and learn."""

import time
from dataclasses import dataclass

from rlcore.collector import Collector, Stats
from rlcore.learners import Learner
from rlcore.loop.context import OnlineContext
from rlcore.policies import EpsilonGreedyPolicy
from rlcore.replay import ReplayBuffer


@dataclass
class WarmUp:
    """Fills replay with random steps, once. They count as steps, but their episodes do not."""

    collector: Collector
    steps: int

    def __call__(self, ctx: OnlineContext) -> None:
        if ctx.env_steps < self.steps:
            start = time.perf_counter()
            ctx.env_steps += self.collector.collect(steps=self.steps, random=True).steps
            ctx.seconds += time.perf_counter() - start


@dataclass
class Explore:
    """Moves the policy's epsilon linearly from `start` to `end` over `steps`."""

    policy: EpsilonGreedyPolicy
    start: float
    end: float
    steps: float

    def __call__(self, ctx: OnlineContext) -> None:
        progress = ctx.env_steps / self.steps if ctx.env_steps < self.steps else 1.0
        self.policy.epsilon = self.start + progress * (self.end - self.start)


@dataclass
class AnnealLearningRate:
    """Lowers the learning rate linearly, to 0 at `steps`."""

    learner: Learner
    steps: int

    def __call__(self, ctx: OnlineContext) -> None:
        self.learner.optimizer.lr.fill_(
            self.learner.config.lr * max(1 - ctx.env_steps / self.steps, 0)
        )


@dataclass
class Collect:
    """Collects `steps` transitions into the collector's buffer."""

    collector: Collector
    steps: int

    def __call__(self, ctx: OnlineContext) -> None:
        start = time.perf_counter()
        _count(ctx, self.collector.collect(steps=self.steps), start)


@dataclass
class Roll:
    """Collects a rollout as the iteration's batch."""

    collector: Collector
    horizon: int

    def __call__(self, ctx: OnlineContext) -> None:
        start = time.perf_counter()
        ctx.batch = self.collector.rollout(self.horizon)
        assert self.collector.stats is not None
        _count(ctx, self.collector.stats, start)


@dataclass
class Learn:
    """Updates on the iteration's batch or, given a buffer, on samples of it.

    With a buffer there is one update for every `steps_per_update` steps that were collected.
    """

    learner: Learner
    buffer: ReplayBuffer | None = None
    steps_per_update: float = 1.0
    _unspent_steps: float = 0.0

    def __call__(self, ctx: OnlineContext) -> None:
        start = time.perf_counter()
        if self.buffer is not None:
            self._learn_from(self.buffer, ctx)
        elif ctx.batch is not None:
            ctx.results.append(self.learner.update(ctx.batch))
            ctx.updates += 1
        ctx.seconds += time.perf_counter() - start

    def _learn_from(self, buffer: ReplayBuffer, ctx: OnlineContext) -> None:
        self._unspent_steps += ctx.stats.steps if ctx.stats else 0
        due, self._unspent_steps = divmod(self._unspent_steps, self.steps_per_update)
        for _ in range(int(due)):
            ctx.batch = buffer.sample(self.learner.config.batch_size)
            result = self.learner.update(ctx.batch)
            if buffer.sampler is not None and result.priorities is not None:
                buffer.update_priorities(ctx.batch.key, result.priorities.numpy(force=True))
            ctx.results.append(result)
            ctx.updates += 1


def _count(ctx: OnlineContext, stats: Stats, start: float) -> None:
    ctx.stats = stats
    ctx.env_steps += stats.steps
    ctx.episodes += len(stats.returns)
    ctx.seconds += time.perf_counter() - start

"""The stages that bring in data."""

import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from rlcore.base import checks, seeding, signals
from rlcore.checkpoints import serialization
from rlcore.collect.collector import Collector
from rlcore.compute import ranks
from rlcore.data.batch import Batch
from rlcore.loop.context import OfflineContext, OnlineContext
from rlcore.loop.multi_rank import failing_together
from rlcore.policies import EpsilonGreedyPolicy
from rlcore.replay.buffer import ReplayBuffer, Tags

_log = logging.getLogger("rlcore")


def _stepping(collector: Collector, ctx: OnlineContext) -> contextlib.AbstractContextManager[None]:
    """Native envs do not hang, and resume exactly only if their iteration is completed."""
    if collector.envs.native and ranks.count() == 1:
        return contextlib.nullcontext()
    return _abandonable(collector, ctx)


@contextlib.contextmanager
def _abandonable(collector: Collector, ctx: OnlineContext) -> Iterator[None]:
    with failing_together(ctx):
        if collector.envs.native:
            yield
        else:
            with signals.current().abandonable():
                yield


@dataclass
class WarmUp:
    """Fills replay once, by `steps` or `episodes`. Its episodes stay out of the training curve.

    Args:
        random: False acts with the policy, for when its state or extras must be stored.
        process: Takes each whole episode, and returns what to store in its place.
    """

    collector: Collector
    _: KW_ONLY
    steps: int | None = None
    episodes: int | None = None
    random: bool = True
    tags: Tags = None
    process: Callable[[Batch], Batch] | None = None

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.episodes is None) or self.collector.buffer is None:
            raise ValueError(
                "a warm-up needs a collector with a buffer, and either steps or episodes"
            )
        self._done = self.steps == 0

    def __call__(self, ctx: OnlineContext) -> None:
        if self._done:
            return
        start = time.perf_counter()
        with _stepping(self.collector, ctx):
            if self.process is None:
                amount = {"steps": self.steps, "episodes": self.episodes}
                steps = self.collector.collect(**amount, random=self.random, tags=self.tags).steps
            else:
                steps = self._collect_and_process(self.process)
        ctx.env_steps += steps * ranks.count()
        ctx.seconds_in["envs"] += time.perf_counter() - start
        self._done = True

    def state_dict(self) -> dict[str, Any]:
        return {"done": self._done}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._done = state["done"]

    def _collect_and_process(self, process: Callable[[Batch], Batch]) -> int:
        buffer, envs, steps = self.collector.buffer, self.collector.envs, 0
        assert buffer is not None
        # One without a buffer, so that only what `process` returns is stored.
        with Collector(
            None if self.random else self.collector.policy,
            envs,
            seed=seeding.derive(envs.first_seed, "warm-up"),
        ) as recorder:
            while steps < (self.steps or 1):
                for episode in recorder.episodes(self.episodes or envs.num_envs):
                    steps += len(episode)
                    buffer.add_episode(process(episode), tags=self.tags)
        return steps


@dataclass
class Explore:
    """Moves the policy's epsilon from `start` to `end` over `steps`, in a line or geometrically."""

    policy: EpsilonGreedyPolicy
    start: float
    end: float
    steps: int
    shape: Literal["linear", "exponential"] = "linear"

    def __post_init__(self) -> None:
        checks.fields(self, checks.fraction, "start", "end")
        checks.one_of("shape", self.shape, ("linear", "exponential"))
        if self.shape == "exponential":
            checks.fields(self, checks.positive, "start", "end")

    def __call__(self, ctx: OnlineContext) -> None:
        progress = ctx.env_steps / self.steps if ctx.env_steps < self.steps else 1.0
        if self.shape == "linear":
            epsilon = self.start + progress * (self.end - self.start)
        else:
            epsilon = self.start * (self.end / self.start) ** progress
        self.policy.epsilon = ctx.exploration["epsilon"] = epsilon


@dataclass
class _Collecting:
    """Checkpoints the collector, its envs and its buffer."""

    _steps = 0

    collector: Collector

    @contextlib.contextmanager
    def running(self, ctx: OnlineContext, stages: object) -> Iterator[None]:
        ctx.envs = self.collector.envs
        yield

    def state_dict(self) -> dict[str, Any]:
        state, buffer = self.collector.state_dict(), self.collector.buffer
        attributes = state["attributes"]
        state["attributes"] = [each for each in attributes if serialization.can_hold(each)]
        if lost := {each[1] for each in attributes} - {each[1] for each in state["attributes"]}:
            _log.warning(
                "a checkpoint cannot hold the env attribute %r; set it again on resuming",
                lost.pop(),
            )
        # Stored, so that a run resumed again later does not play the same episodes once more.
        return {
            "collector": state,
            "buffer": None if buffer is None else serialization.Contents(buffer),
            "seed": seeding.derive(self.collector.envs.first_seed, f"resumed at {self._steps}"),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.collector.buffer is not None:
            self.collector.buffer.restore(state["buffer"])
        if not self.collector.load_state_dict(state["collector"], seed=state["seed"]):
            _log.warning(
                "%s cannot be restored: "
                "open episodes were truncated, and the envs have fresh seeds",
                "envs that failed, or are of another build,"
                if self.collector.envs.native
                else "Python envs",
            )

    def _count(self, ctx: OnlineContext, start: float) -> None:
        stats = self.collector.stats
        assert stats is not None
        ctx.env_steps = self._steps = ctx.env_steps + stats.steps * ranks.count()
        ctx.count_episodes(stats)
        ctx.seconds_in["policy"] += stats.policy_seconds
        ctx.seconds_in["envs"] += time.perf_counter() - start - stats.policy_seconds


@dataclass
class Collect(_Collecting):
    """Collects `steps` transitions into the collector's buffer."""

    steps: int
    tags: Tags = None

    def __call__(self, ctx: OnlineContext) -> None:
        start = time.perf_counter()
        with _stepping(self.collector, ctx):
            self.collector.collect(steps=self.steps, tags=self.tags)
        self._count(ctx, start)


@dataclass
class Roll(_Collecting):
    """Collects a rollout as the iteration's batch."""

    horizon: int

    def __call__(self, ctx: OnlineContext) -> None:
        start = time.perf_counter()
        with _stepping(self.collector, ctx):
            ctx.batch = self.collector.rollout(self.horizon)
        self._count(ctx, start)


class Fetch:
    """Makes the next minibatch of a dataset's shuffled epochs the iteration's batch."""

    def __init__(
        self, data: ReplayBuffer | Batch, batch_size: int, *, seed: int | None = None
    ) -> None:
        self._data, self._batch_size = data, checks.integer("batch_size", batch_size)
        self._seed, self._position = seeding.derive(seed, "epochs"), 0
        self._batches: Iterator[Batch] | None = None
        self._upcoming: Batch | None = None

    def __call__(self, ctx: OfflineContext) -> None:
        start = time.perf_counter()
        if self._batches is None:
            self._batches = itertools.islice(
                self._epoch(seeding.derive(self._seed, str(ctx.epoch))), self._position, None
            )
            self._upcoming = next(self._batches, None)
        if self._upcoming is None:
            raise ValueError("the dataset is empty, or smaller than when the run was checkpointed")
        # One ahead, so that an epoch is counted in the iteration that completes it.
        ctx.batch, self._upcoming = self._upcoming, next(self._batches, None)
        ctx.rows += len(ctx.batch) * ranks.count()
        self._position += 1
        if self._upcoming is None:
            self._batches, self._position = None, 0
            ctx.epoch += 1
        ctx.seconds_in["envs"] += time.perf_counter() - start

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self._seed, "position": self._position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._seed, self._position, self._batches = state["seed"], state["position"], None

    def _epoch(self, seed: int) -> Iterator[Batch]:
        if isinstance(self._data, ReplayBuffer):
            return self._data.epoch(self._batch_size, seed=seed)
        order = np.random.default_rng(seed).permutation(len(self._data))
        return (
            self._data[order[at : at + self._batch_size]]
            for at in range(0, len(order), self._batch_size)
        )

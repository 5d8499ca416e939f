"""The stages that update a learner."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from rlcore import compute
from rlcore.base import checks
from rlcore.checkpoints import serialization
from rlcore.compute import ranks
from rlcore.learners import Learner
from rlcore.loop.context import Context, OnlineContext
from rlcore.loop.sampling import Sampler
from rlcore.replay import Mix, ReplayBuffer

_log = logging.getLogger("rlcore")


@dataclass
class AnnealLearningRate:
    """Lowers the learning rate linearly over `steps`, to the share `end` of what it was."""

    learner: Learner
    steps: int
    end: float = 0.1

    def __call__(self, ctx: Context) -> None:
        self.learner.scale_lr(1 - (1 - self.end) * min(ctx.steps / self.steps, 1))


@dataclass
class DecayLearningRate:
    """Lowers the learning rate as an inverse square root, to half at `steps` and `end` at least."""

    learner: Learner
    steps: int
    end: float = 0.1

    def __call__(self, ctx: Context) -> None:
        self.learner.scale_lr(max((1 + 3 * ctx.steps / self.steps) ** -0.5, self.end))


@dataclass
class Learn:
    """Updates on the iteration's batch or, given a buffer, on samples of it.

    With a buffer there is one update for every `steps_per_update` steps that were collected, up
    to `most` in an iteration, and the learner's priorities are written back. A buffer's own
    `RateLimit` sets the pace instead.
    """

    learner: Learner
    buffer: ReplayBuffer | Mix | None = None
    _: KW_ONLY
    steps_per_update: float = 1.0
    most: int | None = None

    def __post_init__(self) -> None:
        checks.positive("steps_per_update", self.steps_per_update)
        self._unspent_steps, self._ready = 0.0, False
        self._sampler = None if self.buffer is None else Sampler(self.learner, self.buffer)

    def __call__(self, ctx: Context) -> None:
        start, ctx.updating = time.perf_counter(), True
        self.learner.anneal(ctx.steps)
        if self.buffer is not None:
            self._learn_from(self.buffer, ctx)
        elif ctx.batch is not None:
            ctx.results.append(self.learner.update(ctx.batch))
            ctx.updates += 1
        ctx.updating = False
        ctx.seconds_in["learner"] += time.perf_counter() - start

    @contextlib.contextmanager
    def running(self, ctx: Context, stages: object) -> Iterator[None]:
        ctx.learner = ctx.learner or self.learner
        yield

    def state_dict(self) -> dict[str, Any]:
        serialization.require_finite(self.learner, f"after update {self.learner.updates}")
        return {
            "learner": dict(self.learner.state_dict()),
            "unspent_steps": self._unspent_steps,
            "buffers": [serialization.Contents(buffer) for buffer in self._buffers()],
            "mix": self.buffer.random_state if isinstance(self.buffer, Mix) else None,
            **compute.random_state(self.learner.device),
            "priorities": self._sampler and self._sampler.unwritten(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        try:
            self.learner.load_state_dict(state["learner"])
        except RuntimeError as error:
            raise ValueError(
                f"the checkpoint's weights do not fit; pass the same net= again: {error}"
            ) from error
        if "buffers" not in state:
            lost = "envs" if self.buffer is None else "envs and replay"
            _log.warning("the run was saved by run.save, so its %s start afresh", lost)
            return
        self._unspent_steps = state["unspent_steps"]
        for buffer, path in zip(self._buffers(), state["buffers"], strict=True):
            buffer.restore(path)
        if isinstance(self.buffer, Mix):
            self.buffer.random_state = state["mix"]
        compute.set_random_state(state, self.learner.device)
        if self._sampler is not None:
            self._sampler.restore(state.get("priorities"))

    def _buffers(self) -> tuple[ReplayBuffer, ...]:
        if isinstance(self.buffer, Mix):
            return self.buffer.buffers
        return () if self.buffer is None else (self.buffer,)

    def _learn_from(self, buffer: ReplayBuffer | Mix, ctx: Context) -> None:
        if not isinstance(ctx, OnlineContext):
            raise ValueError(
                "Learn with a buffer keeps pace with collection; "
                "offline, use Fetch(buffer) and then Learn(learner)"
            )
        self._unspent_steps += ctx.stats.steps if ctx.stats else 0
        self._ready = self._ready or not ranks.anywhere(not buffer.ready)[0]
        if not self._ready:
            return
        assert self._sampler is not None
        for _ in self._due():
            ctx.batch = sample = self._sampler.sample()
            ctx.results.append(result := self.learner.update(sample))
            ctx.updates += 1
            self._sampler.prioritize(sample, result.priorities)

    def _due(self) -> Iterator[object]:
        """Once for each update to do now."""
        due, self._unspent_steps = divmod(self._unspent_steps, self.steps_per_update)
        for buffer in self._buffers():
            if limit := buffer.settings.rate_limit:
                # For the steps so far alone, so that the iteration ends however fast they come.
                allowed = (buffer.counts().added - limit.warm_up) * limit.samples_per_insert
                while buffer.counts().sampled < allowed:
                    yield None
                return
        yield from range(int(min(due, self.most or due)))


@dataclass
class Pretrain:
    """Makes `updates` updates on shuffled passes over a buffer, once."""

    learner: Learner
    buffer: ReplayBuffer
    updates: int

    def __post_init__(self) -> None:
        self._left = checks.count("updates", self.updates)

    def __call__(self, ctx: Context) -> None:
        start, ctx.updating = time.perf_counter(), True
        while self._left and self.buffer.ready:
            for batch in itertools.islice(
                self.buffer.epoch(self.learner.config.batch_size), self._left
            ):
                ctx.results.append(self.learner.update(batch))
                ctx.updates, self._left = ctx.updates + 1, self._left - 1
        ctx.updating = False
        ctx.seconds_in["learner"] += time.perf_counter() - start

    def state_dict(self) -> dict[str, Any]:
        return {"left": self._left}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._left = state["left"]

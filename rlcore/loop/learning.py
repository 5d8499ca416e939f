"""The stages that update a learner."""

import time
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch

from rlcore import checkpoint, checks
from rlcore.learners import Learner
from rlcore.loop.context import Context, OnlineContext
from rlcore.replay import Mix, ReplayBuffer


@dataclass
class AnnealLearningRate:
    """Lowers the learning rate linearly over `steps`, to the share `end` of what it was."""

    learner: Learner
    steps: int
    end: float = 0.1

    def __call__(self, ctx: Context) -> None:
        self.learner.scale_lr(1 - (1 - self.end) * min(ctx.steps / self.steps, 1))


@dataclass
class Learn:
    """Updates on the iteration's batch or, given a buffer, on samples of it.

    With a buffer there is one update for every `steps_per_update` steps that were collected, and
    the learner's priorities are written back.
    """

    learner: Learner
    buffer: ReplayBuffer | Mix | None = None
    _: KW_ONLY
    steps_per_update: float = 1.0

    def __post_init__(self) -> None:
        checks.positive("steps_per_update", self.steps_per_update)
        self._unspent_steps = 0.0

    def __call__(self, ctx: Context) -> None:
        start = time.perf_counter()
        if self.buffer is not None:
            self._learn_from(self.buffer, ctx)
        elif ctx.batch is not None:
            ctx.results.append(self.learner.update(ctx.batch))
            ctx.updates += 1
        ctx.seconds_in["learner"] += time.perf_counter() - start

    def state_dict(self) -> dict[str, Any]:
        checkpoint.require_finite(self.learner, f"after update {self.learner.updates}")
        return {
            "learner": dict(self.learner.state_dict()),
            "unspent_steps": self._unspent_steps,
            "buffers": [checkpoint.Contents(buffer) for buffer in self._buffers()],
            "mix": self.buffer._rng.bit_generator.state if isinstance(self.buffer, Mix) else None,
            # Dropout in a user's own module draws from it.
            "torch": torch.get_rng_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        try:
            self.learner.load_state_dict(state["learner"])
        except RuntimeError as error:
            raise ValueError(
                f"the checkpoint's weights do not fit; pass the same net= again: {error}"
            ) from error
        self._unspent_steps = state["unspent_steps"]
        for buffer, path in zip(self._buffers(), state["buffers"], strict=True):
            buffer._restore(path)
        if isinstance(self.buffer, Mix):
            self.buffer._rng.bit_generator.state = state["mix"]
        torch.set_rng_state(state["torch"])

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
        stats = ctx.stats
        due, self._unspent_steps = divmod(
            self._unspent_steps + (stats.steps if stats else 0), self.steps_per_update
        )
        prioritized = isinstance(buffer, Mix) or buffer.sampler is not None
        for _ in range(int(due)):
            ctx.batch = buffer.sample(self.learner.config.batch_size)
            ctx.results.append(result := self.learner.update(ctx.batch))
            ctx.updates += 1
            if prioritized and result.priorities is not None:
                buffer.update_priorities(ctx.batch.key, result.priorities.numpy(force=True))

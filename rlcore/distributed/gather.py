"""The stage that gives actors the policy, and takes in what they collect."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from rlcore.base import seeding
from rlcore.collect.stats import Stats
from rlcore.data.batch import Rollout
from rlcore.data.nest import map_leaves
from rlcore.distributed import weights
from rlcore.distributed.actor import STATE_EXTRA, ActorConfig, Chunk, tags_for
from rlcore.distributed.local import LocalActors
from rlcore.errors import missing_extra
from rlcore.learners import Learner
from rlcore.loop import OnlineContext
from rlcore.loop.multi_rank import merged
from rlcore.replay import ReplayBuffer
from rlcore.replay.settings import TRANSITION

_log = logging.getLogger("rlcore")

# Steps reach shared replay unannounced, so they are looked for more often than messages are.
_SHARED_POLL_SECONDS, _POLL_SECONDS = 0.001, 0.1
_LONG_WAIT_SECONDS = 30.0
_NOTHING = Stats(0, np.zeros(0), np.zeros(0, np.int64), {}, 0.0)


class Transport(Protocol):
    is_local: bool

    def start(self) -> None: ...
    def publish(self, weights: weights.Weights) -> bool: ...
    def receive(self, timeout: float) -> list[Chunk]: ...
    def close(self) -> None: ...


class Gather:
    """Waits for new steps in `buffer` or, without one, makes a rollout per actor the batch.

    The first call also waits out the warm-up. `ctx.exploration["lag"]` is how many updates behind
    the learner the actors' policies were.
    """

    def __init__(
        self,
        learner: Learner,
        job: ActorConfig,
        buffer: ReplayBuffer | None,
        seed: int,
        ray: str | None,
    ) -> None:
        self._learner, self._config, self._buffer, self._seed, self._ray = (
            learner,
            job,
            buffer,
            seed,
            ray,
        )
        self._counted, self._lag = 0, 0.0
        self._published: object = None
        self._early: list[Chunk] = []

    @contextlib.contextmanager
    def running(self, ctx: OnlineContext, stages: object) -> Iterator[None]:
        self._started, self._silences = False, _Silences(self._config.actors)
        with contextlib.closing(
            self._transport(seeding.derive(self._seed, f"at {ctx.steps}"))
        ) as actors:
            self._actors = actors
            yield

    def __call__(self, ctx: OnlineContext) -> None:
        start, learner = time.perf_counter(), self._learner
        warm_up = getattr(learner.config, "warm_up", 0)
        warming = self._counted < warm_up
        if not warming or learner.policy.recurrent or not learner.config.random_warm_up:
            self._publish()
        if not self._started:
            self._actors.start()
            self._started = True

        if self._buffer is None:
            chunks = self._rollouts(ctx)
            steps = sum(chunk.stats.steps for chunk in chunks)
        else:
            chunks = self._steps(ctx, self._buffer, max(self._counted + 1, warm_up))
            steps = self._buffer.counts().added - self._counted
        self._counted += steps
        ctx.env_steps += steps
        if not warming:
            stats = merged([chunk.stats for chunk in chunks]) if chunks else _NOTHING
            ctx.count_episodes(dataclasses.replace(stats, steps=steps))
        if versions := [chunk.version for chunk in chunks if chunk.version >= 0]:
            self._lag = learner.updates - sum(versions) / len(versions)
        ctx.exploration["lag"] = self._lag
        ctx.seconds_in["envs"] += time.perf_counter() - start

    def state_dict(self) -> dict[str, Any]:
        return {"counted": self._counted}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._counted = state["counted"]
        _log.warning("actors cannot be restored: open episodes were truncated, with fresh seeds")

    def _transport(self, seed: int) -> Transport:
        if self._ray is None:
            return LocalActors(self._config, self._learner.policy, self._buffer, seed)
        try:
            from rlcore.distributed.cluster import RayActors
        except ModuleNotFoundError as error:
            raise missing_extra("Ray", "ray") from error
        return RayActors(self._config, self._ray, seed)

    def _publish(self) -> None:
        learner = self._learner
        current = learner.updates, getattr(learner.policy, "epsilon", None)
        if current != self._published and self._actors.publish(
            weights.pack(learner.policy, learner.updates)
        ):
            self._published = current

    def _steps(self, ctx: OnlineContext, buffer: ReplayBuffer, wanted: int) -> list[Chunk]:
        shared, chunks = self._actors.is_local, []
        for timeout in _patiently(ctx, _SHARED_POLL_SECONDS if shared else _POLL_SECONDS):
            for chunk in self._receive(timeout):
                if chunk.rollout is not None:
                    self._store(buffer, chunk, chunk.rollout)
                chunks.append(dataclasses.replace(chunk, rollout=None))
            if buffer.counts().added >= wanted:
                break
        return chunks

    def _rollouts(self, ctx: OnlineContext) -> list[Chunk]:
        count = self._config.actors
        for timeout in _patiently(ctx, _POLL_SECONDS):
            if len(self._early) >= count:
                chunks, self._early = self._early[:count], self._early[count:]
                ctx.batch = _side_by_side([c.rollout for c in chunks if c.rollout is not None])
                return chunks
            self._early += self._receive(timeout)
        return []

    def _receive(self, timeout: float) -> list[Chunk]:
        chunks = self._actors.receive(timeout)
        self._silences.update(chunks)
        for chunk in chunks:
            if chunk.after_gap and self._buffer is not None:
                self._buffer.truncate(self._config.streams(chunk.actor))
        return chunks

    def _store(self, buffer: ReplayBuffer, chunk: Chunk, rollout: Rollout) -> None:
        tags, streams = (
            tags_for(self._config, chunk.version),
            np.array(self._config.streams(chunk.actor)),
        )
        for row in range(len(rollout)):
            step = rollout[row]
            fields = {n: step[n] for n in buffer.fields if n in step and n not in tags}
            buffer.binding.add(
                tuple(step[name] for name in TRANSITION),
                fields,
                buffer.field_constants(tags, fields),
                vars(step).get(STATE_EXTRA),
                None,
                streams,
                step.first,
                step.restarted,
            )


def _patiently(ctx: OnlineContext, seconds: float) -> Iterator[float]:
    """How long to wait at each try, until the run is interrupted. The first try does not wait."""
    yield 0.0
    while not ctx.finished:
        yield seconds


class _Silences:
    """Says which actors have not been heard from for long, at ever longer intervals."""

    def __init__(self, actors: int) -> None:
        self._looked, self._clock = time.monotonic(), 0.0
        self._heard, self._patience = np.zeros(actors), np.full(actors, _LONG_WAIT_SECONDS)

    def update(self, chunks: Sequence[Chunk]) -> None:
        # While the learner evaluates or saves, the actors are held back through no fault of theirs.
        earlier, self._looked = self._looked, time.monotonic()
        self._clock += min(self._looked - earlier, 1.0)
        for chunk in chunks:
            self._heard[chunk.actor] = self._clock
        for actor in np.flatnonzero(self._clock - self._heard > self._patience):
            _log.warning(
                "actor %d has sent nothing for %.0f s: its env is slow or hung, "
                "or it has no machine",
                actor,
                self._patience[actor],
            )
            self._patience[actor] *= 4


def _side_by_side(rollouts: Sequence[Rollout]) -> Rollout:
    # A policy's extras may change with its weights, of which actors have different versions.
    names = [name for name in vars(rollouts[0]) if all(name in each for each in rollouts)]
    shared = ({name: each[name] for name in names} for each in rollouts)
    fields = map_leaves(lambda *parts: np.concatenate(parts, 1), *shared)
    joined = Rollout.unchecked(fields, fields["reward"].shape)
    states = [rollout.state for rollout in rollouts]
    joined.state = None if states[0] is None else np.concatenate(states)
    return joined

"""One actor: a pool, a copy of the policy and a collector, whatever carries its steps away."""

import dataclasses
import pickle
import traceback
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import torch

from rlcore import _core
from rlcore.base import seeding
from rlcore.collect.collector import Collector
from rlcore.collect.stats import Stats
from rlcore.configs import Config
from rlcore.data.batch import Rollout
from rlcore.data.nest import Nest, map_leaves
from rlcore.distributed.weights import Weights, unpack
from rlcore.envs import Pool, Step, interpreter
from rlcore.envs.config import PoolConfig
from rlcore.errors import EnvError, Error
from rlcore.learners import Learner
from rlcore.nets.encoders import EncoderFactory
from rlcore.policies import EpsilonGreedyPolicy, NetworkPolicy
from rlcore.policies.greedy import spread_epsilon
from rlcore.replay import ReplayBuffer
from rlcore.replay.settings import BufferSettings

VERSION_FIELD = "policy_version"
"""Replay's field for how many updates the policy that acted had had, or -1 if none acted."""

STATE_EXTRA = "acted_from"
LOSS_NOTICE = "%s; its open episodes are truncated, and a new one takes its place"


@dataclass(frozen=True)
class ActorConfig:
    """What every actor of a run is told."""

    kind: type[Learner]
    config: Config
    net: EncoderFactory | None
    pool: PoolConfig
    actors: int
    replay: BufferSettings | None
    warm_up_tags: dict[str, Any]

    @classmethod
    def of(
        cls,
        learner: Learner,
        envs: Pool,
        net: EncoderFactory | None,
        actors: int,
        buffer: ReplayBuffer | None = None,
        warm_up_tags: dict[str, Any] | None = None,
    ) -> "ActorConfig":
        pool = envs.config
        if pool.is_ready_made:
            raise ValueError("each actor builds its own envs, so env must be an id or a factory")
        if pool.workers is None:
            # The actor is already a process of its own.
            pool = dataclasses.replace(pool, workers=int(pool.supervised))
        replay = None if buffer is None else buffer.settings
        return cls(type(learner), learner.config, net, pool, actors, replay, warm_up_tags or {})

    def streams(self, actor: int) -> range:
        return range(actor * self.config.num_envs, (actor + 1) * self.config.num_envs)

    def pickled(self) -> bytes:
        try:
            return pickle.dumps((interpreter.pickle_registry(), cloudpickle.dumps(self)))
        except Exception as error:
            raise TypeError(f"env, net or learner cannot be sent to an actor ({error})") from error

    @staticmethod
    def unpickled(data: bytes) -> "ActorConfig":
        registry, job = pickle.loads(data)
        interpreter.register(registry)
        return pickle.loads(job)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Chunk:
    """One horizon of one actor's envs."""

    actor: int
    life: int
    """Differs for each process that has been this actor."""
    serial: int
    """Counts the chunks of a life."""
    version: int
    stats: Stats
    rollout: Rollout | None
    """The steps, or None if they have gone straight into shared replay."""
    after_gap: bool = False
    """The actor's chunk before this one never arrived, so its open episodes do not go on here."""


class Actor:
    """Acts at random until it is first given weights."""

    def __init__(
        self, job: ActorConfig, index: int, life: int, seed: int, buffer: ReplayBuffer | None = None
    ) -> None:
        self._job, self._index, self._life, self._serial, self.version = job, index, life, 0, -1
        # By the life too, or a replacement would play its predecessor's first episodes again.
        seed = seeding.derive(seed, f"actor {index}, life {life}")
        torch.set_num_threads(1)
        _core.set_kernel_threads(1)
        interpreter.seed_globals(seed)
        self._envs = Pool(job.pool, seed)
        self._policy = job.kind(self._envs.spec, job.config, net=job.net, seed=seed).policy
        streams = None if buffer is None else job.streams(index)
        self._collector = Collector(
            None, self._envs, buffer, streams=streams, seed=seed, random_hold=job.config.random_hold
        )

    def adopt(self, weights: Weights) -> None:
        job, policy = self._job, self._policy
        unpack(weights, policy)
        if isinstance(policy, EpsilonGreedyPolicy):
            spread = getattr(job.config, "epsilon_spread", None)
            spread = 1 if spread is None else spread
            policy.epsilon = spread_epsilon(weights.epsilon, spread, self._index, job.actors)
            policy.spread = 0
        if self.version < 0:
            ships_states = policy.recurrent and job.replay and self._collector.buffer is None
            self._collector.policy = _ShowingState(policy) if ships_states else policy
        self.version = weights.version

    def collect(self) -> Chunk:
        collector, config, rollout = self._collector, self._job.config, None
        if collector.buffer is None:
            rollout = collector.rollout(config.horizon)
        else:
            tags = tags_for(self._job, self.version)
            collector.collect(steps=config.horizon * config.num_envs, tags=tags)
        assert collector.stats is not None
        self._serial += 1
        return Chunk(self._index, self._life, self._serial, self.version, collector.stats, rollout)

    def close(self) -> None:
        self._envs.close()


def tags_for(job: ActorConfig, version: int) -> dict[str, Any]:
    return {VERSION_FIELD: version} | (job.warm_up_tags if version < 0 else {})


def reported(error: BaseException, index: int) -> Error:
    """An actor's failure in a form that the learner can load, traceback included."""
    known = isinstance(error, EnvError)
    summary = f"actor {index}: {error}" if known else f"actor {index} raised {error!r}"
    if (cause := error.__cause__ if known else error) is not None:
        summary += "\n\nIn the actor:\n" + "".join(traceback.format_exception(cause)).rstrip()
    return EnvError(summary, error.env_index) if isinstance(error, EnvError) else Error(summary)


class _ShowingState:
    """A recurrent policy whose extras include the state that each step was taken from."""

    def __init__(self, policy: NetworkPolicy) -> None:
        self._policy, self.initial_state = policy, policy.initial_state

    def act(self, step: Step, state: Nest, *, explore: bool) -> tuple[Nest, Nest, dict[str, Nest]]:
        before = map_leaves(np.array, state)
        action, state, extras = self._policy.act(step, state, explore=explore)
        return action, state, extras | {STATE_EXTRA: before}

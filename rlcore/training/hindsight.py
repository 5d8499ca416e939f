"""Decides whether a run has hindsight replay, and finds its env's functions for that."""

import contextlib
import logging
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rlcore import loop
from rlcore.collect.collector import Collector
from rlcore.configs import OffPolicyConfig
from rlcore.envs import Pool, access
from rlcore.envs.config import PoolConfig
from rlcore.envs.factory import EnvFactory
from rlcore.envs.resolving import resolve_env
from rlcore.errors import EnvError
from rlcore.replay import Hindsight
from rlcore.replay.goals import ACHIEVED, DESIRED, GoalFunction, has_goals, require_goals
from rlcore.replay.hindsight import DEFAULT_GOALS, Relabeller
from rlcore.replay.settings import BufferSettings

_log = logging.getLogger("rlcore")

_PROBE_STEPS = 100


class GoalEnv:
    """An env in the learner's process whose functions relabel, so that no worker is asked.

    As a stage, it gives that env the attributes that are set on the pool's first.
    """

    def __init__(
        self, stack: contextlib.ExitStack, envs: Pool, config: OffPolicyConfig, strict: bool
    ) -> None:
        require_goals(envs.spec.observation_space)
        self._envs, self._revision = envs, 0
        self._env, spare = _local_env(stack, envs)
        self._follow()
        reward, terminated = (self._method(f"compute_{name}") for name in ("reward", "terminated"))
        if reward is None:
            raise ValueError("the env has no compute_reward")
        goals = config.hindsight or DEFAULT_GOALS
        self.hindsight = Hindsight(reward, terminated, goals=goals, strict=strict)
        settings = BufferSettings(1, envs.spec, 1, 1, None, None, config.frame_stack, {}, None)
        relabeller = Relabeller(self.hindsight, settings)
        if spare is not None:
            # An env that fails here does so again in the pool, which reports or restarts it.
            with contextlib.suppress(EnvError), Collector(None, spare, seed=0) as collector:
                relabeller.check(vars(collector.rollout(_PROBE_STEPS).flatten()))

    def __call__(self, ctx: loop.Context) -> None:
        self._follow()

    def _follow(self) -> None:
        if self._revision != self._envs.revision:
            self._revision = self._envs.revision
            for (index, name), value in self._envs.attributes.items():
                if index == 0:
                    access.add_attr(self._env, name, value)

    def _method(self, name: str) -> GoalFunction | None:
        """The outermost layer's method, unless there is none or it is left abstract."""
        found = (getattr(layer, name, None) for layer in access.layers(self._env))
        if (method := next(filter(callable, found), None)) is None:
            return None
        space: Any = self._envs.spec.observation_space
        try:
            with np.errstate(all="ignore"):
                method(*(np.zeros(space[k].shape, space[k].dtype) for k in (ACHIEVED, DESIRED)), {})
        except Exception as error:
            # Any other is for real steps to show.
            return None if isinstance(error, NotImplementedError) else method
        return method


def goal_env(
    stack: contextlib.ExitStack, envs: Pool | None, config: Any, asked: bool
) -> GoalEnv | None:
    """The run's source of hindsight, or None. If that was `asked` for, a failure is an error."""
    if not isinstance(config, OffPolicyConfig) or config.hindsight == 0:
        return None
    if not (asked or (envs and has_goals(envs.spec.observation_space))):
        return None
    try:
        if envs is None:
            raise ValueError("a dataset is read as it is; give its buffer hindsight=Hindsight(...)")
        return GoalEnv(stack, envs, config, asked)
    except ValueError as error:
        if asked:
            raise ValueError(f"hindsight is {config.hindsight}, but {error}") from error
        _log.warning("hindsight is off: %s", error)
        return None


def _local_env(stack: contextlib.ExitStack, envs: Pool) -> tuple[Any, Pool | None]:
    """An env like the pool's first, with a pool of it alone if it is free to be stepped."""
    config, vector = envs.config, envs.config.env.vector_env
    if vector is None:
        factory = config.factories[0]
        if config.is_ready_made:
            return factory.build(0) if envs.workers else _first_env(envs), None
    elif isinstance(base := vector.unwrapped, AsyncVectorEnv):
        factory = EnvFactory(base.env_fns[0], {}, ())
    else:
        return base.envs[0] if isinstance(base, SyncVectorEnv) else vector, None
    alone = PoolConfig(resolve_env(factory.source), [factory], config.info, 0, False, None, 0)
    spare = stack.enter_context(Pool(alone, seed=0))
    # An env that may hang or crash steps only in workers, and is checked on the warm-up.
    return _first_env(spare), None if config.supervised else spare


def _first_env(envs: Pool) -> Any:
    return envs.apply([0], lambda env, purpose: env, "the env itself")[0]

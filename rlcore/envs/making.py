"""`make`: from whatever describes an env to a pool."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlcore.base import seeding
from rlcore.data import masks
from rlcore.data.step import InfoKeys, info_spaces
from rlcore.envs.config import PoolConfig
from rlcore.envs.factory import Wrapper
from rlcore.envs.pool import Pool


def make(
    env: Any,
    num_envs: int | None = None,
    *,
    seed: seeding.Seed = None,
    workers: int | None = None,
    native: bool | None = None,
    env_kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    wrappers: Sequence[Wrapper | str] = (),
    info_keys: InfoKeys = (),
    step_timeout: float | None = None,
    restarts: int = 0,
) -> Pool:
    """Build a pool of envs.

    Args:
        env: An id, `"module:factory"`, a class or factory, a list of those, one env instance, a
            Gymnasium vector env, a jit env, or a C++ env: its file's name, or what `envs.compile`
            made of it. A class, factory or instance may be PettingZoo's.
        num_envs: By default 1, or as many as a list or vector env has.
        seed: An int is spread into a stream per env; a list gives env i `reset(seed=seed[i])`.
        workers: Processes, or threads for native envs; 0 stays in the caller. By default the usable
            cores (affinity and cgroup quota, shared among torchrun's ranks), or 0 for an instance.
        native: Whether to run the env's C++ twin. By default, whenever it behaves the same.
            True fails if there is none, and `Pool.native` tells which runs.
        env_kwargs: For `gymnasium.make` or the factory: one dict, or one per env.
        wrappers: Functions from env to env, or their names as "module:name", innermost first.
        info_keys: The info values to bring through: names of numbers, or a space for each name.
            The name "action_mask" needs no space.
        step_timeout: Seconds after which one env's step or reset counts as hung.
        restarts: How many times each worker may be rebuilt after it fails.
    """
    config = PoolConfig.of(
        env,
        num_envs,
        workers=workers,
        native=native,
        env_kwargs=env_kwargs,
        wrappers=wrappers,
        info_keys=info_keys,
        step_timeout=step_timeout,
        restarts=restarts,
    )
    pool = Pool(config, seed)
    # Without its masks, even random play would break a game's rules.
    return _with_masks(pool, seed) if pool.agents else pool


def pool_with_masks(
    config: PoolConfig,
    seed: int | None = None,
    check_actions: Callable[[Any], object] | None = None,
) -> Pool:
    """A pool that also brings through any action mask from the envs' info or method.

    `check_actions` is given the action space before the search for masks steps any env.
    """
    return _with_masks(Pool(config, seed), seed, check_actions)


def _with_masks(
    pool: Pool, seed: seeding.Seed, check_actions: Callable[[Any], object] | None = None
) -> Pool:
    config = pool.config
    with contextlib.ExitStack() as closing:
        closing.enter_context(pool)
        if check_actions and not pool.agents:
            check_actions(pool.spec.action_space)
        if not pool.omits_action_masks:
            closing.pop_all()
            return pool
        if config.is_ready_made and not pool.workers:
            # Closing this pool would close the very envs that the next one is to step.
            pool.disown_envs()
    return Pool(dataclasses.replace(config, info=config.info | info_spaces([masks.KEY])), seed)

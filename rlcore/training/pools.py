"""Opens the pools that a run collects from and evaluates on."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from rlcore.envs import Pool, compiling, inspection
from rlcore.envs.config import PoolConfig
from rlcore.envs.making import pool_with_masks
from rlcore.envs.record import EnvRecord
from rlcore.envs.resolving import ResolvedEnv, resolve_env
from rlcore.errors import Error
from rlcore.replay import ReplayBuffer


def resolved(env: Any) -> Pool | ResolvedEnv:
    """A pool as it is, and any other `env` argument with its names looked up."""
    return env if isinstance(env, Pool) else resolve_env(env)


def as_source(env: Any) -> Any:
    """`train`'s `env` as a pool, a resolved env, a buffer, or the Path of a dataset."""
    if isinstance(env, os.PathLike) and os.fspath(env).endswith(compiling.SUFFIXES):
        env = os.fspath(env)
    if isinstance(env, str) and env.lower().endswith((".npz", ".h5", ".hdf5", ".replay")):
        env = Path(env)
    return env if is_dataset(env) else resolved(env)


def is_dataset(env: Any) -> bool:
    return isinstance(env, ReplayBuffer | os.PathLike)


def open_pool(
    stack: contextlib.ExitStack,
    env: Pool | ResolvedEnv,
    num_envs: int,
    options: dict[str, Any],
    saved: EnvRecord | None,
    seed: int,
    reseed: bool = False,
    find_masks: bool = True,
    check_actions: Callable[[Any], object] | None = None,
) -> Pool:
    """A pool of `num_envs`, unless `env` has a size of its own. `saved` has the other options.

    One that is made here is closed with `stack`. A pool of the user's is given the seed if it has
    none, or with `reseed`. `find_masks` is off for a run that has trained without any.
    `check_actions` sees the space before an env steps.
    """
    if not isinstance(env, Pool):
        if saved and env.sources:
            options = saved.make_options(env.sources[0]) | options
        sized = env.size or isinstance(options.get("env_kwargs"), list | tuple)
        config = PoolConfig.of(env, None if sized else num_envs, **options)
        pool = pool_with_masks(config, seed, check_actions) if find_masks else Pool(config, seed)
        return stack.enter_context(pool)
    for name in options:
        raise ValueError(f"{name} does not apply to a pool, which is already built")
    if check_actions and not env.agents:
        check_actions(env.spec.action_space)
    if env.first_seed is None or reseed:
        env.seed_next_reset(seed)
    if find_masks and env.omits_action_masks:
        raise ValueError(
            f"{env.name} gives action masks, but the pool leaves it behind; "
            "make the pool with info_keys=['action_mask'], or pass train the env itself"
        )
    return env


def refuse_shared(env: Any, eval_env: Any) -> None:
    """Refuse to evaluate on an env that also collects, under any wrappers."""
    if _objects(env) & _objects(eval_env):
        raise ValueError(
            "eval_env is an env that also collects, whose episodes evaluating would cut; "
            "pass another instance, or a factory as env"
        )


def _objects(env: Any) -> set[Any]:
    """The identity of each env inside it that is already built."""
    if isinstance(env, ResolvedEnv):
        return _objects([*env.sources, env.vector_env])
    if isinstance(env, list | tuple):
        return set().union(*map(_objects, env))
    if isinstance(env, VectorEnv):
        return {id(env.unwrapped)} | _objects(getattr(env.unwrapped, "envs", []))
    if isinstance(env, gymnasium.Env):
        return {id(env.unwrapped)}
    if not isinstance(env, Pool):
        return set()
    found = {id(env)}
    if not (env.native or env.workers):
        # The envs inside some vector envs cannot be reached.
        with contextlib.suppress(Error):
            found.update(env.apply(None, inspection.identity, "its identity"))
    return found

"""The pools that a run collects from and evaluates on. The stack closes only those made here."""

import contextlib
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from rlcore.envs import Pool, inspection
from rlcore.envs.compiling import CompiledEnv
from rlcore.envs.making import make, make_for_training, source_of
from rlcore.envs.record import EnvRecord
from rlcore.errors import Error


def is_buildable(env: Any) -> bool:
    """Whether any number of such envs can be made."""
    kinds = str | CompiledEnv | gymnasium.envs.registration.EnvSpec
    return isinstance(env, kinds) or callable(env)


def open_pool(
    stack: contextlib.ExitStack,
    env: Any,
    num_envs: int,
    options: dict[str, Any],
    saved: EnvRecord | None,
    seed: int,
    reseed: bool = False,
    find_masks: bool = True,
) -> Pool:
    """A pool of `num_envs`, unless `env` has a size of its own. `saved` has the other options.

    A pool of the user's is given the seed if it has none, or with `reseed`. `find_masks` is off
    for a run that has trained without any.
    """
    if not isinstance(env, Pool):
        if saved and not isinstance(env, VectorEnv):
            first = env[0] if isinstance(env, list | tuple) and env else env
            options = saved.make_options(source_of(first)) | options
        sized = not is_buildable(env) or isinstance(options.get("env_kwargs"), list | tuple)
        count, build = None if sized else num_envs, make_for_training if find_masks else make
        return stack.enter_context(build(env, count, seed=seed, **options))
    for name in options:
        raise ValueError(f"{name} does not apply to a pool, which is already built")
    if env._seed is None or reseed:
        env._seed_next_reset(seed)
    if find_masks and env._omits_a_mask:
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
            found.update(env._apply(None, inspection.identity, "its identity"))
    return found

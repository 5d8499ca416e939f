"""The pools that a run collects from and evaluates on. The stack closes only those made here."""

import contextlib
from typing import Any

from rlcore import seeding
from rlcore.envs import Pool, make
from rlcore.replay import ReplayBuffer

_NATIVE_EVAL_ENVS, _PYTHON_EVAL_ENVS = 100, 10


def for_training(stack: contextlib.ExitStack, env: Any, num_envs: int, seed: int) -> Pool:
    """A pool of `num_envs`, unless `env` has a size of its own."""
    if isinstance(env, Pool):
        env._seed_if_unseeded(seed)
        return env
    return stack.enter_context(
        make(env, num_envs if isinstance(env, str) or callable(env) else None, seed=seed)
    )


def for_evaluation(
    stack: contextlib.ExitStack, source: Pool | ReplayBuffer, eval_env: Any, seed: int
) -> Pool | None:
    """None if there is no `eval_env`, and no way to make more of what the run trains on."""
    seed = seeding.derive(seed, "evaluation")
    if eval_env is source:
        raise ValueError("eval_env is the pool that collects, whose episodes evaluating would cut")
    if eval_env is not None:
        envs = for_training(stack, eval_env, _PYTHON_EVAL_ENVS, seed)
        source.spec.require_same_spaces(envs.spec, "eval_env")
        return envs
    if isinstance(source, ReplayBuffer):
        return None
    sibling = source._sibling(_NATIVE_EVAL_ENVS if source.native else _PYTHON_EVAL_ENVS, seed)
    return sibling and stack.enter_context(sibling)

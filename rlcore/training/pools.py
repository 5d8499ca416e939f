"""The pools that a run collects from and evaluates on. The stack closes only those made here."""

import contextlib
from typing import Any

from rlcore import ranks, seeding
from rlcore.envs import Pool
from rlcore.envs.compiling import CompiledEnv
from rlcore.envs.making import make_for_training
from rlcore.evaluation import NATIVE_EVAL_ENVS, PYTHON_EVAL_ENVS
from rlcore.replay import ReplayBuffer


def for_training(stack: contextlib.ExitStack, env: Any, num_envs: int, seed: int) -> Pool:
    """A pool of `num_envs`, unless `env` has a size of its own."""
    if not isinstance(env, Pool):
        count = num_envs if isinstance(env, str | CompiledEnv) or callable(env) else None
        pool = stack.enter_context(make_for_training(env, count, seed=seed))
        pool._belongs_to_run = True
        return pool
    # Every rank runs the same program, and so will have seeded its pool alike.
    if env._seed is None or ranks.rank():
        env._seed_next_reset(seed)
    if env._omits_a_mask:
        raise ValueError(
            f"{env.name} gives an action_mask in its info, but the pool leaves it behind; "
            "make the pool with info_keys=['action_mask'], or pass train the env itself"
        )
    return env


def for_evaluation(
    stack: contextlib.ExitStack, source: Pool | ReplayBuffer, eval_env: Any, seed: int
) -> Pool | None:
    """None if there is no `eval_env`, and no way to make more of what the run trains on."""
    seed = seeding.derive(seed, "evaluation")
    if eval_env is source:
        raise ValueError("eval_env is the pool that collects, whose episodes evaluating would cut")
    if eval_env is not None:
        envs = for_training(stack, eval_env, PYTHON_EVAL_ENVS, seed)
        source.spec.require_same_spaces(envs.spec, "eval_env")
        return envs
    if isinstance(source, ReplayBuffer):
        return None
    sibling = source._sibling(NATIVE_EVAL_ENVS if source.native else PYTHON_EVAL_ENVS, seed)
    return sibling and stack.enter_context(sibling)

"""Where the Python envs of an experiment's runs step."""

import contextlib
import pickle
import random
from typing import Any

import numpy as np
import torch

from rlcore.base import resources
from rlcore.collect.choosing import chooser
from rlcore.envs import interpreter
from rlcore.envs.resolving import ResolvedEnv
from rlcore.training import pools

_PROBED_STEPS = 50
_OF_THE_ENV = ("env_kwargs", "wrappers", "native")


def workers_for(arguments: dict[str, Any], seed: int) -> int:
    """The default number of workers for the runs in this process.

    With one core to itself, a run steps its envs here, and so waits for no worker's imports. But an
    env that draws from a global generator gets its numbers by the worker that it is in, so it keeps
    the workers that the run would have had alone.
    """
    share, envs = resources.own_cores(), (arguments.get(name) for name in ("env", "eval_env"))
    if "workers" in arguments:
        return share
    is_supervised = arguments.get("step_timeout") or arguments.get("restarts")
    named = {name: arguments[name] for name in _OF_THE_ENV if name in arguments}
    if is_supervised or any(
        _draws_from_globals(env, named, seed) for env in envs if isinstance(env, ResolvedEnv)
    ):
        return resources.usable_cores()
    return share if share > 1 else 0


def _draws_from_globals(env: ResolvedEnv, options: dict[str, Any], seed: int) -> bool:
    interpreter.seed_globals(seed)
    before = _global_state()
    try:
        with contextlib.ExitStack() as stack:
            envs = pools.open_pool(stack, env, 1, options | {"workers": 0}, None, seed)
            if envs.native:
                return False
            step, choose = envs.reset(), chooser(None, envs, seed)
            for _ in range(_PROBED_STEPS):
                step = envs.step(choose(step))
    except Exception:
        # The run itself is the one to say what is wrong.
        return True
    return _global_state() != before


def _global_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))

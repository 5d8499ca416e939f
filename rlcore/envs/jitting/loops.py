"""The loops over a slice of envs, as source for Numba.

`kernels` compiles a copy of them for each env, in which the names below stand for that env's own.
"""

from typing import Any

import numpy as np
from numba import types

from rlcore.envs.jitting.primitives import clear, copy, on_stack, pointer_at, record_at, rng_at

# The structs of rlcore/interface.h, with each pointer as a number.
SLICE = np.dtype(
    [
        *((name, np.intp) for name in ("count", "stride", "state", "objects", "parameters")),
        ("same_parameters", np.bool_),
        *((name, np.intp) for name in ("rng", "action", "obs", "reward", "terminated", "fault")),
        *((name, np.intp) for name in ("info", "tables")),
    ],
    align=True,
)
TABLE = np.dtype([("start", np.intp), ("sizes", np.intp, (4,))])
FAULT = np.dtype([("env", np.int64), ("message", "S1024")])
RNG_BYTES = 32

explain = types.ExternalFunction("rlcore_explain", types.void(*[types.intp] * 3))

_EACH_ENVS_OWN: Any = None
KEY = reset = step = observe = inform = params_of = _EACH_ENVS_OWN
STATE = ACTION = OBS = INFO = STATE_BYTES = ACTION_BYTES = OBS_BYTES = INFO_BYTES = _EACH_ENVS_OWN
# A record of the call in progress, from which `faults` can run it again, and offsets in that.
ATTEMPT = ATTEMPT_ACTION = ATTEMPT_STATE = KEPT_BYTES = _EACH_ENVS_OWN


def step_slice(address: int) -> None:
    attempt = on_stack(ATTEMPT)
    try:
        step_each(record_at(address, SLICE), attempt)
    except Exception:
        explain(KEY, address, attempt)


def reset_slice(address: int, listed: int, count: int, options: int) -> None:
    attempt = on_stack(ATTEMPT)
    try:
        reset_each(record_at(address, SLICE), pointer_at(listed, np.uint32), count, attempt)
    except Exception:
        explain(KEY, address, attempt)


def step_each(envs: Any, attempt: int) -> None:
    record_at(attempt, ATTEMPT)["resets"] = False
    rewards, ends = pointer_at(envs["reward"], np.float64), pointer_at(envs["terminated"], np.uint8)
    for index in range(envs["count"]):
        state, rng = begin(envs, index, attempt), rng_at(envs["rng"] + index * RNG_BYTES)
        # A copy, since the env may clip its action in place, and the array is the caller's.
        copy(attempt + ATTEMPT_ACTION, envs["action"] + index * ACTION_BYTES, ACTION_BYTES)
        action, params = (
            record_at(attempt + ATTEMPT_ACTION, ACTION)["value"],
            params_of(envs, index),
        )
        reward, terminated = step(state, action, rng, params)
        rewards[index], ends[index] = reward, terminated != 0
        show(envs, index, state, params)


def reset_each(envs: Any, listed: Any, count: int, attempt: int) -> None:
    record_at(attempt, ATTEMPT)["resets"] = True
    for position in range(count):
        index = np.intp(listed[position])
        clear(envs["objects"] + index * STATE_BYTES, STATE_BYTES)
        state, rng = begin(envs, index, attempt), rng_at(envs["rng"] + index * RNG_BYTES)
        params = params_of(envs, index)
        reset(state, rng, params)
        show(envs, index, state, params)


def begin(envs: Any, index: Any, attempt: int) -> Any:
    state = envs["objects"] + index * STATE_BYTES
    record_at(attempt, ATTEMPT)["index"] = index
    copy(attempt, envs["rng"] + index * RNG_BYTES, RNG_BYTES)
    copy(attempt + ATTEMPT_STATE, state, KEPT_BYTES)
    return record_at(state, STATE)


def show(envs: Any, index: Any, state: Any, params: Any) -> None:
    obs = envs["obs"] + index * OBS_BYTES
    clear(obs, OBS_BYTES)
    observe(state, record_at(obs, OBS)["value"], params)
    if envs["info"]:
        info = envs["info"] + index * INFO_BYTES
        clear(info, INFO_BYTES)
        inform(state, record_at(info, INFO), params)


def parameter(envs: Any, index: int, position: int) -> Any:
    own = 0 if envs["same_parameters"] else index
    return pointer_at(envs["parameters"], np.float64)[position * envs["stride"] + own]

"""Says why a compiled env failed. Compiled code keeps no traceback, so the call is run again as
plain Python, from the state and the random numbers that it began with."""

import ctypes
import math
import traceback
from typing import Any

import llvmlite.binding
import numpy as np

from rlcore.envs.jitting import loops, plain
from rlcore.envs.jitting.definition import Definition
from rlcore.envs.native.backend import generator_of
from rlcore.envs.native.description import VALUE

# Copying more than this before every step would slow an env that touches little of it.
_MOST_KEPT_BYTES = 16_384

definitions: dict[int, Definition] = {}
"""By the key that an env's compiled code gives."""


def attempt_record(definition: Definition) -> np.dtype[Any]:
    state = definition.state if definition.state.itemsize <= _MOST_KEPT_BYTES else np.dtype([])
    fields = [("rng", np.uint64, (4,)), ("index", np.intp), ("resets", np.bool_)]
    return np.dtype([*fields, ("action", definition.action), ("state", state)], align=True)


@ctypes.CFUNCTYPE(None, *[ctypes.c_ssize_t] * 3)
def _explain(key: int, slice_address: int, attempt_address: int) -> None:
    definition, (envs,) = definitions[key], _memory(slice_address, loops.SLICE)
    (attempt,) = _memory(attempt_address, attempt_record(definition))
    (fault,) = _memory(envs["fault"], loops.FAULT)
    doing = "reset" if attempt["resets"] else "step"
    fault["env"] = attempt["index"]
    fault["message"] = f"{doing} raised an exception; jit(compile=False) may show which".encode()
    try:
        with np.errstate(divide="raise", over="ignore", invalid="ignore"):
            _run_again(definition, envs, attempt)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        *_, at = (frame for frame in frames if "rlcore/envs/jitting" not in frame.filename)
        message = f"{doing} raised {error!r} at {at.filename}:{at.lineno}: {at.line}"
        fault["message"] = message.encode()[: loops.FAULT["message"].itemsize - 1]


llvmlite.binding.add_symbol("rlcore_explain", ctypes.cast(_explain, ctypes.c_void_p).value)


def _run_again(definition: Definition, envs: Any, attempt: Any) -> None:
    index, state = attempt["index"], plain.zeros(definition.state)
    rng, params = plain.Rng(generator_of(attempt["rng"])), _params(definition, envs, index)
    if attempt["resets"]:
        plain.call(definition, "reset", params, state, rng)
    elif attempt.dtype["state"].itemsize == definition.state.itemsize:
        state = plain.as_state(definition, attempt["state"])
        size = definition.action.itemsize
        (action,) = _memory(envs["action"] + index * size, (np.record, definition.action)).copy()
        plain.call(definition, "step", params, state, action[VALUE], rng)
    else:
        return
    plain.call(definition, "observe", params, state, plain.zeros(definition.obs)[VALUE])
    if envs["info"]:
        plain.call(definition, "inform", params, state, plain.zeros(definition.info))


def _params(definition: Definition, envs: Any, index: int) -> Any:
    values, tables = {}, definition.tables
    own = 0 if envs["same_parameters"] else index
    for position, name in enumerate(name for name in definition.parameters if name not in tables):
        (value,) = _memory(envs["parameters"] + 8 * (position * envs["stride"] + own), np.float64)
        values[name] = type(definition.parameters[name])(value)
    for position, (name, default) in enumerate(tables.items(), index * len(tables)):
        (view,) = _memory(envs["tables"] + position * loops.TABLE.itemsize, loops.TABLE)
        shape = tuple(view["sizes"][: default.ndim])
        values[name] = _memory(view["start"], default.dtype, shape).copy()
    return definition.Params(**values)


def _memory(address: int, dtype: Any, shape: tuple[int, ...] = (1,)) -> Any:
    size = np.dtype(dtype).itemsize * int(math.prod(shape))
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(int(address)))

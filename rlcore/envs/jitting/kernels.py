"""Compiles a jit env into the two functions of the binary interface, and keeps the result."""

import copy
import re
import types
from pathlib import Path
from typing import Any

import numba
import numpy as np

from rlcore.base import files
from rlcore.envs import compiling
from rlcore.envs.jitting import faults, loops, plain, primitives
from rlcore.envs.jitting.definition import ARGUMENTS, Definition
from rlcore.envs.jitting.functions import Translator, inner
from rlcore.envs.native.description import VALUE
from rlcore.errors import Error

_COMPILED = ("reset", "step", "observe", "inform")
_INNER_LOOPS = ("step_each", "reset_each", "begin", "show", "parameter")
_STYLES = re.compile(r"\x1b\[[0-9;]*m")
# Pools point into the code, so it stays for the rest of the process.
_built: dict[str, "Kernels"] = {}


class Kernels:
    """`step` and `reset` are C callbacks, and `fingerprint` a hash of all that is in them."""

    def __init__(self, definition: Definition, functions: dict[str, Any], fingerprint: str) -> None:
        self.fingerprint = fingerprint
        # Numba keeps its cache beside a source file, and judges it by that file alone.
        stamp = compiling.cache_folder() / f"jit_{fingerprint[:32]}.py"
        if not stamp.is_file():
            for name, function in functions.items():
                _check(definition, name, function)
            with files.replacing(stamp) as file:
                file.write(b"# Numba's cache for one env is in __pycache__, under this name.\n")
        names = vars(loops) | _constants(definition, _key(fingerprint))
        names |= {name: _with_params(definition, name, functions) for name in _COMPILED}

        def own(name: str, **changes: Any) -> Any:
            return types.FunctionType(getattr(loops, name).__code__.replace(**changes), names)

        names |= {name: inner(own(name), forceinline=True) for name in _INNER_LOOPS}
        names["params_of"] = _params_reader(definition, names)
        self.step, self.reset = (
            numba.cfunc(numba.void(*[numba.intp] * count), cache=True)(
                own(name, co_filename=str(stamp))
            )
            for name, count in (("step_slice", 1), ("reset_slice", 4))
        )
        self._names = names


def build(definition: Definition) -> Kernels:
    if numba.config.DISABLE_JIT:
        raise Error("NUMBA_DISABLE_JIT is set; to run a jit env uncompiled, pass compile=False")
    translator = Translator()
    functions = _translated(definition, translator)
    kinds = {name: str(numba.typeof(value)) for name, value in definition.parameters.items()}
    records = definition.state, definition.action, definition.obs, definition.info
    translator.note(records, kinds, list(functions), numba.__version__, np.__version__)
    translator.note([path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))])
    if (fingerprint := translator.digest) not in _built:
        _built[fingerprint] = Kernels(definition, functions, fingerprint)
        again = faults.definitions[_key(fingerprint)] = copy.copy(definition)
        again.functions = _translated(definition, Translator(compiles=False))
    return _built[fingerprint]


def _translated(definition: Definition, translator: Translator) -> dict[str, Any]:
    own: dict[str, Any] = definition.functions
    return {name: translator.function(own[name]) for name in _COMPILED if name in own}


def _key(fingerprint: str) -> int:
    return int(fingerprint[:15], 16)


def _constants(definition: Definition, key: int) -> dict[str, Any]:
    attempt: Any = faults.attempt_record(definition)
    records = {"STATE": definition.state, "ACTION": definition.action}
    records |= {"OBS": definition.obs, "INFO": definition.info}
    return (
        records
        | {f"{name}_BYTES": record.itemsize for name, record in records.items()}
        | {f"ATTEMPT_{name.upper()}": attempt.fields[name][1] for name in ("action", "state")}
        | {"KEY": key, "ATTEMPT": attempt, "KEPT_BYTES": attempt["state"].itemsize}
    )


def _with_params(definition: Definition, name: str, functions: dict[str, Any]) -> Any:
    """The function in a form that takes `params` last, whether or not it wants them."""
    if (function := functions.get(name)) is None:
        return inner(lambda state, info, params: None)
    if definition.takes_params[name]:
        return function
    return inner(lambda *arguments: function(*arguments[:-1]), forceinline=True)


def _params_reader(definition: Definition, names: dict[str, Any]) -> Any:
    """Written as text, since a compiled loop cannot make a tuple of several types."""
    tables, items = list(definition.tables), []
    numbers = [name for name in definition.parameters if name not in tables]
    for name, default in definition.parameters.items():
        if name in numbers:
            items.append(f"{type(default).__name__}(parameter(envs, index, {numbers.index(name)}))")
            continue
        offset = f"(index * {len(tables)} + {tables.index(name)}) * {loops.TABLE.itemsize}"
        view = f"record_at(envs['tables'] + {offset}, TABLE)"
        shape = "".join(f"{view}['sizes'][{axis}], " for axis in range(default.ndim))
        items.append(
            f"read_only(carray(pointer_at({view}['start'], np.{default.dtype}), ({shape})))"
        )
    scope = names | {"Params": definition.Params, "carray": numba.carray}
    scope["read_only"] = primitives.read_only
    made = f"Params({', '.join(items)})" if items else "None"
    return inner(eval(f"lambda envs, index: {made}", scope), forceinline=True)


def _check(definition: Definition, name: str, function: Any) -> None:
    """Compile one function alone, so that an error speaks of nothing but the user's code."""
    code = function.py_func.__code__
    place = f"{code.co_filename}:{code.co_firstlineno}"
    try:
        kinds = {
            "state": numba.from_dtype(definition.state),
            "action": numba.from_dtype(definition.action).typeof(VALUE),
            "obs": numba.from_dtype(definition.obs).typeof(VALUE),
            "info": numba.from_dtype(definition.info),
            "rng": primitives.RNG,
        }
        arguments = [kinds[each] for each in ARGUMENTS[name]]
        if definition.takes_params[name]:
            defaults = definition.Params(**definition.parameters)
            arguments.append(numba.typeof(defaults) if defaults else numba.none)
        function.compile(tuple(arguments))
    except Exception as error:
        message = _STYLES.sub("", str(error)).strip()
        # The first place that Numba names is the innermost, but may be in its own source.
        places = re.findall(r'File "(.+)", line (\d+)', message)
        place = next(
            (":".join(each) for each in places if "numba" not in Path(each[0]).parts), place
        )
        if "of type rng" in message:
            message += "\nrng has uniform(low, high), below(count) and normal(mean, deviation)"
        raise Error(f"{definition.name}.{name} does not compile, at {place}:\n{message}") from None
    result = function.nopython_signatures[-1].return_type
    if name != "step" and result != numba.none:
        raise Error(f"{plain.returns_a_value(definition, name)}, at {place}")
    if name == "step" and not _is_outcome(result):
        raise Error(
            f"{definition.name}.step returns {result}, expected a reward and a bool, at {place}"
        )


def _is_outcome(kind: Any) -> bool:
    flag = numba.types.Boolean | numba.types.Integer
    return (
        isinstance(kind, numba.types.BaseTuple)
        and len(kind) == 2
        and isinstance(kind[0], flag | numba.types.Float)
        and isinstance(kind[1], flag)
    )

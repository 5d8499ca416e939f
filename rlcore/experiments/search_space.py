"""The settings that tuning varies, and the values that it tries for each."""

import json
import math
import os
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from rlcore.base import checks, files
from rlcore.experiments.definition import Definition
from rlcore.replay import ReplayBuffer

Space = dict[str, Any]
"""For each setting a list of values, or a range: `low`, `high` and perhaps `log`."""

_FIXED_BY_A_BUFFER = {"gamma", "n_step"}
_FIXED_BY_FIRST_WEIGHTS = {"hidden", "memory_size", "epsilon_steps"}
_ONLY_ONLINE = {"steps_per_update", "noise_hold", "exploration_noise"}
_ONLY_ONLINE |= {"epsilon_end", "epsilon_steps"}


def search_space(given: Mapping[str, Any] | files.PathLike | None, definition: Definition) -> Space:
    """The space that is given, checked; or else the learner's, less what the arguments fix."""
    if given is None:
        space = _stock(definition)
    else:
        space = files.read_toml(given) if isinstance(given, str | os.PathLike) else dict(given)
        for name in space.keys() & definition.settings.keys():
            raise ValueError(f"{name} is given, but is also in the search space; drop one of them")
    if not space:
        raise ValueError("the search space is empty, so there is nothing to tune")
    return {name: _checked(name, values, definition) for name, values in space.items()}


def suggest(trial: Any, space: Space) -> dict[str, Any]:
    """An Optuna trial's settings. It gives the same ones whenever it is asked."""
    settings = {}
    for name, values in space.items():
        if isinstance(values, dict):
            whole = isinstance(values["low"], int)
            value = (trial.suggest_int if whole else trial.suggest_float)(name, **values)
            settings[name] = value if whole else _rounded(value, **values)
        else:
            # A study stores only scalars.
            by_label = {json.dumps(v) if isinstance(v, list | tuple) else v: v for v in values}
            settings[name] = by_label[trial.suggest_categorical(name, list(by_label))]
    return settings


def _rounded(value: float, low: float, high: float, log: bool) -> float:
    """With only the digits that tell it from its neighbours in the range."""
    scale = min(value, high - low) if log else high - low
    return min(max(round(value, 2 - math.floor(math.log10(scale))), low), high) if scale else value


def _stock(definition: Definition) -> Space:
    tables = tomllib.loads((resources.files(__package__) / "spaces.toml").read_text("utf-8"))
    space, arguments, fixed = Space(), definition.arguments, set(definition.settings)
    for kind in reversed(definition.Config.__mro__):
        space |= tables.get(kind.__name__, {})
    if any(isinstance(arguments.get(name), ReplayBuffer) for name in ("env", "demos")):
        fixed |= _FIXED_BY_A_BUFFER
    if "init" in arguments:
        fixed |= _FIXED_BY_FIRST_WEIGHTS
    if definition.is_offline:
        fixed |= _ONLY_ONLINE
    return {name: values for name, values in space.items() if name not in fixed}


def _checked(name: str, values: Any, definition: Definition) -> Any:
    def as_setting(value: Any) -> Any:
        return getattr(definition.config({name: value}), name)

    if isinstance(values, list | tuple) and values:
        return [as_setting(value) for value in values]
    if not (isinstance(values, Mapping) and {"low", "high"} <= values.keys()):
        raise ValueError(
            f"the search space has {values!r} for {name}, expected a list of values, "
            "or a range such as {low = 1e-4, high = 1e-2, log = true}"
        )
    for key in values:
        checks.one_of(f"key in the range of {name}:", key, ("low", "high", "log"))
    # The config tells a setting that is whole from one whose bounds were written that way.
    low, high = as_setting(values["low"]), as_setting(values["high"])
    checks.number(f"the high end of {name}", high, checks.number(name, low, -math.inf))
    if log := checks.flag(f"log of {name}", values.get("log", False)):
        checks.positive(f"the low end of {name}, on a log scale,", low)
    return {"low": low, "high": high, "log": log}

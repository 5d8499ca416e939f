"""Runs a jit env's source as it stands, as a Gymnasium env."""

from typing import Any

import gymnasium
import numpy as np

from rlcore.data.nest import Nest
from rlcore.data.spec import leaf_spaces
from rlcore.envs.jitting.definition import Definition
from rlcore.envs.native.description import VALUE, named
from rlcore.envs.native.own_envs import metadata_of


class Rng:
    """The draws that compiled code gets from the same generator."""

    def __init__(self, generator: np.random.Generator) -> None:
        self._generator = generator

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        return float(low) + (float(high) - float(low)) * self._generator.random()

    def below(self, count: int) -> int:
        if count < 1:
            raise ValueError(f"rng.below was given {count}, expected at least 1")
        return int(self.uniform(0, count))

    def normal(self, mean: float = 0.0, deviation: float = 1.0) -> float:
        return float(mean) + float(deviation) * self._generator.standard_normal()


def zeros(dtype: np.dtype[Any]) -> Any:
    """A record whose fields are also attributes, as they are in compiled code."""
    return np.zeros(1, (np.record, dtype))[0]


def call(definition: Definition, name: str, params: Any, *arguments: Any) -> Any:
    """One of the env's functions, with `params` if it takes them."""
    return definition.functions[name](*arguments, *[params][: definition.takes_params[name]])


class PlainEnv(gymnasium.Env[Any, Any]):
    """Its attributes are `state` and the parameters."""

    def __init__(self, definition: Definition, render_mode: str | None, **parameters: Any) -> None:
        self._definition, self.render_mode = definition, render_mode
        self.observation_space = definition.spec.observation_space
        self.action_space = definition.spec.action_space
        self.metadata = metadata_of("render" in definition.functions)
        self._obs_leaves = leaf_spaces(self.observation_space)
        self._params: Any = definition.Params(**definition.parameters)
        vars(self).update(definition.parameters)
        for name, value in parameters.items():
            setattr(self, name, value)
        self.state = zeros(definition.state)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "state":
            value = as_state(self._definition, value)
        elif name in getattr(vars(self).get("_params"), "_fields", ()):
            value = self._definition.checked(name, value)
            self._params = self._params._replace(**{name: value})
        super().__setattr__(name, value)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Nest, dict[str, Any]]:
        super().reset(seed=seed)
        for name in options or ():
            raise ValueError(f"options has {name!r}, but {self._definition.name} takes none")
        self.state = zeros(self._definition.state)
        self._call("reset", Rng(self.np_random))
        return self._observe(), self._inform()

    def step(self, action: Nest) -> tuple[Nest, Any, bool, bool, dict[str, Any]]:
        record = zeros(self._definition.action)
        _fill(record, VALUE, action)
        outcome = self._call("step", record[VALUE], Rng(self.np_random))
        if not (
            isinstance(outcome, tuple)
            and len(outcome) == 2
            and np.asarray(outcome[1]).dtype.kind in "biu"
        ):
            raise TypeError(
                f"{self._definition.name}.step returns {outcome!r}, expected a reward and a bool"
            )
        reward, terminated = outcome
        return self._observe(), reward, bool(terminated), False, self._inform()

    def render(self) -> Any:
        return self._call("render") if "render" in self._definition.functions else None

    def _call(self, name: str, *arguments: Any) -> Any:
        result = call(self._definition, name, self._params, self.state, *arguments)
        if result is not None and name not in ("step", "render"):
            raise TypeError(returns_a_value(self._definition, name))
        return result

    def _observe(self) -> Nest:
        obs = zeros(self._definition.obs)[VALUE]
        self._call("observe", obs)
        return _nested(obs, self._obs_leaves)

    def _inform(self) -> dict[str, Any]:
        if not (names := self._definition.info.names):
            return {}
        self._call("inform", info := zeros(self._definition.info))
        return {name: info[name] for name in names}


def as_state(definition: Definition, value: Any) -> Any:
    """A record of its own, from a record or a tuple of the state's fields."""
    records = np.zeros(1, (np.record, definition.state))
    records[0] = value
    return records[0]


def returns_a_value(definition: Definition, name: str) -> str:
    return f"{definition.name}.{name} returns a value, but it should only fill in its argument"


def _fill(record: Any, field: str, value: Nest) -> None:
    if record.dtype[field].names is None:
        record[field] = value
        return
    for _, inner, part in named(value if isinstance(value, dict) else tuple(value)):
        _fill(record[field], inner, part)


def _nested(record: Any, spaces: Nest) -> Nest:
    if not isinstance(spaces, dict | tuple):
        return np.reshape(record, spaces.shape)[()]
    parts = {key: _nested(record[field], part) for key, field, part in named(spaces)}
    return parts if isinstance(spaces, dict) else tuple(parts.values())

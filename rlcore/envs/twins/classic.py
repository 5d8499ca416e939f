"""The C++ twins of Gymnasium's classic-control envs."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlcore import _core
from rlcore.data.spec import Space
from rlcore.envs import access
from rlcore.envs.factory import EnvFactory
from rlcore.envs.native.backend import LONGEST_TIME_LIMIT, NativeBackend
from rlcore.envs.native.description import NativeEnv
from rlcore.envs.twins.originals import NoTwinError, refuse_wrappers_state

# Each twin's original, and the parameter that each of its constructor's keywords sets.
_TWINS = {
    "Acrobot-v1": ("acrobot:AcrobotEnv", {}),
    "CartPole-v1": ("cartpole:CartPoleEnv", {"sutton_barto_reward": "_sutton_barto_reward"}),
    "MountainCar-v0": ("mountain_car:MountainCarEnv", {"goal_velocity": "goal_velocity"}),
    "MountainCarContinuous-v0": (
        "continuous_mountain_car:Continuous_MountainCarEnv",
        {"goal_velocity": "goal_velocity"},
    ),
    "Pendulum-v1": ("pendulum:PendulumEnv", {"g": "g"}),
}
# Past this an angle loses accuracy in the twins' sine and cosine.
_LARGEST_VALUE = 1e6
IDS = _TWINS.keys()


class ClassicTwin(NativeBackend):
    """Runs a C++ twin, with its original's attributes and rendering through a Python stand-in."""

    _largest_value = _LARGEST_VALUE

    def __init__(
        self, factories: Sequence[EnvFactory], info: Mapping[str, Space], workers: int
    ) -> None:
        assert isinstance(factories[0].source, EnvSpec)
        self._env_spec = spec = factories[0].source
        if info:
            raise NoTwinError("info_keys needs the Python env")
        _require_supported(spec, factories)
        kind = NativeEnv.of(_core.builtin_envs[spec.id], trusted=True)
        limits = [each.kwargs.get("max_episode_steps", kind.time_limit) for each in factories]
        super().__init__(kind, limits, info, workers)
        for keyword, name in _TWINS[spec.id][1].items():
            values = [each.kwargs.get(keyword, kind.parameters[name]) for each in factories]
            self.core.set_parameter(range(len(factories)), self._parameters.index(name), values)

    def check_options(self, options: dict[str, Any]) -> None:
        super().check_options(options)
        values = {**self._type.reset_options, **options}
        if values.get("low", -math.inf) > values.get("high", math.inf):
            raise ValueError(f"options give low {values['low']}, above high {values['high']}")

    def set_attr(self, ids: list[int], name: str, value: Any) -> None:
        if name == "state":
            state = np.asarray(value, np.float64)
            if state.shape != (self._type.state_size,) or not all(map(_is_setting, state.tolist())):
                raise ValueError(
                    f"state is {value!r}, expected {self._type.state_size} numbers within 1e6"
                )
            for index in ids:
                self.core.set_state(index, state.tolist())
        elif name in self._parameters:
            if not _is_setting(value):
                raise ValueError(f"{name} is {value!r}, expected a number within 1e6")
            self._set_parameter(ids, name, value)
        else:
            known = access.has_attr(self._stand_in, name)
            raise (AttributeError if known else access.UnknownAttributeError)(
                f"the native {self._type.name} cannot set {name!r}, only state, "
                f"{', '.join(self._parameters)}; for others pass native=False"
            )

    def close(self) -> None:
        if "_stand_in" in vars(self):
            self._stand_in.close()

    def _apply_to(self, index: int, function: Callable[..., Any], *args: Any) -> Any:
        refuse_wrappers_state(args[0])
        original: Any = self._stand_in.unwrapped
        original.state = self.core.state(index)
        for position, name in enumerate(self._parameters):
            setattr(original, name, self.core.parameter(index, position))
        return access.apply(self._stand_in, index, function, args)

    @functools.cached_property
    def _stand_in(self) -> access.Env:
        """A Python original, which is given a twin's state in order to draw it or answer for it."""
        env = gymnasium.make(self._env_spec, render_mode="rgb_array")
        env.reset(seed=0)
        return env


def _require_supported(spec: EnvSpec, factories: Sequence[EnvFactory]) -> None:
    original, keywords = _TWINS[spec.id]
    if (
        spec.entry_point != f"gymnasium.envs.classic_control.{original}"
        or spec.max_episode_steps != _core.builtin_envs[spec.id].time_limit
        or spec.kwargs
    ):
        raise NoTwinError(f"{spec.id} has been registered anew")
    for factory in {id(factory): factory for factory in factories}.values():
        for keyword, value in factory.kwargs.items():
            if keyword == "max_episode_steps":
                supported = isinstance(value, int) and 0 < value <= LONGEST_TIME_LIMIT
            else:
                supported = keyword in keywords and _is_setting(value)
            if not supported and (keyword, value) != ("render_mode", None):
                raise NoTwinError(f"the twin lacks {keyword}={value!r}")


def _is_setting(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and bool(
        abs(float(value)) <= _LARGEST_VALUE
    )

"""The C++ twins of Gymnasium's classic-control envs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlcore import _core
from rlcore.envs import access
from rlcore.envs.factory import EnvFactory
from rlcore.envs.native import LONGEST_TIME_LIMIT, NativeBackend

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


def why_no_twin(factories: Sequence[EnvFactory]) -> str | None:
    """What keeps these envs from running natively, if anything."""
    spec = factories[0].source
    if not isinstance(spec, EnvSpec) or spec.id not in _TWINS:
        return f"only {', '.join(_TWINS)} have one"
    original, keywords = _TWINS[spec.id]
    if (
        spec.entry_point != f"gymnasium.envs.classic_control.{original}"
        or spec.max_episode_steps != _core.builtin_envs[spec.id].time_limit
        or spec.kwargs
        or spec.additional_wrappers
    ):
        return f"{spec.id} has been registered anew"
    for factory in {id(factory): factory for factory in factories}.values():
        if factory.source is not spec:
            return "the envs differ"
        if factory.wrappers:
            return "it has wrappers"
        for keyword, value in factory.kwargs.items():
            if keyword == "max_episode_steps":
                supported = isinstance(value, int) and 0 < value <= LONGEST_TIME_LIMIT
            else:
                supported = keyword in keywords and _is_setting(value)
            if not supported and (keyword, value) != ("render_mode", None):
                return f"the twin lacks {keyword}={value!r}"
    return None


class TwinBackend(NativeBackend):
    """Runs a C++ twin, with its original's attributes and rendering through a Python stand-in."""

    _largest_value = _LARGEST_VALUE

    def __init__(self, factories: Sequence[EnvFactory], workers: int) -> None:
        assert isinstance(factories[0].source, EnvSpec)
        self._env_spec = spec = factories[0].source
        super().__init__(_core.builtin_envs[spec.id], _TWINS[spec.id][1], factories, workers)

    def check_options(self, options: dict[str, Any]) -> None:
        super().check_options(options)
        values = self._type.reset_options | options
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
                f"the native {self._type.id} cannot set {name!r}, only state, "
                f"{', '.join(self._parameters)}; for others pass native=False"
            )

    def close(self) -> None:
        if "_stand_in" in vars(self):
            self._stand_in.close()

    def _apply_to(self, index: int, function: Callable[..., Any], *args: Any) -> Any:
        if args[0] in ("_elapsed_steps", "_max_episode_steps"):
            raise AttributeError(f"a native env does not show {args[0]!r}; pass native=False")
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


def _is_setting(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and bool(
        abs(float(value)) <= _LARGEST_VALUE
    )

"""The C++ twins of Gymnasium's classic-control envs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from rlcore import _core, checks, limits, seeding
from rlcore.envs import access
from rlcore.envs.backend import Backend
from rlcore.envs.recipe import Recipe
from rlcore.envs.step import step_format
from rlcore.spec import Space, Spec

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
_LONGEST_EPISODE = 2**31 - 1
_BYTES_PER_ENV = 400
_PROGRESS = ("state", "rng", "steps_left")


def why_no_twin(recipes: Sequence[Recipe]) -> str | None:
    """What keeps these envs from running natively, if anything."""
    spec = recipes[0].source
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
    for recipe in {id(recipe): recipe for recipe in recipes}.values():
        if recipe.source is not spec:
            return "the envs differ"
        if recipe.wrappers:
            return "it has wrappers"
        for keyword, value in recipe.kwargs.items():
            if keyword == "max_episode_steps":
                supported = isinstance(value, int) and 0 < value <= _LONGEST_EPISODE
            else:
                supported = keyword in keywords and _is_setting(value)
            if not supported and (keyword, value) != ("render_mode", None):
                return f"the twin lacks {keyword}={value!r}"
    return None


class NativeBackend(Backend):
    core: _core.NativePool

    def __init__(self, recipes: Sequence[Recipe], workers: int) -> None:
        assert isinstance(recipes[0].source, EnvSpec)
        self._env_spec = recipes[0].source
        self._type = _core.builtin_envs[self._env_spec.id]
        self._parameters = list(self._type.parameters)
        limits.require_memory(f"a pool of {len(recipes):,} envs", len(recipes) * _BYTES_PER_ENV)
        self.workers = workers
        self.spec = Spec(
            spaces.Box(self._type.obs_low, self._type.obs_high),
            _action_space(self._type),
            len(recipes),
        )
        self.format = step_format(self.spec, {})
        time_limits = [r.kwargs.get("max_episode_steps", self._type.time_limit) for r in recipes]
        self.core = _core.NativePool(self._type, time_limits, workers)
        for keyword, name in _TWINS[self._type.id][1].items():
            values = [r.kwargs.get(keyword, self._type.parameters[name]) for r in recipes]
            self.core.set_parameter(range(len(recipes)), self._parameters.index(name), values)
        self._fallback_seeds = seeding.env_seeds(seeding.derive(None, "envs"), len(recipes))

    def check_options(self, options: dict[str, Any]) -> None:
        for name, value in options.items():
            checks.one_of("reset option", name, self._type.reset_options)
            checks.number(f"options[{name!r}]", value, -_LARGEST_VALUE, _LARGEST_VALUE)
        values = self._type.reset_options | options
        if values.get("low", -math.inf) > values.get("high", math.inf):
            raise ValueError(f"options give low {values['low']}, above high {values['high']}")

    def reset(self, seeds: dict[int, int | None], options: dict[str, Any] | None) -> None:
        chosen = [self._fallback_seeds[i] if seed is None else seed for i, seed in seeds.items()]
        self.core.reset(
            list(seeds), chosen, list((self._type.reset_options | (options or {})).values())
        )
        for index in seeds:
            self._fallback_seeds[index] = None

    def apply(self, ids: list[int], function: Callable[..., Any], *args: Any) -> list[Any]:
        if args[0] in ("np_random", "np_random_seed", "_elapsed_steps", "_max_episode_steps"):
            raise AttributeError(f"a native env does not show {args[0]!r}; pass native=False")
        results = []
        for index in ids:
            original: Any = self._stand_in.unwrapped
            original.state = self.core.state(index)
            for position, name in enumerate(self._parameters):
                setattr(original, name, self.core.parameter(index, position))
            results.append(access.apply(self._stand_in, index, function, args))
        return results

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
            self.core.set_parameter(ids, self._parameters.index(name), [value] * len(ids))
        else:
            raise AttributeError(
                f"the native {self._type.id} cannot set {name!r}, only state, "
                f"{', '.join(self._parameters)}; for others pass native=False"
            )

    def snapshot(self) -> dict[str, Any]:
        return dict(zip(_PROGRESS, self.core.snapshot(), strict=True))

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.core.restore(*(snapshot[name] for name in _PROGRESS))

    def close(self) -> None:
        if "_stand_in" in vars(self):
            self._stand_in.close()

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


def _action_space(kind: _core.EnvType) -> Space:
    if kind.discrete_actions:
        return spaces.Discrete(kind.discrete_actions)
    return spaces.Box(-kind.action_bound, kind.action_bound, (1,))

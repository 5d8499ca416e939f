"""Envs that run in C++."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore import _core
from rlcore.base import checks, resources, seeding
from rlcore.data.spec import Space, Spec
from rlcore.data.step import step_format
from rlcore.envs import access
from rlcore.envs.backend import Backend
from rlcore.envs.compiling import CompiledEnv
from rlcore.envs.factory import EnvFactory

LONGEST_TIME_LIMIT = 2**31 - 1
_BYTES_PER_ENV, _COPIES_OF_OBS = 400, 6
_PROGRESS = ("state", "rng", "steps_left", "objects")


class NativeBackend(Backend):
    """`keywords` gives the parameter that each of the factories' keywords sets."""

    core: _core.NativePool
    _largest_value = math.inf

    def __init__(
        self,
        kind: _core.EnvType,
        keywords: Mapping[str, str],
        factories: Sequence[EnvFactory],
        workers: int,
    ) -> None:
        self._type, self._parameters, self.workers = kind, list(kind.parameters), workers
        self.spec = Spec(_observation_space(kind), _action_space(kind), len(factories))
        each = _BYTES_PER_ENV + kind.object_bytes + _COPIES_OF_OBS * kind.obs_bytes
        resources.require_memory(f"a pool of {len(factories):,} envs", len(factories) * each)
        self.format = step_format(self.spec, {})
        self.time_limits = [
            int(factory.kwargs.get("max_episode_steps", kind.time_limit)) for factory in factories
        ]
        self.core = _core.NativePool(kind, self.time_limits, workers)
        for keyword, name in keywords.items():
            values = [r.kwargs.get(keyword, kind.parameters[name]) for r in factories]
            self.core.set_parameter(range(len(factories)), self._parameters.index(name), values)
        self._fallback_seeds = seeding.env_seeds(seeding.derive(None, "envs"), len(factories))
        self._last_seeds = list(self._fallback_seeds)
        self._added: dict[tuple[int, str], Any] = {}

    def check_options(self, options: dict[str, Any]) -> None:
        for name, value in options.items():
            if not self._type.reset_options:
                raise ValueError(f"options has {name!r}, but {self._type.id} takes none")
            checks.one_of("reset option", name, self._type.reset_options)
            checks.number(f"options[{name!r}]", value, -self._largest_value, self._largest_value)

    def reset(self, seeds: dict[int, int | None], options: dict[str, Any] | None) -> None:
        chosen = [self._fallback_seeds[i] if seed is None else seed for i, seed in seeds.items()]
        self.core.reset(
            list(seeds), chosen, list((self._type.reset_options | (options or {})).values())
        )
        for index, seed in zip(seeds, chosen, strict=True):
            self._fallback_seeds[index] = None
            if seed is not None:
                self._last_seeds[index] = seed

    def apply(self, ids: list[int], function: Callable[..., Any], *args: Any) -> list[Any]:
        name, reads = args[0], function in (access.get_attr, access.call_or_get)
        if reads and name == "np_random_seed":
            return [self._last_seeds[index] for index in ids]
        if reads and name == "np_random":
            return self._generators(ids)
        return [
            access.detached(self._added[index, name])
            if reads and (index, name) in self._added
            else self._apply_to(index, function, *args)
            for index in ids
        ]

    def add_attr(self, ids: list[int], name: str, value: Any) -> None:
        """The value is only kept, since no C++ env could read an attribute that it lacks."""
        self._added |= {(index, name): access.detached(value) for index in ids}

    def snapshot(self) -> dict[str, Any]:
        return dict(zip(_PROGRESS, self.core.snapshot(), strict=True))

    def restore(self, snapshot: dict[str, Any]) -> bool:
        self.core.restore(*map(snapshot.get, _PROGRESS))
        return True

    @abstractmethod
    def _apply_to(self, index: int, function: Callable[..., Any], *args: Any) -> Any: ...

    def _generators(self, ids: list[int]) -> list[np.random.Generator]:
        """Copies of the envs' generators, as a worker would give."""
        words = NativeBackend.snapshot(self)["rng"]
        generators = [np.random.default_rng(self._last_seeds[index]) for index in ids]
        for index, generator in zip(ids, generators, strict=True):
            if self._fallback_seeds[index] is None:
                state_low, state_high, step_low, step_high = words[index].tolist()
                state = {"state": state_high << 64 | state_low, "inc": step_high << 64 | step_low}
                bits = generator.bit_generator
                bits.state = {**bits.state, "state": state}
        return generators

    def _set_parameter(self, ids: list[int], name: str, value: Any) -> None:
        self.core.set_parameter(ids, self._parameters.index(name), [value] * len(ids))


class CompiledBackend(NativeBackend):
    """A user's env, whose parameters are its keywords, and the only attributes that can be set."""

    def __init__(self, factories: Sequence[EnvFactory], workers: int) -> None:
        env = factories[0].source
        assert isinstance(env, CompiledEnv)
        for factory in {id(factory): factory for factory in factories}.values():
            if getattr(factory.source, "fingerprint", None) != env.fingerprint:
                raise ValueError("a pool with a C++ env can hold no other kind of env")
            for keyword, value in factory.kwargs.items():
                checks.one_of(
                    f"keyword of {env.type.id}:",
                    keyword,
                    [*env.type.parameters, "max_episode_steps"],
                )
                if keyword == "max_episode_steps":
                    checks.integer(keyword, value, 1, LONGEST_TIME_LIMIT)
                else:
                    _check_parameter(keyword, value)
        self._fingerprint = env.fingerprint
        super().__init__(env.type, {name: name for name in env.type.parameters}, factories, workers)
        self._fixed = {
            "observation_space": self.spec.observation_space,
            "action_space": self.spec.action_space,
            "metadata": {"render_modes": []},
            "render_mode": None,
            "spec": None,
        }

    def set_attr(self, ids: list[int], name: str, value: Any) -> None:
        if name not in self._parameters:
            known = name in (*self._fixed, "np_random", "np_random_seed")
            raise AttributeError(f"{name} of a C++ env is fixed") if known else self._lacks(name)
        _check_parameter(name, value)
        self._set_parameter(ids, name, value)

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"library": self._fingerprint}

    def restore(self, snapshot: dict[str, Any]) -> bool:
        # Another build may lay its state out differently.
        return snapshot.get("library") == self._fingerprint and super().restore(snapshot)

    def close(self) -> None:
        pass

    def _apply_to(self, index: int, function: Callable[..., Any], *args: Any) -> Any:
        name = args[0]
        if function is access.is_wrapped:
            return False
        if function in (access.get_attr, access.call_or_get):
            if name in self._parameters:
                return self.core.parameter(index, self._parameters.index(name))
            if name in self._fixed:
                return access.detached(self._fixed[name])
        raise self._lacks(name)

    def _lacks(self, name: str) -> AttributeError:
        has = ", ".join(self._parameters) or "none"
        return access.UnknownAttributeError(
            f"{self._type.id} has no {name!r}, only its parameters: {has}"
        )


def _check_parameter(name: str, value: Any) -> None:
    checks.number(name, float(value) if isinstance(value, bool) else value, -math.inf)


def _observation_space(kind: _core.EnvType) -> Space:
    dtype, shape = np.uint8 if kind.obs_is_uint8 else np.float32, tuple(kind.obs_shape)
    low, high = (np.resize(bound, shape) for bound in (kind.obs_low, kind.obs_high))
    if kind.obs_is_uint8:
        low, high = low.clip(0, 255), high.clip(0, 255)
    return spaces.Box(low.astype(dtype), high.astype(dtype), shape, dtype)


def _action_space(kind: _core.EnvType) -> Space:
    if kind.discrete_actions:
        return spaces.Discrete(kind.discrete_actions)
    return spaces.Box(kind.action_low, kind.action_high)

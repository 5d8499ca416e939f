"""Pools of a user's own native env, whose keywords and attributes are its parameters and tables."""

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore.base import checks
from rlcore.data.spec import Space
from rlcore.envs import access
from rlcore.envs.compiling import CompiledEnv
from rlcore.envs.factory import EnvFactory
from rlcore.envs.native.backend import LONGEST_TIME_LIMIT, NativeBackend
from rlcore.envs.native.description import NativeEnv

MOST_TABLE_AXES = 4
_FRAMES_PER_SECOND = 30


class OwnBackend(NativeBackend):
    """`defaults` has the tables that the envs need not be given."""

    def __init__(
        self,
        kind: NativeEnv,
        factories: Sequence[EnvFactory],
        info: Mapping[str, Space],
        workers: int,
        *,
        draws: bool,
        defaults: Mapping[str, Any],
    ) -> None:
        names = (*kind.parameters, *kind.tables)
        distinct = {id(factory): factory for factory in factories}
        limits = {
            at: time_limit_of(kind.name, each.kwargs, names, kind.time_limit, draws)
            for at, each in distinct.items()
        }
        super().__init__(kind, [limits[id(each)] for each in factories], info, workers)
        self._tables: dict[tuple[int, str], NDArray[Any]] = {}
        for name in names:
            sharing = collections.defaultdict(list)
            for index, factory in enumerate(factories):
                sharing[id(factory.kwargs.get(name, defaults))].append(index)
            for ids in sharing.values():
                given = {**defaults, **factories[ids[0]].kwargs}
                if name in given:
                    self.set_attr(ids, name, given[name])
                elif name in kind.tables:
                    raise ValueError(f"{kind.name} needs its table {name!r} in env_kwargs")
        self._fixed = {
            "observation_space": self.spec.observation_space,
            "action_space": self.spec.action_space,
            "metadata": metadata_of(draws),
            "render_mode": factories[0].kwargs.get("render_mode"),
            "spec": None,
        }

    def set_attr(self, ids: list[int], name: str, value: Any) -> None:
        if name in self._parameters:
            self._set_parameter(ids, name, self._checked(name, value))
        elif name in self._type.tables:
            table = self._checked(name, value)
            self.core.set_table(ids, self._type.tables.index(name), table)
            self._tables |= {(index, name): table for index in ids}
        elif name in (*self._fixed, "np_random", "np_random_seed"):
            raise AttributeError(f"{name} of a native env is fixed")
        else:
            raise self._lacks(name)

    def close(self) -> None:
        pass

    def _checked(self, name: str, value: Any) -> Any:
        if name in self._type.tables:
            return as_table(name, value, np.float64)
        return checks.number(name, float(value) if isinstance(value, bool) else value, -math.inf)

    def _read(self, index: int, name: str) -> Any:
        if name in self._parameters:
            return self.core.parameter(index, self._parameters.index(name))
        if (index, name) in self._tables:
            return self._tables[index, name]
        if name in self._fixed:
            return self._fixed[name]
        raise self._lacks(name)

    def _render(self, index: int) -> Any:
        if not self._type.draw:
            raise self._lacks("render")
        return self.core.draw(index).reshape(self._type.picture_shape)

    def _apply_to(self, index: int, function: Callable[..., Any], *args: Any) -> Any:
        name = args[0]
        if function is access.is_wrapped:
            return False
        if name == "render" and function in (access.call, access.call_or_get):
            return self._render(index)
        if function in (access.get_attr, access.call_or_get):
            return access.detached(self._read(index, name))
        raise self._lacks(name)

    def _lacks(self, name: str) -> AttributeError:
        has = ", ".join((*self._parameters, *self._type.tables)) or "none"
        return access.UnknownAttributeError(
            f"{self._type.name} has no {name!r}, only its parameters: {has}"
        )


class CompiledBackend(OwnBackend):
    """Runs a C++ env. With a `render_mode`, its `last_frame` shows how its last episode ended."""

    def __init__(
        self, factories: Sequence[EnvFactory], info: Mapping[str, Space], workers: int
    ) -> None:
        env = factories[0].source
        assert isinstance(env, CompiledEnv)
        if any(getattr(each.source, "fingerprint", None) != env.fingerprint for each in factories):
            raise ValueError("a pool with a C++ env can hold no other kind of env")
        kind, self.build = NativeEnv.of(env.type), env.fingerprint
        super().__init__(kind, factories, info, workers, draws=bool(kind.draw), defaults={})
        if self._fixed["render_mode"]:
            self.core.keep_last_pictures()

    def _read(self, index: int, name: str) -> Any:
        if name == "last_frame" and self._fixed["render_mode"]:
            return self.core.last_picture(index).reshape(self._type.picture_shape)
        return super()._read(index, name)


def time_limit_of(
    name: str, kwargs: Mapping[str, Any], known: Sequence[str], default: int | None, draws: bool
) -> int | None:
    """Check the keywords of an env of that name, and give the time limit that they leave it."""
    for keyword in kwargs:
        checks.one_of(f"keyword of {name}:", keyword, [*known, "max_episode_steps", "render_mode"])
    if (mode := kwargs.get("render_mode")) not in (None, *metadata_of(draws)["render_modes"]):
        can = "only 'rgb_array'" if draws else "nothing"
        raise ValueError(f"render_mode is {mode!r}, but {name} draws {can}")
    if (limit := kwargs.get("max_episode_steps")) is None:
        return default
    return checks.integer("max_episode_steps", limit, 1, LONGEST_TIME_LIMIT)


def metadata_of(draws: bool) -> dict[str, Any]:
    return (
        {"render_modes": ["rgb_array"], "render_fps": _FRAMES_PER_SECOND}
        if draws
        else {"render_modes": []}
    )


def as_table(name: str, value: Any, dtype: Any) -> NDArray[Any]:
    """A read-only copy of an array, in a dtype that loses none of it beyond a float's rounding."""
    given = np.asarray(value)
    if given.dtype.kind not in "biuf" or not 1 <= given.ndim <= MOST_TABLE_AXES:
        raise TypeError(
            f"{name} is {given.dtype} of shape {given.shape}, "
            f"expected an array of numbers with 1 to {MOST_TABLE_AXES} axes"
        )
    with np.errstate(invalid="ignore"):
        table = np.array(given, dtype, order="C")
    if table.dtype.kind != "f" and not np.array_equal(table, given):
        raise ValueError(f"{name} has values that its dtype, {table.dtype}, cannot hold")
    table.flags.writeable = False
    return table

"""The one description of a pool, which pools, workers, actors and a run's record all use."""

import collections
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import gymnasium

from rlcore.base import checks, fingerprints
from rlcore.data.spec import Space
from rlcore.data.step import InfoKeys, info_spaces
from rlcore.envs.factory import EnvFactory, Wrapper
from rlcore.envs.resolving import ResolvedEnv, resolve_env, resolve_wrappers

_MOST_ENVS = 2**24


@dataclass(frozen=True)
class PoolConfig:
    """`make`'s arguments, checked, from which any process can build such a pool."""

    env: ResolvedEnv
    factories: list[EnvFactory]
    """One for each env. A vector env has none."""
    info: dict[str, Space]
    workers: int | None
    native: bool | None
    step_timeout: float | None
    restarts: int
    attributes: dict[tuple[int, str], Any] = field(default_factory=dict)
    """The values to set once the envs are built, by each env's index and the attribute's name."""

    @classmethod
    def of(
        cls,
        env: Any,
        num_envs: int | None = None,
        *,
        workers: int | None = None,
        native: bool | None = None,
        env_kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        wrappers: Sequence[Wrapper | str] = (),
        info_keys: InfoKeys = (),
        step_timeout: float | None = None,
        restarts: int = 0,
    ) -> Self:
        """The config for `make`'s arguments, less the seed."""
        info, restarts = info_spaces(info_keys), checks.count("restarts", restarts)
        if step_timeout is not None:
            step_timeout = checks.positive("step_timeout", step_timeout)
        if workers is not None:
            workers = checks.count("workers", workers)
        resolved = resolve_env(env)
        count = _count(resolved, num_envs, env_kwargs)
        if resolved.vector_env is not None:
            given = {"workers": workers, "native": native, "env_kwargs": env_kwargs}
            others = {"wrappers": wrappers, "step_timeout": step_timeout, "restarts": restarts}
            for name in (name for name, value in (*given.items(), *others.items()) if value):
                raise ValueError(f"{name} does not apply to a vector env, which is already built")
            return cls(resolved, [], info, None, None, None, 0)
        factories = _factories(resolved, count, env_kwargs, resolve_wrappers(wrappers))
        return cls(resolved, factories, info, workers, native, step_timeout, restarts)

    @property
    def num_envs(self) -> int:
        return len(self.factories) or self.env.size or 0

    @property
    def is_ready_made(self) -> bool:
        """Whether the envs were given already built, so that no more can be made."""
        instances = any(isinstance(each.source, gymnasium.Env) for each in self.factories)
        return instances or not self.factories

    @property
    def supervised(self) -> bool:
        return self.step_timeout is not None or self.restarts > 0

    @property
    def has_one_factory(self) -> bool:
        return len(set(self._factory_keys())) == 1

    def in_miniature(self, size: int) -> tuple[Self, int]:
        """This mix of envs in a pool of about `size`, and the fewest envs that make the mix."""
        if not self.factories:
            return self, self.num_envs
        keys: list[tuple[Any, ...]] = [(key,) for key in self._factory_keys()]
        texts = {id(value): value for value in self.attributes.values()}
        texts = {at: fingerprints.digest(value, identity=True) for at, value in texts.items()}
        own: dict[int, dict[str, Any]] = collections.defaultdict(dict)
        for (index, name), value in self.attributes.items():
            own[index][name] = value
            keys[index] += ((name, texts[id(value)]),)
        kinds: dict[frozenset[Any], list[int]] = collections.defaultdict(list)
        for index, key in enumerate(keys):
            kinds[frozenset(key)].append(index)
        common = math.gcd(*map(len, kinds.values()))
        unit = [ids[0] for ids in kinds.values() for _ in range(len(ids) // common)]
        chosen = unit * max(size // len(unit), 1)
        attributes = {(at, n): v for at, i in enumerate(chosen) for n, v in own[i].items()}
        factories = [self.factories[index] for index in chosen]
        return replace(self, factories=factories, attributes=attributes), len(unit)

    def _factory_keys(self) -> list[Any]:
        """A key for each env, which is equal where the factories are."""
        distinct = {id(factory): factory for factory in self.factories}
        keys = {
            at: (
                getattr(factory.source, "fingerprint", id(factory.source)),
                fingerprints.digest(factory.kwargs, identity=True),
            )
            for at, factory in distinct.items()
        }
        return [keys[id(factory)] for factory in self.factories]


def _count(env: ResolvedEnv, num_envs: int | None, env_kwargs: Any) -> int:
    counts = {}
    if num_envs is not None:
        counts["num_envs"] = checks.integer("num_envs", num_envs, 1, _MOST_ENVS)
    if env.size is not None:
        counts["env"] = env.size
    if isinstance(env_kwargs, list | tuple):
        counts["env_kwargs"] = len(env_kwargs)
    if len(set(counts.values())) > 1:
        sizes = " and ".join(f"{name} gives {count}" for name, count in counts.items())
        is_instance = env.size == 1 and env.sources and isinstance(env.sources[0], gymnasium.Env)
        hint = "; for more than one, pass a factory" if is_instance else ""
        raise ValueError(f"the number of envs is unclear: {sizes}{hint}")
    return checks.integer("the number of envs", next(iter(counts.values()), 1))


def _factories(
    env: ResolvedEnv, count: int, env_kwargs: Any, wrappers: tuple[Wrapper, ...]
) -> list[EnvFactory]:
    def factory(source: Any, kwargs: Any) -> EnvFactory:
        if not isinstance(kwargs, Mapping | None):
            raise TypeError(f"env_kwargs is {kwargs!r}, expected a dict or one dict per env")
        if kwargs and isinstance(source, gymnasium.Env):
            raise ValueError("env_kwargs does not apply to an env that is already built")
        return EnvFactory(source, dict(kwargs or {}), wrappers)

    many_kwargs = isinstance(env_kwargs, list | tuple)
    if env.size is None and not many_kwargs:
        return [factory(env.sources[0], env_kwargs)] * count
    sources = env.sources if env.size else env.sources * count
    return list(map(factory, sources, env_kwargs if many_kwargs else [env_kwargs] * count))

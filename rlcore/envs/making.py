"""`make`: from whatever describes an env to a pool."""

import collections
import contextlib
import math
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rlcore.base import checks, fingerprints, resources, seeding
from rlcore.data import masks
from rlcore.data.spec import Space
from rlcore.data.step import InfoKeys, info_spaces
from rlcore.envs import compiling
from rlcore.envs.backend import Backend
from rlcore.envs.compiling import CompiledEnv
from rlcore.envs.factory import EnvFactory, Wrapper, portable, resolve
from rlcore.envs.in_process import InProcessBackend
from rlcore.envs.native import CompiledBackend
from rlcore.envs.pool import Origin, Pool
from rlcore.envs.twins import TwinBackend, why_no_twin
from rlcore.envs.vector_env import VectorEnvBackend
from rlcore.envs.workers import WorkerBackend

_MOST_ENVS = 2**24


def make(
    env: Any,
    num_envs: int | None = None,
    *,
    seed: seeding.Seed = None,
    workers: int | None = None,
    native: bool | None = None,
    env_kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    wrappers: Sequence[Wrapper | str] = (),
    info_keys: InfoKeys = (),
    step_timeout: float | None = None,
    restarts: int = 0,
) -> Pool:
    """Build a pool of envs.

    Args:
        env: An id, `"module:factory"`, a class or factory, a list of those, one env instance, a
            Gymnasium vector env, or a C++ env: its file's name, or what `envs.compile` made of it.
        num_envs: By default 1, or as many as a list or vector env has.
        seed: An int is spread into a stream per env; a list gives env i `reset(seed=seed[i])`.
        workers: Processes, or threads for native envs; 0 stays in the caller. By default the usable
            cores, or 0 for an instance.
        native: Whether to run the env's C++ twin. By default, whenever it behaves the same.
        env_kwargs: For `gymnasium.make` or the factory: one dict, or one per env.
        wrappers: Functions from env to env, or their names as "module:name", innermost first.
        info_keys: The info values to bring through: names of numbers, or a space for each name.
            The name "action_mask" needs no space.
        step_timeout: Seconds after which one env's step or reset counts as hung.
        restarts: How many times each worker may be rebuilt after it fails.
    """
    info = info_spaces(info_keys)
    restarts = checks.integer("restarts", restarts, 0)
    if step_timeout is not None:
        step_timeout = checks.positive("step_timeout", step_timeout)
    if workers is not None:
        workers = checks.integer("workers", workers, 0)
    count = _count(env, num_envs, env_kwargs)
    seeds = seeding.env_seeds(seed, count)

    if isinstance(env, VectorEnv):
        given = {
            "workers": workers,
            "native": native,
            "env_kwargs": env_kwargs,
            "wrappers": wrappers,
            "step_timeout": step_timeout,
            "restarts": restarts,
        }
        if names := [name for name, value in given.items() if value]:
            raise ValueError(f"{names[0]} does not apply to a vector env, which is already built")
        origin = Origin(type(env.unwrapped).__name__)
        return Pool(VectorEnvBackend(env, info), seeds, origin, info, None)

    factories = _factories(env, count, env_kwargs, wrappers)
    origin = Origin(_name(factories[0]), env if isinstance(env, str) else None)
    return Plan(factories, info, origin, workers, native, step_timeout, restarts).build(seeds)


@dataclass(frozen=True)
class Plan:
    """`make`'s arguments, checked, from which any process can build such a pool."""

    factories: list[EnvFactory]
    info: dict[str, Space]
    origin: Origin
    workers: int | None
    native: bool | None
    step_timeout: float | None
    restarts: int
    attributes: dict[tuple[int, str], Any] = field(default_factory=dict)

    @property
    def has_instances(self) -> bool:
        return any(isinstance(factory.source, gymnasium.Env) for factory in self.factories)

    @property
    def supervised(self) -> bool:
        return self.step_timeout is not None or self.restarts > 0

    @property
    def has_one_factory(self) -> bool:
        return len(set(self._factory_keys())) == 1

    def in_miniature(self, size: int) -> tuple["Plan", int]:
        """The same mix of envs in a pool of about `size`, and the fewest envs that make the mix."""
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

    def build(self, seed: seeding.Seed) -> Pool:
        seeds = seeding.env_seeds(seed, len(self.factories))
        pool = Pool(self._backend(seeds[0]), seeds, self.origin, self.info, self)
        self.set_attributes(pool)
        return pool

    def set_attributes(self, pool: Pool) -> None:
        sharing = collections.defaultdict(list)
        for (index, name), value in self.attributes.items():
            sharing[name, id(value)].append(index)
        for (name, _), ids in sharing.items():
            pool.set_attr(name, self.attributes[ids[0], name], ids)

    def _factory_keys(self) -> list[Any]:
        """For each env, a value that is equal where the factories are."""
        distinct = {id(factory): factory for factory in self.factories}
        keys = {
            at: (
                getattr(factory.source, "fingerprint", id(factory.source)),
                fingerprints.digest(factory.kwargs, identity=True),
            )
            for at, factory in distinct.items()
        }
        return [keys[id(factory)] for factory in self.factories]

    def _backend(self, seed: int | None) -> Backend:
        workers = self.workers
        if workers is None:
            workers = 0 if self.has_instances and not self.supervised else resources.own_cores()
        workers = min(workers, len(self.factories))
        if any(isinstance(factory.source, CompiledEnv) for factory in self.factories):
            for name, given in {
                "wrappers": self.factories[0].wrappers,
                "info_keys": self.info,
                "step_timeout or restarts": self.supervised,
                "native=False": self.native is False,
            }.items():
                if given:
                    raise ValueError(f"{name} needs a Python env, but env is written in C++")
            return CompiledBackend(self.factories, workers)
        obstacle = "info_keys needs the Python env" if self.info else why_no_twin(self.factories)
        if self.native and obstacle:
            raise ValueError(f"native is True, but the env cannot run as a C++ twin: {obstacle}")
        if self.native is not False and not obstacle:
            return TwinBackend(self.factories, workers)
        if workers > 0:
            return WorkerBackend(
                self.factories,
                self.info,
                workers=workers,
                seed=seed,
                step_timeout=self.step_timeout,
                restarts=self.restarts,
            )
        if self.supervised:
            raise ValueError("step_timeout and restarts need worker processes, but workers is 0")
        return InProcessBackend(self.factories, self.info)


def make_for_training(env: Any, num_envs: int | None, **options: Any) -> Pool:
    """As `make`, but an action mask from the envs' info or method is brought through."""
    with contextlib.ExitStack() as closing:
        pool = closing.enter_context(make(env, num_envs, **options))
        if not pool._omits_a_mask:
            closing.pop_all()
            return pool
        if pool._plan is None or (pool._plan.has_instances and not pool.workers):
            # Closing this pool would close the very envs that the next one is to step.
            pool._close.detach()
    options["info_keys"] = info_spaces(options.get("info_keys", ())) | info_spaces([masks.KEY])
    return make(env, num_envs, **options)


def _count(env: Any, num_envs: int | None, env_kwargs: Any) -> int:
    counts = {}
    if num_envs is not None:
        counts["num_envs"] = checks.integer("num_envs", num_envs, 1, _MOST_ENVS)
    if isinstance(env, list | tuple | VectorEnv | gymnasium.Env):
        counts["env"] = len(env) if isinstance(env, list | tuple) else getattr(env, "num_envs", 1)
    if isinstance(env_kwargs, list | tuple):
        counts["env_kwargs"] = len(env_kwargs)
    if len(set(counts.values())) > 1:
        sizes = " and ".join(f"{name} gives {count}" for name, count in counts.items())
        hint = "; for more than one, pass a factory" if isinstance(env, gymnasium.Env) else ""
        raise ValueError(f"the number of envs is unclear: {sizes}{hint}")
    return checks.integer("the number of envs", next(iter(counts.values()), 1))


def _factories(env: Any, count: int, env_kwargs: Any, wrappers: Any) -> list[EnvFactory]:
    listed = wrappers if isinstance(wrappers, list | tuple) else [wrappers]
    functions = [_imported(each) if isinstance(each, str) else each for each in listed]
    wrapping = checks.functions("wrappers", functions, "a list of functions from env to env")

    def factory(source: Any, kwargs: Any) -> EnvFactory:
        if not isinstance(kwargs, Mapping | None):
            raise TypeError(f"env_kwargs is {kwargs!r}, expected a dict or one dict per env")
        if kwargs and isinstance(source, gymnasium.Env):
            raise ValueError("env_kwargs does not apply to an env that is already built")
        return EnvFactory(source, dict(kwargs or {}), wrapping)

    many_envs, many_kwargs = isinstance(env, list | tuple), isinstance(env_kwargs, list | tuple)
    sources = [source_of(each) for each in env] if many_envs else [source_of(env)] * count
    if not many_envs and not many_kwargs:
        return [factory(sources[0], env_kwargs)] * count
    return list(map(factory, sources, env_kwargs if many_kwargs else [env_kwargs] * count))


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"unknown wrapper {name!r}, expected module:name: {error}") from error


def source_of(env: Any) -> Any:
    """What a factory is built from."""
    if isinstance(env, str) and env.endswith(compiling.SUFFIXES):
        return compiling.compile(env)
    if isinstance(env, str):
        return resolve(env)
    if isinstance(env, EnvSpec):
        return portable(env)
    if isinstance(env, gymnasium.Env | CompiledEnv) or callable(env):
        return env
    raise TypeError(f"env is {env!r}, expected an id, a factory, an env or a vector env")


def _name(factory: EnvFactory) -> str:
    source = factory.source
    if isinstance(source, CompiledEnv):
        return source.type.id
    if isinstance(source, gymnasium.Env):
        return source.spec.id if source.spec else type(source.unwrapped).__name__
    return source.id if isinstance(source, EnvSpec) else getattr(source, "__name__", "env")


def name_of(env: Any) -> str:
    """What a preset for whatever `make` or `train` takes would be called."""
    if isinstance(env, Pool):
        return env.name
    return _name(EnvFactory(source_of(env) if isinstance(env, str) else env, {}, ()))

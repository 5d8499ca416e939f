"""`make`: from whatever describes an env to a pool."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rlcore import checks, limits, seeding
from rlcore.envs.backend import Backend
from rlcore.envs.in_process import InProcessBackend
from rlcore.envs.native import NativeBackend, why_no_twin
from rlcore.envs.pool import Origin, Pool
from rlcore.envs.recipe import Recipe, Wrapper, portable, resolve
from rlcore.envs.step import InfoKeys, info_spaces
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
    wrappers: Sequence[Wrapper] = (),
    info_keys: InfoKeys = (),
    step_timeout: float | None = None,
    restarts: int = 0,
) -> Pool:
    """Build a pool of envs.

    Args:
        env: An id, `"module:factory"`, a class or factory, a list of those, one env instance, or a
            Gymnasium vector env.
        num_envs: By default 1, or as many as a list or vector env has.
        seed: An int is spread into a stream per env; a list gives env i `reset(seed=seed[i])`.
        workers: Processes, or threads for native envs; 0 stays in the caller. By default the usable
            cores, or 0 for an instance.
        native: Whether to run the env's C++ twin. By default, whenever it behaves the same.
        env_kwargs: For `gymnasium.make` or the factory: one dict, or one per env.
        wrappers: Functions from env to env, innermost first.
        info_keys: The info values to bring through: names of numbers, or a space for each name.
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
        return Pool(VectorEnvBackend(env, info), seeds, Origin(type(env.unwrapped).__name__), None)

    recipes = _recipes(env, count, env_kwargs, wrappers)
    is_instance = any(isinstance(recipe.source, gymnasium.Env) for recipe in recipes)
    supervised = step_timeout is not None or restarts > 0
    if workers is None:
        workers = 0 if is_instance and not supervised else limits.usable_cores()
    obstacle = "info_keys needs the Python env" if info else why_no_twin(recipes)
    if native and obstacle:
        raise ValueError(f"native is True, but the env cannot run as a C++ twin: {obstacle}")

    origin = Origin(_name(recipes[0]))
    if isinstance(env, str) and not wrappers and not isinstance(env_kwargs, list | tuple):
        origin = Origin(origin.name, env, recipes[0].kwargs)

    def build(recipes: list[Recipe], seeds: list[int | None]) -> Pool:
        share = min(workers, len(recipes))
        backend: Backend
        if native is not False and not obstacle:
            backend = NativeBackend(recipes, share)
        elif share > 0:
            backend = WorkerBackend(
                recipes,
                info,
                workers=share,
                seed=seeds[0],
                step_timeout=step_timeout,
                restarts=restarts,
            )
        elif supervised:
            raise ValueError("step_timeout and restarts need worker processes, but workers is 0")
        else:
            backend = InProcessBackend(recipes, info)
        return Pool(backend, seeds, origin, None if is_instance else rebuild)

    def rebuild(size: int, seed: int | None) -> Pool:
        # Envs that differ from one another are all kept, so that the new pool is the same mix.
        alike = recipes[:1] * size if all(r is recipes[0] for r in recipes) else recipes
        return build(alike, seeding.env_seeds(seed, len(alike)))

    return build(recipes, seeds)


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


def _recipes(env: Any, count: int, env_kwargs: Any, wrappers: Sequence[Wrapper]) -> list[Recipe]:
    if not isinstance(wrappers, list | tuple) or not all(map(callable, wrappers)):
        raise TypeError(f"wrappers is {wrappers!r}, expected a list of functions from env to env")

    def recipe(source: Any, kwargs: Any) -> Recipe:
        if not isinstance(kwargs, Mapping | None):
            raise TypeError(f"env_kwargs is {kwargs!r}, expected a dict or one dict per env")
        if kwargs and isinstance(source, gymnasium.Env):
            raise ValueError("env_kwargs does not apply to an env that is already built")
        return Recipe(source, dict(kwargs or {}), tuple(wrappers))

    many_envs, many_kwargs = isinstance(env, list | tuple), isinstance(env_kwargs, list | tuple)
    sources = [_source(each) for each in env] if many_envs else [_source(env)] * count
    if not many_envs and not many_kwargs:
        return [recipe(sources[0], env_kwargs)] * count
    return list(map(recipe, sources, env_kwargs if many_kwargs else [env_kwargs] * count))


def _source(env: Any) -> Any:
    if isinstance(env, str):
        return resolve(env)
    if isinstance(env, EnvSpec):
        return portable(env)
    if isinstance(env, gymnasium.Env) or callable(env):
        return env
    raise TypeError(f"env is {env!r}, expected an id, a factory, an env or a vector env")


def _name(recipe: Recipe) -> str:
    source = recipe.source
    if isinstance(source, gymnasium.Env):
        return source.spec.id if source.spec else type(source.unwrapped).__name__
    return source.id if isinstance(source, EnvSpec) else getattr(source, "__name__", "env")

"""Turns whatever a user passes as an env into one value, with every name in it looked up."""

import dataclasses
import difflib
import importlib
import importlib.util
import inspect
import pkgutil
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rlcore.base import checks
from rlcore.envs import compiling
from rlcore.envs.access import Env
from rlcore.envs.compiling import CompiledEnv
from rlcore.envs.factory import Source, Wrapper, portable
from rlcore.envs.jitting.definition import is_definition
from rlcore.envs.jitting.env import jit
from rlcore.envs.joint import JointEnv, is_pettingzoo


@dataclasses.dataclass(frozen=True)
class ResolvedEnv:
    """An `env` argument. `make` takes it in place of that, and then looks nothing up again."""

    name: str
    """The env's id, or the name of its factory or class."""
    text: str | None
    """The id, module:factory or file that the env was given as, if it was given as text."""
    sources: tuple[Source, ...]
    """What builds each env, or a single source for all. Empty for a vector env."""
    size: int | None
    """The number of envs, where the argument settles that."""
    vector_env: VectorEnv[Any, Any, Any] | None = None


def resolve_env(env: Any) -> ResolvedEnv:
    """Import, compile or look up whatever `env` names."""
    if isinstance(env, ResolvedEnv):
        return env
    if isinstance(env, VectorEnv):
        return ResolvedEnv(type(env.unwrapped).__name__, None, (), env.num_envs, env)
    env = JointEnv(env) if is_pettingzoo(env) else env
    listed = isinstance(env, list | tuple)
    sources = tuple(map(_source_of, env if listed else [env]))
    checks.integer("the number of envs", len(sources))
    size = len(sources) if listed or isinstance(env, gymnasium.Env) else None
    return ResolvedEnv(_name(sources[0]), env if isinstance(env, str) else None, sources, size)


def resolve_wrappers(wrappers: Any) -> tuple[Wrapper, ...]:
    """The functions that one or several wrappers, or their names, stand for."""
    listed = wrappers if isinstance(wrappers, list | tuple) else [wrappers]
    functions = [_imported(each) if isinstance(each, str) else each for each in listed]
    return checks.functions("wrappers", functions, "a list of functions from env to env")


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"unknown wrapper {name!r}, expected module:name: {error}") from error


def _source_of(env: Any) -> Source:
    if isinstance(env, str) and env.endswith(compiling.SUFFIXES):
        return compiling.compile(env)
    if isinstance(env, str):
        env = _looked_up(env)
    if is_definition(env) and not issubclass(env, gymnasium.Env):
        return jit(env)
    if isinstance(env, EnvSpec):
        return portable(env)
    if isinstance(env, gymnasium.Env | CompiledEnv) or callable(env):
        return env  # type: ignore[no-any-return]
    inside = [
        f".{name}"
        for name in ("parallel_env", "env")
        if inspect.ismodule(env) and hasattr(env, name)
    ]
    hint = f"; pass its {' or '.join(inside)}" if inside else ""
    raise TypeError(f"env is {env!r}, expected an id, a factory, an env or a vector env{hint}")


def _name(source: Source) -> str:
    if isinstance(source, CompiledEnv):
        return source.type.id
    if isinstance(source, gymnasium.Env):
        return source.spec.id if source.spec else type(source.unwrapped).__name__
    return source.id if isinstance(source, EnvSpec) else getattr(source, "__name__", "env")


def _looked_up(name: str) -> EnvSpec | Callable[..., Env]:
    """What a name stands for: a registered id, `module:id` or `module:factory`."""
    module_name, _, rest = name.rpartition(":")
    if name.endswith(".py"):
        raise ValueError(f"unknown env {name!r}; name a class in it, as in {Path(name).stem}:MyEnv")
    hint = ""
    try:
        if module_name:
            module = importlib.import_module(module_name)
            if rest not in gymnasium.registry and callable(factory := getattr(module, rest, None)):
                return factory  # type: ignore[no-any-return]
            for near in difflib.get_close_matches(rest, dir(module), n=1):
                hint = f" Did you mean {module_name}:{near}?"
        if "/" in rest and rest not in gymnasium.registry and (game := _in_pettingzoo(rest)):
            return game
        namespace, bare, version = registration.parse_env_id(rest)
        if version is None:
            version = registration.find_highest_version(namespace, bare)
        return portable(gymnasium.spec(registration.get_env_id(namespace, bare, version)))
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise ValueError(f"unknown env {name!r}: {error}{hint}") from error


def _in_pettingzoo(name: str) -> Callable[..., Env] | None:
    """What makes the env of that id, with its agents acting together if it has such a form."""
    if importlib.util.find_spec("pettingzoo") is None:
        return None
    pettingzoo = importlib.import_module("pettingzoo")
    for registry in (pettingzoo.parallel_registry, pettingzoo.aec_registry):
        if spec := registry.get(re.sub(r"_v(?=\d+$)", "-v", name)):
            return spec.make  # type: ignore[no-any-return]
    return None

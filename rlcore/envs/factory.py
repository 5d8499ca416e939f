"""How to build one Python env, here or in a worker."""

import copy
import dataclasses
import difflib
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from rlcore.data.spec import Spec
from rlcore.envs.access import Env, blaming
from rlcore.envs.compiling import CompiledEnv
from rlcore.envs.space_seeding import unshare_spaces

Wrapper: TypeAlias = Callable[[Env], Env]


@dataclasses.dataclass(frozen=True)
class EnvFactory:
    source: EnvSpec | Callable[..., Env] | Env | CompiledEnv
    kwargs: dict[str, Any]
    wrappers: tuple[Wrapper, ...]

    def build(self, index: int) -> Env:
        with blaming(index, "its constructor"):
            if isinstance(self.source, EnvSpec):
                env = gymnasium.make(self.source, **self.kwargs)
            elif isinstance(self.source, gymnasium.Env):
                env = self.source
            else:
                assert callable(self.source)
                env = self.source(**self.kwargs)
            for wrapper in self.wrappers:
                # Before the wrapper can take a reference to one.
                if isinstance(env, gymnasium.Env):
                    unshare_spaces(env)
                env = wrapper(env)
            if not isinstance(env, gymnasium.Env):
                raise TypeError(f"it gave {env!r}, expected a gymnasium.Env")
            unshare_spaces(env)
        return env


def resolve(name: str) -> EnvSpec | Callable[..., Env]:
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
        namespace, bare, version = registration.parse_env_id(rest)
        if version is None:
            version = registration.find_highest_version(namespace, bare)
        return portable(gymnasium.spec(registration.get_env_id(namespace, bare, version)))
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise ValueError(f"unknown env {name!r}: {error}{hint}") from error


def portable(spec: EnvSpec) -> EnvSpec:
    """The spec in a form that works in a worker, whose `__main__` is not the user's script."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        spec = copy.copy(spec)
        spec.entry_point = registration.load_env_creator(spec.entry_point)  # type: ignore[arg-type, assignment]
    return spec


def common_spec(spaces: Sequence[tuple[Any, Any]]) -> Spec:
    """The pool's spec, from each env's observation and action space."""
    # Copies, so that a caller who samples from them takes no draws from the first env.
    spec = Spec(*copy.deepcopy(spaces[0]), num_envs=len(spaces))
    for index, pair in enumerate(spaces[1:], 1):
        spec.require_same_spaces(Spec(*pair), f"env {index}")
    return spec


def spaces_of(env: Env, index: int) -> tuple[Any, Any]:
    with blaming(index, "reading its spaces"):
        return env.observation_space, env.action_space

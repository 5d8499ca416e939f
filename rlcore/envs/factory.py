"""How to build one Python env, here or in a worker."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import gymnasium
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from rlcore.data.spec import Spec
from rlcore.envs.access import Env, blaming, layers
from rlcore.envs.compiling import CompiledEnv
from rlcore.envs.joint import JointEnv, is_pettingzoo
from rlcore.envs.space_seeding import unshare_spaces

Wrapper: TypeAlias = Callable[[Env], Env]
Source: TypeAlias = EnvSpec | Callable[..., Env] | Env | CompiledEnv

_CHECKED_STEPS = 2


@dataclasses.dataclass(frozen=True)
class EnvFactory:
    """Builds one env: its source with these keywords, inside these wrappers."""

    source: Source
    kwargs: dict[str, Any]
    wrappers: tuple[Wrapper, ...]

    def build(self, index: int) -> Env:
        with blaming(index, "its constructor"):
            if isinstance(self.source, EnvSpec):
                env = gymnasium.make(self.source, **self.kwargs)
                _skip_finished_checks(env)
            elif isinstance(self.source, gymnasium.Env):
                env = self.source
            else:
                assert callable(self.source)
                env = self.source(**self.kwargs)
            for wrapper in self.wrappers:
                if isinstance(wrapper, type) and issubclass(wrapper, gymnasium.Wrapper):
                    env = _as_gymnasium(env)
                # Before the wrapper can take a reference to one.
                if isinstance(env, gymnasium.Env):
                    unshare_spaces(env)
                env = wrapper(env)
            if not isinstance(env := _as_gymnasium(env), gymnasium.Env):
                raise TypeError(f"it gave {env!r}, expected a gymnasium.Env or a PettingZoo env")
            unshare_spaces(env)
        return env


def _as_gymnasium(env: Any) -> Any:
    return JointEnv(env) if is_pettingzoo(env) else env


def _skip_finished_checks(env: Env) -> None:
    """Two wrappers that `gymnasium.make` adds do nothing after an env's first steps, at the cost of
    three calls in each. They stay in place, and from then on hand out the inner env's `step`."""
    for layer in layers(env):
        if type(layer) in (OrderEnforcing, PassiveEnvChecker):
            layer.step = functools.partial(_checked_step, layer, _CHECKED_STEPS)


def _checked_step(layer: Any, left: int, action: Any) -> Any:
    result = type(layer).step(layer, action)
    layer.step = functools.partial(_checked_step, layer, left - 1) if left > 1 else layer.env.step
    return result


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

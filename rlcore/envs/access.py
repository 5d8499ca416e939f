"""Reaching into one Python env through its wrappers."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import gymnasium
import numpy as np

from rlcore.errors import EnvError, Error

Env: TypeAlias = gymnasium.Env[Any, Any]

# By name, since Monitor is Stable-Baselines3's, which cannot be imported without torch.
EPISODE_REPORTERS = ("RecordEpisodeStatistics", "Monitor")
_DATA = np.ndarray, np.void, list, dict, tuple


class UnknownAttributeError(AttributeError):
    """The caller's mistake, unlike an AttributeError from inside an env's own code."""


class UnreachableError(Error, AttributeError):
    """The envs inside a vector env cannot be reached in that way."""


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, then the env itself."""
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield env
        env = env.env
    yield env
    # A joint env goes on into PettingZoo's layers.
    if inner := getattr(type(env), "inner_layers", None):
        yield from inner(env)


def get_attr(env: Env, name: str) -> Any:
    return detached(getattr(_owner(env, name), name))


def has_attr(env: Env, name: str) -> bool:
    return env.has_wrapper_attr(name)


def set_attr(env: Env, name: str, value: Any) -> None:
    setattr(_owner(env, name), name, detached(value))


def add_attr(env: Env, name: str, value: Any) -> None:
    """Set an attribute, and put one that is new on the outermost wrapper."""
    try:
        set_attr(env, name, value)
    except UnknownAttributeError:
        setattr(env, name, detached(value))


def call(env: Env, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return detached(getattr(_owner(env, name), name)(*args, **kwargs))


def call_or_get(env: Env, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a method, or read an attribute that is not one."""
    value = getattr(_owner(env, name), name)
    return detached(value(*args, **kwargs) if callable(value) else value)


def require_no_bypass(name: str) -> None:
    if name in ("step", "reset", "close"):
        raise ValueError(f"name is {name!r}, which would bypass the pool; use its own {name}()")


def is_wrapped(env: Env, wrapper: type) -> bool:
    return any(isinstance(layer, wrapper) for layer in layers(env))


def reports_episodes(env: Any) -> bool:
    """Whether a wrapper is known to put each episode's totals in info["episode"]."""
    return any(
        getattr(layer, "_stats_key", "episode") == "episode"
        and any(c.__name__ in EPISODE_REPORTERS for c in type(layer).__mro__)
        for layer in list(layers(env))[:-1]
    )


@contextlib.contextmanager
def blaming(index: int, doing: str) -> Iterator[None]:
    """Turn whatever an env raises into an EnvError that says which it was."""
    try:
        yield
    except UnknownAttributeError:
        raise
    except Exception as error:
        raise EnvError(f"env {index}: {doing} raised {error!r}", index) from error


def apply(env: Env, index: int, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """One of this module's functions on an env."""
    with blaming(index, f"{function.__name__}({args[0]!r})"):
        return function(env, *args)


def _owner(env: Env, name: str) -> Any:
    # A wrapper that forwards through __getattr__ must not take over the attribute when it is set.
    missing = object()
    for layer in layers(env):
        if inspect.getattr_static(layer, name, missing) is not missing:
            return layer
    if hasattr(env.unwrapped, name):
        return env.unwrapped
    raise UnknownAttributeError(f"{type(env.unwrapped).__name__} has no attribute {name!r}")


def detached(value: Any) -> Any:
    """Data is copied, as it would be on its way to or from a worker."""
    return copy.deepcopy(value) if isinstance(value, _DATA) else value

"""What can be told of a Python env by looking at it. These run wherever the env does."""

import contextlib
import inspect
import numbers
import pickle
import weakref
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium import wrappers

from rlcore.base import fingerprints
from rlcore.envs import access

_ADDED_BY_MAKE = (wrappers.PassiveEnvChecker, wrappers.OrderEnforcing, wrappers.TimeLimit)
_LARGEST_SETTING = 256
# Each env as it was first seen, since stepping it may move an attribute that it was built with.
_first_seen: dict[int, dict[str, str]] = {}


def as_built(env: access.Env, purpose: str) -> dict[str, str]:
    """The env's id or class, its wrappers, and the arguments that can be read back from them."""
    if id(env) not in _first_seen:
        *outer, inner = access.layers(env)
        spec = getattr(inner, "spec", None)
        found = {"env": spec.id if spec else fingerprints.name_of(type(inner))}
        outer = [layer for layer in reversed(outer) if type(layer) not in _ADDED_BY_MAKE]
        found["wrappers"] = ", ".join(type(layer).__name__ for layer in outer) or "none"
        found |= arguments(spec.kwargs if spec else _kept_arguments(inner), spec and spec.id)
        found |= arguments({"max_episode_steps": time_limit(env, purpose)}, None)
        for layer in outer:
            kept = getattr(layer, "_saved_kwargs", None) or _kept_arguments(layer)
            found |= {f"{type(layer).__name__}'s {k}": v for k, v in arguments(kept, None).items()}
        _first_seen[id(env)] = found
        weakref.finalize(env, _first_seen.pop, id(env), None)
    return _first_seen[id(env)]


def arguments(given: dict[str, Any], env_id: str | None) -> dict[str, str]:
    """Numbers are shown, and all else is hashed, since it may be a secret."""
    texts = {
        name: fingerprints.shown(value)
        if isinstance(value, numbers.Number | None)
        else fingerprints.digest(value)
        for name, value in given.items()
        if name not in ("render_mode", "seed")
    }
    if env_id:
        # For a registered env the keywords are known in full, so a missing one counts too.
        texts["keywords"] = ", ".join(sorted(texts.keys() - {"max_episode_steps"})) or "none"
    return texts


def time_limit(env: access.Env, purpose: str) -> int | None:
    limits = (vars(layer).get("_max_episode_steps") for layer in access.layers(env))
    return min((limit for limit in limits if isinstance(limit, int)), default=None)


def identity(env: access.Env, purpose: str) -> int:
    return id(env.unwrapped)


def call(
    env: access.Env, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """A method's result and, unless it is a query, the attributes that it changed."""
    before = {} if name == "render" else _marks(env)
    result = access.call(env, name, args, kwargs)
    if name == "render" or not (args or kwargs or result is None):
        return result, {}
    changed = {}
    for key, (value, mark) in _marks(env).items():
        if key in before and mark != before[key][1]:
            # What cannot be copied, such as a connection, is not what another env should have.
            with contextlib.suppress(Exception):
                changed[key] = pickle.loads(cloudpickle.dumps(value))
    return result, changed


def _marks(env: access.Env) -> dict[str, tuple[Any, Any]]:
    """Each attribute, and what differs once it is replaced or, if small, changed in place."""
    layers = reversed(list(access.layers(env)))
    every = {name: value for layer in layers for name, value in vars(layer).items()}
    marks = {}
    for name, value in every.items():
        if not isinstance(value, gymnasium.Env | np.random.Generator):
            fields = fingerprints.fields_of(value)
            content = value if fields is None else fields
            marks[name] = value, fingerprints.digest(content) if _is_small(content) else id(value)
    return marks


def _is_small(value: Any, depth: int = 2) -> bool:
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        shallow = depth > 0 and len(value) <= _LARGEST_SETTING
        return shallow and all(_is_small(item, depth - 1) for item in items)
    if isinstance(value, np.ndarray):
        return value.size <= _LARGEST_SETTING and not value.dtype.hasobject
    return isinstance(value, int | float | str | np.generic | None)


def _kept_arguments(layer: Any) -> dict[str, Any]:
    """The attributes that are named as the constructor's parameters are."""
    names = inspect.signature(type(layer).__init__).parameters.keys() & vars(layer).keys()
    kept = {name: vars(layer)[name] for name in sorted(names)}
    return {name: value for name, value in kept.items() if not isinstance(value, gymnasium.Env)}

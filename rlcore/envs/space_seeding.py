"""Seeding the spaces that an env and its wrappers may sample from."""

import contextlib
import copy
import gc
import weakref
from collections.abc import Iterator
from typing import Any

from gymnasium.spaces import Space

from rlcore.base import seeding
from rlcore.envs.access import Env, layers

_STANDARD = ("action_space", "observation_space")
# The env that has each space, by the space's id, since spaces cannot be hashed.
_owners: weakref.WeakValueDictionary[int, Env] = weakref.WeakValueDictionary()


def unshare_spaces(env: Env) -> None:
    """Give the env copies of the spaces that belong to its classes or to another env.

    A space holds a generator, so envs that shared one would draw according to their grouping.
    Other spaces stay the same objects, since the env may hold references that cannot be seen.
    """
    owner = env.unwrapped
    of_classes = {
        id(part)
        for layer in layers(env)
        for space in _class_attributes(layer).values()
        for part in _parts(space)
    }

    def is_shared(space: Space[Any]) -> bool:
        return any(
            id(part) in of_classes or _owners.get(id(part), owner) is not owner
            for part in _parts(space)
        )

    held = [part for layer in layers(env) for space in _held(layer) for part in _parts(space)]
    kept = {id(part): part for part in held if not is_shared(part)}
    # One memo, so that layers which held the same space still do.
    memo = dict(kept)
    for layer in layers(env):
        named = _class_attributes(layer)
        own_spaces = list(_held(layer))
        if own_spaces and (named or any(map(is_shared, own_spaces))):
            named = _spaces_in(named | vars(layer))
        for name, space in named.items():
            setattr(layer, name, own := copy.deepcopy(space, memo))
            for part in _parts(own):
                _owners[id(part)] = owner
                if id(part) not in kept:
                    # Or every copy would repeat the original's draws until it is seeded.
                    part.seed()
    _owners.update(dict.fromkeys(kept, owner))


def seed_spaces(env: Any, seed: int | None) -> None:
    """Give each space of each layer its own stream. A seed of None leaves them as they are."""
    if seed is None:
        return
    seeded: dict[int, Space[Any]] = {}
    for depth, layer in enumerate(reversed(list(layers(env)))):
        named = {}
        for name in _STANDARD:
            # An env may leave a space to the wrapper around it.
            with contextlib.suppress(AttributeError):
                named[name] = getattr(layer, name)
        if any(all(space is not each for each in named.values()) for space in _held(layer)):
            named |= _spaces_in(vars(layer))
        for name, space in named.items():
            if isinstance(space, Space) and id(space) not in seeded:
                seeded[id(space)] = space
                space.seed(space_seed(seed, name, depth))


def space_seed(seed: int, name: str, depth: int) -> int:
    """The seed of the space of that name, `depth` wrappers out. Any generator takes it."""
    return seeding.derive(seed, f"{name} {depth}") % 2**31


def _class_attributes(layer: Any) -> dict[str, Space[Any]]:
    merged = {k: v for kind in reversed(type(layer).__mro__) for k, v in vars(kind).items()}
    return _spaces_in(merged)


def _held(layer: Any) -> Iterator[Space[Any]]:
    """The spaces among an object's own attributes, or in a dict that is one.

    It avoids `vars`, after which CPython is slower to read any attribute of that object.
    """
    for value in gc.get_referents(layer):
        yield from _spaces_in(value if type(value) is dict else {"": value}).values()


def _spaces_in(values: dict[str, Any]) -> dict[str, Space[Any]]:
    return {name: value for name, value in values.items() if isinstance(value, Space)}


def _parts(space: Space[Any]) -> Iterator[Space[Any]]:
    """The space, and those nested in it."""
    yield space
    inner = getattr(space, "spaces", ())
    for part in inner.values() if isinstance(inner, dict) else inner:
        yield from _parts(part)

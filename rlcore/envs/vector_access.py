"""Reaching the envs inside a Gymnasium vector env, as far as its kind allows."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from rlcore.base import seeding
from rlcore.envs import access, action_masks
from rlcore.envs.space_seeding import seed_spaces, space_seed, unshare_spaces

Vector: TypeAlias = VectorEnv[Any, Any, Any]


def apply(env: Vector, ids: list[int], function: Callable[..., Any], *args: Any) -> list[Any]:
    """One of `access`'s functions on each of these envs."""
    base = env.unwrapped
    if isinstance(base, SyncVectorEnv):
        return [access.apply(base.envs[i], i, function, args) for i in ids]
    if function is access.is_wrapped:
        names = _wrapper_names(base)
        return [not names[i].isdisjoint(_class_names(args[0])) for i in ids]
    if isinstance(base, AsyncVectorEnv) and function.__module__ == access.__name__:
        return _apply_async(base, ids, function, *args)
    raise access.UnreachableError(
        f"the envs inside {type(base).__name__} cannot be reached one by one; "
        "use the vector env's own methods"
    )


def reports_episodes(env: Vector) -> bool:
    inner = getattr(env.unwrapped, "envs", [])
    return any(map(access.reports_episodes, [env, *inner])) or any(
        not names.isdisjoint(access.EPISODE_REPORTERS) for names in _wrapper_names(env.unwrapped)
    )


def mask_method(env: Vector) -> Callable[[], Any] | None:
    """A function that gives each env's `action_masks()`, or None for an env that has none."""
    base = env.unwrapped
    if method := action_masks.mask_method(env):
        return method
    if isinstance(base, SyncVectorEnv):
        methods = [action_masks.mask_method(each) for each in base.envs]
        return (lambda: [each and each() for each in methods]) if any(methods) else None
    if isinstance(base, AsyncVectorEnv) and all(base.call("has_wrapper_attr", action_masks.METHOD)):
        return lambda: base.call(action_masks.METHOD)
    return None


def seed_all_spaces(env: Vector, seeds: list[int | None]) -> None:
    """Seed the spaces of the vector env, of its wrappers and of the envs that can be reached."""
    if all(seed is None for seed in seeds):
        return
    base = env.unwrapped
    seed_spaces(env, None if seeds[0] is None else seeding.derive(seeds[0], "vector env"))
    if isinstance(base, SyncVectorEnv):
        for each, seed in zip(base.envs, seeds, strict=True):
            unshare_spaces(each)
            seed_spaces(each, seed)
    elif isinstance(base, AsyncVectorEnv):
        for name in ("action_space", "observation_space"):
            spaces = base.get_attr(name)
            for space, seed in zip(spaces, seeds, strict=True):
                if seed is not None:
                    space.seed(space_seed(seed, name, 0))
            base.set_attr(name, spaces)


def _apply_async(
    env: "AsyncVectorEnv[Any, Any]", ids: list[int], function: Callable[..., Any], *args: Any
) -> list[Any]:
    """An AsyncVectorEnv calls all of its envs at once, and an exception in one ends its process."""
    name, count = args[0], env.num_envs
    known = env.call("has_wrapper_attr", name)
    if function is access.has_attr:
        return [known[i] for i in ids]
    if function is not access.add_attr and not any(known):
        raise access.UnknownAttributeError(f"the envs have no attribute {name!r}")
    sets = function in (access.set_attr, access.add_attr)
    only_reads = function is access.get_attr
    if len(ids) < count and not (all(known) and (sets or only_reads)):
        raise access.UnreachableError(
            f"an AsyncVectorEnv can reach {name!r} only in all of its envs together"
        )
    if function is not access.add_attr and not all(known):
        raise access.UnknownAttributeError(f"env {known.index(False)} has no attribute {name!r}")
    with access.blaming(0, f"{function.__name__}({name!r}) in the vector env"):
        if sets:
            held = env.call("get_wrapper_attr", name) if len(ids) < count else ()
            env.set_attr(name, [args[1] if i in ids else held[i] for i in range(count)])
            return [None] * len(ids)
        if only_reads:
            results = env.call("get_wrapper_attr", name)
        else:
            results = env.call(name, *args[1], **args[2])
    return [results[i] for i in ids]


def _wrapper_names(env: Vector) -> list[set[str]]:
    """Each env's wrappers. Only its text, `<Outer<Inner<...>>>`, shows them across processes."""
    texts = env.call("__str__") if isinstance(env, AsyncVectorEnv) else [""] * env.num_envs
    return [set(re.findall(r"<(\w+)(?=<)", text)) for text in texts]


def _class_names(kind: type) -> set[str]:
    """The names of a class and of those derived from it."""
    return {kind.__name__}.union(*map(_class_names, kind.__subclasses__()))

"""Finding an env's action masks, which are in its infos or come from an `action_masks` method."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from gymnasium import spaces

from rlcore.data import masks
from rlcore.data.actions import plain_action
from rlcore.data.agents import JointSpace
from rlcore.envs import access
from rlcore.envs.space_seeding import seed_spaces

METHOD = "action_masks"
PROBE_STEPS = 3
"""How many steps after a reset a mask is looked for."""

Shape: TypeAlias = tuple[int, ...] | None


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The `action_masks` method of the env, or of the outermost wrapper that has one."""
    methods = (getattr(layer, METHOD, None) for layer in access.layers(env))
    return next(filter(callable, methods), None)


def with_masks(env: access.Env, info_keys: Mapping[str, Any]) -> Any:
    """What to step in the env's place, so that its masks, made flat, are among `info_keys`."""
    method = mask_method(env) if masks.KEY in info_keys else None
    may_be_nested = masks.KEY in info_keys and not isinstance(env.action_space, spaces.Discrete)
    return _MasksInInfo(env, method) if method or may_be_nested else env


def probe(env: access.Env, seed: int | None) -> Shape:
    """The shape of the env's masks, or None if it shows none. It needs a reset afterwards."""
    stepped = with_masks(env, {masks.KEY: None})

    def infos() -> Iterator[Any]:
        seed_spaces(env, seed)
        yield stepped.reset(seed=seed)[-1]
        for action in probe_actions(env.action_space):
            *_, terminated, truncated, info = stepped.step(action)
            yield info
            if terminated or truncated:
                yield stepped.reset()[-1]

    # An env that fails here does so again in the pool, which reports or restarts it.
    with contextlib.suppress(Exception):
        for info in infos():
            if info.get(masks.KEY) is not None:
                mask = info[masks.KEY]
                return tuple(getattr(mask, "shape", None) or (len(mask),))
    return None if mask_method(env) is None else (masks.width(env.action_space),)


def probe_actions(space: Any) -> Iterator[Any]:
    """The first few actions of a space, all of which are allowed while no mask is given.

    There are none for a PettingZoo env, whose masks come with a reset if at all.
    """
    steps = 0 if isinstance(space, JointSpace) else PROBE_STEPS
    return (plain_action(space, index) for index in range(steps))


class _MasksInInfo:
    """Gives each info a flat mask: its own, or the method's. Malformed results pass unchanged."""

    def __init__(self, env: access.Env, method: Callable[[], Any] | None) -> None:
        self._env, self._method = env, method
        self._shape = (masks.width(env.action_space),)

    def reset(self, **arguments: Any) -> Any:
        return self._with_mask(self._env.reset(**arguments))

    def step(self, action: Any) -> Any:
        result = self._env.step(action)
        try:
            return self._with_mask(result)
        except Exception:
            # sb3-contrib never asks about an episode's last state, so a method need not cope.
            if any(result[2:4]):
                return result
            raise

    def _with_mask(self, result: Any) -> Any:
        info = result[-1] if isinstance(result, tuple) else None
        if not isinstance(info, dict):
            return result
        if (mask := info.get(masks.KEY)) is None and self._method is not None:
            mask = self._method()
        if mask is None:
            return result
        if getattr(mask, "shape", None) != self._shape:
            # One that does not fit is refused by the pool, by name.
            with contextlib.suppress(ValueError):
                mask = masks.flat(self._env.action_space, mask, 0)
        return *result[:-1], {**info, masks.KEY: mask}

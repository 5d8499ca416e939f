"""Finding an env's action masks, which are in its infos or come from an `action_masks` method."""

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from rlcore.data import masks
from rlcore.envs import access
from rlcore.envs.space_seeding import seed_spaces

_log = logging.getLogger("rlcore")

METHOD = "action_masks"
PROBE_STEPS = 3
"""How many steps after a reset a mask is looked for."""

Shape: TypeAlias = tuple[int, ...] | None


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The `action_masks` method of the env, or of the outermost wrapper that has one."""
    methods = (getattr(layer, METHOD, None) for layer in access.layers(env))
    return next(filter(callable, methods), None)


def with_masks(env: access.Env, info_keys: Mapping[str, Any]) -> Any:
    """What to step in the env's place, so that its method's masks are among `info_keys`."""
    method = mask_method(env) if masks.KEY in info_keys else None
    return env if method is None else _MasksInInfo(env, method)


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
                return tuple(np.shape(info[masks.KEY]))
    return None if stepped is env else (int(env.action_space.n),)  # type: ignore[attr-defined]


def probe_actions(space: Any) -> Iterator[np.int64]:
    """The first actions of a Discrete space, all of which are allowed while no mask is given."""
    actions = itertools.cycle(range(int(space.start), int(space.start + space.n)))
    return map(np.int64, itertools.islice(actions, PROBE_STEPS))


def warn_if_masked(apply: Callable[..., list[Any]], space: Any) -> None:
    """Warn of masks for an action space that takes none. `apply` is the pool's method."""
    with contextlib.suppress(access.UnreachableError):
        if apply([0], access.has_attr, METHOD)[0]:
            _log.warning("%s() is not used: masks need Discrete actions, not %s", METHOD, space)


class _MasksInInfo:
    """Adds the method's mask to each info that has none. Malformed results pass as they are."""

    def __init__(self, env: access.Env, method: Callable[[], Any]) -> None:
        self._env, self._method = env, method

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
        if not isinstance(info, dict) or info.get(masks.KEY) is not None:
            return result
        return *result[:-1], {**info, masks.KEY: self._method()}

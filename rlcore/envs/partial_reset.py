"""Resetting some of a vector env's envs, while its wrappers keep what they know of the others."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from rlcore.data.nest import Nest, map_leaves
from rlcore.envs.access import layers

Result = tuple[Nest, dict[str, Any]]


def reset_some(env: VectorEnv[Any, Any, Any], mask: NDArray[np.bool_], obs: Nest) -> Result:
    """Reset the envs in `mask`. The others keep their rows of `obs`."""
    stack = list(layers(env))
    if len(stack) == 1:
        return env.reset(options={"reset_mask": mask})
    others = ~mask
    # Some wrappers, such as NormalizeReward, clear every env's row whatever the mask says.
    kept = [
        (wrapper, name, value.copy())
        for wrapper in stack[:-1]
        for name, value in vars(wrapper).items()
        if isinstance(value, np.ndarray) and value.shape[:1] == mask.shape
    ]
    new_obs, info = _reset_with_own_options(stack, {"reset_mask": mask})
    for wrapper, name, old in kept:
        value = getattr(wrapper, name, None)
        if isinstance(value, np.ndarray) and value.shape == old.shape and value.flags.writeable:
            value[others] = old[others]

    def merged(old: NDArray[Any], new: Any) -> NDArray[Any]:
        # A wrapper has transformed the others' again, perhaps with other noise or state.
        return np.where(mask.reshape(-1, *[1] * (old.ndim - 1)), new, old)

    return map_leaves(merged, obs, new_obs), info


def _reset_with_own_options(stack: list[Any], options: dict[str, Any]) -> Result:
    """Reset the outermost layer, with each inner one's `reset` given a copy of its options.

    Gymnasium's vector envs pop "reset_mask", so a wrapper that looks afterwards sees a full reset.
    """
    patched = [(layer, vars(layer).get("reset")) for layer in stack[1:]]
    for layer, _ in patched:
        layer.reset = functools.partial(_with_copied_options, layer.reset)
    try:
        return stack[0].reset(options=options)  # type: ignore[no-any-return]
    finally:
        for layer, own in patched:
            del layer.reset
            if own is not None:
                layer.reset = own


def _with_copied_options(
    reset: Callable[..., Result], *args: Any, options: dict[str, Any] | None = None, **kwargs: Any
) -> Result:
    return reset(*args, options=options and dict(options), **kwargs)

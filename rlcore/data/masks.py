"""Action masks: a flag for each choice of each discrete axis, side by side, set where allowed.

A mask that allows nothing on an axis, as at an episode's end, restricts nothing there.
"""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rlcore.data.actions import choices
from rlcore.data.nest import Nest, map_leaves
from rlcore.data.spec import Space, Spec, leaf_spaces

KEY, NEXT_KEY = "action_mask", "next_action_mask"


def width(action_space: Space) -> int:
    """The number of flags in a mask for this space, which is 0 if it has no discrete part."""
    return sum(choices(action_space))


def in_observation(spec: Spec) -> bool:
    """Whether the observations have the mask, in which case its form is checked."""
    seen, actions = spec.observation_space, spec.action_space
    if not (isinstance(seen, spaces.Dict) and KEY in seen.spaces and width(actions)):
        return False
    try:
        flat(actions, map_leaves(lambda leaf: np.ones(leaf.shape), leaf_spaces(seen[KEY])), 0)
    except ValueError as error:
        raise ValueError(f"observation_space[{KEY!r}] is {seen[KEY]}, {error}") from None
    return True


def flat(space: Space, mask: Nest, leading: int, xp: Any = np) -> Any:
    """A mask as [..., width], from that form or from one that is nested as `space.sample` takes it.

    `leading` is the number of axes before the mask's own, and `xp` is NumPy or torch.
    """
    parts = _parts(space, mask, leading, xp)
    if len(parts) == 1 and not isinstance(parts[0], int):
        return parts[0]
    like = next((part for part in parts if not isinstance(part, int)), None)
    if like is None:
        raise _unfit(space)
    free = xp.ones_like(like[..., :1]) != 0
    filled = [
        xp.broadcast_to(free, (*free.shape[:-1], part)) if isinstance(part, int) else part != 0
        for part in parts
    ]
    return xp.concatenate(filled, -1)


def _parts(space: Any, mask: Nest, leading: int, xp: Any) -> list[Any]:
    """Arrays [..., flags], and for a part that has no mask its number of flags."""
    count = width(space)
    if mask is None or not count:
        return [count] if count else []
    if isinstance(space, spaces.Dict) and isinstance(mask, dict):
        if not mask.keys() <= space.keys():
            raise _unfit(space)
        pairs = [(part, mask.get(key)) for key, part in space.items()]
    elif isinstance(mask, tuple | list) and not all(map(_is_flag, mask)):
        axes = space if isinstance(space, spaces.Tuple) else _axes(space)
        if len(axes) != len(mask):
            raise _unfit(space)
        pairs = list(zip(axes, mask, strict=True))
    else:
        return [_flags(space, mask if hasattr(mask, "shape") else np.asarray(mask), leading, xp)]
    return [each for part, own in pairs for each in _parts(part, own, leading, xp)]


def _is_flag(item: Any) -> bool:
    return isinstance(item, int | float) or getattr(item, "shape", None) == ()


def _axes(space: Any) -> list[Space]:
    """The parts of a MultiDiscrete along its first axis."""
    if not isinstance(space, spaces.MultiDiscrete):
        raise _unfit(space)
    return [spaces.MultiDiscrete(n) if np.ndim(n) else spaces.Discrete(n) for n in space.nvec]


def _flags(space: Space, mask: Any, leading: int, xp: Any) -> Any:
    rows, own = tuple(mask.shape[:leading]), tuple(mask.shape[leading:])
    if isinstance(space, spaces.MultiBinary) and own == space.shape:
        # Gymnasium's form: 0 or 1 forces that value, and 2 leaves it free.
        mask = xp.stack([mask != 1, mask != 0], -1)
    elif math.prod(own) != width(space) or not own:
        raise _unfit(space)
    return mask if len(mask.shape) == leading + 1 else mask.reshape(*rows, width(space))


def _unfit(space: Space) -> ValueError:
    return ValueError(f"expected a flag for each of {width(space)} actions")


def allowed(mask: Any) -> Any:
    """Bools, from an array or tensor [..., actions]."""
    flags = mask != 0
    return flags | ~flags.any(-1)[..., None]


def of_successors(mask: NDArray[Any], ends: NDArray[np.bool_]) -> NDArray[Any]:
    """Each successor's mask, from those of consecutive steps. After an end it allows all."""
    following = np.roll(mask, -1, 0)
    following[ends] = following[-1] = 1
    return following


def pick(flags: NDArray[np.bool_], unit: NDArray[np.float64]) -> NDArray[np.int64]:
    """The allowed action of each row that a uniform draw from [0, 1) stands for."""
    counts = flags.cumsum(1)
    return (counts <= np.floor(unit * counts[:, -1])[:, None]).sum(1)  # type: ignore[no-any-return]

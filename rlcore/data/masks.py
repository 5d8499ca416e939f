"""Action masks: a flag for each action of a Discrete space, set where it is allowed.

A mask that allows nothing, as at an episode's end or where an env gave none, restricts nothing.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rlcore.data.spec import Spec

KEY, NEXT_KEY = "action_mask", "next_action_mask"


def in_observation(spec: Spec) -> bool:
    seen, actions = spec.observation_space, spec.action_space
    if not (isinstance(actions, spaces.Discrete) and isinstance(seen, spaces.Dict)):
        return False
    if KEY in seen.spaces and seen[KEY].shape != (actions.n,):
        raise ValueError(
            f"observation_space[{KEY!r}] is {seen[KEY]}, "
            f"expected a flag for each of {actions.n} actions"
        )
    return KEY in seen.spaces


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

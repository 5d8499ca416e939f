"""An action space as axes: discrete ones, each with some choices, and continuous ones."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore.data.nest import Nest, leaves, map_leaves
from rlcore.data.spec import Space, integer_bounds, leaf_spaces

# Beyond any quantity's range, and below the numbers that people write for "no bound".
_HUGE = 1e15


def choices(space: Space) -> tuple[int, ...]:
    """The number of choices on each discrete axis, leaf by leaf. A MultiBinary's have two."""
    found: list[int] = []
    for leaf in leaves(leaf_spaces(space)):
        if bounds := integer_bounds(leaf):
            found += np.broadcast_to(bounds[1] - bounds[0] + 1, leaf.shape).ravel().tolist()
    return tuple(found)


def continuous_size(space: Space) -> int:
    """The number of axes in all the Box leaves."""
    boxes = (leaf for leaf in leaves(leaf_spaces(space)) if not integer_bounds(leaf))
    return sum(leaf.low.size for leaf in boxes)


def without_huge_bounds(space: Any, plain: bool = False) -> Any:
    """A Box with infinity for each bound that stands for it, or any other space as it is.

    With `plain`, as in the setting `plain_spaces`, every bound is taken at its word.
    """
    if plain or not isinstance(space, spaces.Box) or space.low.dtype.kind == "b":
        return space
    kind, largest = space.low.dtype, _HUGE
    if kind.kind == "f" or kind.itemsize > 2:
        largest = min(float((np.finfo if kind.kind == "f" else np.iinfo)(kind).max), _HUGE)
    below = space.bounded_below & (space.low.astype(np.float64) > -largest)
    above = space.bounded_above & (space.high.astype(np.float64) < largest)
    if (below == space.bounded_below).all() and (above == space.bounded_above).all():
        return space
    # The numbers stay, since actions still have to lie within them.
    opened = copy.copy(space)
    opened.bounded_below, opened.bounded_above = below, above
    return opened


def plain_action(space: Space, index: int) -> Nest:
    """A valid action: that choice on each discrete axis, and in a Box the point nearest to 0."""

    def of(leaf: Any) -> Any:
        if bounds := integer_bounds(leaf):
            chosen = bounds[0] + index % (bounds[1] - bounds[0] + 1)
            return np.full(leaf.shape, chosen, leaf.dtype)[()]
        return np.clip(np.zeros(leaf.shape, leaf.dtype), leaf.low, leaf.high)

    return map_leaves(of, leaf_spaces(space))

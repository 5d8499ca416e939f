"""The kinds of action space that a learner may take."""

from collections.abc import Callable
from typing import NamedTuple

from gymnasium import spaces

from rlcore.data import actions
from rlcore.data.spec import Space


class ActionSpaces(NamedTuple):
    description: str
    includes: Callable[[Space], bool]


def _is_bounded_box(space: Space) -> bool:
    return isinstance(space, spaces.Box) and space.low.dtype.kind == "f" and space.is_bounded()


ANY = ActionSpaces("any action space", lambda space: True)
DISCRETE_AXES = ActionSpaces(
    "a Discrete, or other actions that are all discrete",
    lambda space: not actions.continuous_size(space),
)
BOUNDED_BOX = ActionSpaces("a bounded float Box", _is_bounded_box)
DISCRETE_OR_BOX = ActionSpaces(
    "a Discrete or a bounded float Box",
    lambda space: isinstance(space, spaces.Discrete) or _is_bounded_box(space),
)

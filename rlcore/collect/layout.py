"""What a collector tells a policy, so that the policy can act for it without Python."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore.data import masks
from rlcore.data.nest import Nest, map_leaves
from rlcore.data.spec import Spec, leaf_spaces

UNTRACED = object()
"""A policy's answer when it could run natively once it has acted on all the envs."""


class CollectorLayout:
    """The pool and buffer that a policy acts for, as it needs them to run without Python."""

    def __init__(
        self, spec: Spec, info: Mapping[str, Any], fields: Mapping[str, Any], state: Nest
    ) -> None:
        """`state` is an example of what the buffer stores of the policy's, or None."""
        self.spec, self.info, self.fields, self.state = spec, info, fields, state
        self.tags: tuple[str, ...] = ()
        """The fields that the policy is not to fill."""
        self.on_all_envs = True
        """Every call of the policy will be for all the envs."""
        # What the policy keeps for this layout: an example of its inputs, whether it needed a mask
        # then and how many draws, and what it last built after the key that this is good for.
        self.example: dict[str, Nest] | None = None
        self.needed = False, 0
        self.wired: tuple[Any, Any] = None, None

    def blank_inputs(self) -> tuple[Nest, NDArray[Any] | None, NDArray[np.int64]]:
        """Observations, any mask from the info, and the ids, each with a row for every env."""

        def rows(space: Any) -> NDArray[Any]:
            return np.zeros((self.spec.num_envs, *space.shape), space.dtype)

        mask = rows(self.info[masks.KEY]) if masks.KEY in self.info else None
        return (
            map_leaves(rows, leaf_spaces(self.spec.observation_space)),
            mask,
            np.arange(self.spec.num_envs),
        )

"""Random actions, for a warm-up or a collector without a policy."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore import _core
from rlcore.data import masks
from rlcore.data.actions import choices, continuous_size, without_huge_bounds
from rlcore.data.nest import Nest, map_leaves
from rlcore.data.spec import Spec, integer_bounds, leaf_spaces
from rlcore.envs import Step

_EPISODES_PER_HELD = 4


class RandomPolicy:
    """Uniform over each bounded range, or what a mask allows; normal or exponential where a Box
    has no bound.

    With a `hold`, every fourth episode repeats each uniform draw for that many steps. That reaches
    far states, but it also topples a walker, which would learn to live with that if it were usual.
    """

    def __init__(self, spec: Spec, seed: int, hold: int = 1) -> None:
        self._space, self._holds = spec.action_space, hold > 1
        self.episodes = np.arange(spec.num_envs) - 1
        """Counts each env's episodes, from a number of its own."""
        self._spaces = map_leaves(without_huge_bounds, leaf_spaces(spec.action_space))
        self._mask_in_obs, self._choices = masks.in_observation(spec), choices(spec.action_space)
        self._axes = len(self._choices) + continuous_size(spec.action_space)
        self.noise = _core.Noise(seed)
        self.noise.hold([True] * self._axes + [False] * self._axes, hold, hold)

    def initial_state(self, n: int) -> None:
        return None

    def act(self, step: Step, state: None, *, explore: bool) -> tuple[Nest, None, dict[str, Nest]]:
        mask = step.obs[masks.KEY] if self._mask_in_obs else step.info.get(masks.KEY)
        units = self._units(step)
        by_axis = None
        if mask is not None and self._choices:
            flags = masks.flat(self._space, mask, 1)
            by_axis = map(masks.allowed, np.split(flags, np.cumsum(self._choices)[:-1], 1))

        def draw(space: Any) -> NDArray[Any]:
            nonlocal units
            size, shape = math.prod(space.shape), (len(step.ids), *space.shape)
            own, units = units[:, :size], units[:, size:]
            if by_axis is None or not (bounds := integer_bounds(space)):
                return self._within(space, own.reshape(shape), step.ids)
            picked = np.stack([masks.pick(next(by_axis), unit) for unit in own.T], 1)
            return (picked.reshape(shape) + bounds[0]).astype(space.dtype)  # type: ignore[no-any-return]

        return map_leaves(draw, self._spaces), None, {}

    def _units(self, step: Step) -> NDArray[np.float64]:
        if not self._holds:
            return self.noise.uniform(step.ids, self._axes)
        self.episodes[step.ids] += step.first
        held, fresh = np.split(self.noise.draw(step.ids, 2 * self._axes, 0), 2, 1)
        holds = self.episodes[step.ids, None] % _EPISODES_PER_HELD == 0
        return np.where(holds, held, fresh).astype(np.float64)

    def _within(self, space: Any, unit: NDArray[Any], ids: NDArray[np.int64]) -> NDArray[Any]:
        low, high = integer_bounds(space) or (space.low, space.high)
        low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
        whole = space.dtype.kind != "f"
        if integer_bounds(space) or space.is_bounded():
            drawn = low * (1 - unit) + (high + whole) * unit
        else:
            below, above = space.bounded_below, space.bounded_above
            start, end = np.where(below, low, 0), np.where(above, high, 0)
            drawn = np.select(
                [below & above, below, above],
                [
                    start * (1 - unit) + (end + whole) * unit,
                    start - np.log(unit),
                    end + np.log(unit),
                ],
                self.noise.normal(ids, math.prod(space.shape)).reshape(unit.shape),
            )
        return np.clip(np.floor(drawn) if whole else drawn, low, high).astype(space.dtype)  # type: ignore[no-any-return]

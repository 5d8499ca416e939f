"""Hindsight experience replay (Andrychowicz et al., 2017), with the future strategy."""

import logging
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from rlcore import _core
from rlcore.base import checks
from rlcore.data.nest import Nest, put, take
from rlcore.replay.goals import (
    ACHIEVED,
    DESIRED,
    Array,
    BatchedFunction,
    GoalFunction,
    MismatchError,
    require_goals,
)
from rlcore.replay.settings import SUCCESSOR, BufferSettings

_log = logging.getLogger("rlcore")

DEFAULT_GOALS = 4
# The entry of the extension's sample that holds what relabelling reads.
_FUTURES = "futures"
# Of the steps added between two samples, so that the first of a full buffer stays quick.
_MOST_CHECKED = 4096


@dataclass(frozen=True, eq=False)
class Hindsight:
    """Give sampled steps a goal that was achieved later in their episode, and its reward.

    Both functions take `(achieved_goal, desired_goal, info)`, for one step or for a batch. `info`
    is empty. They are checked against the real steps at each sample.

    Args:
        compute_terminated: Whether a step ends its episode. Without it, a relabelled success ends
            its episode once a real one has.
        goals: Relabelled rows for each real one, on average.
        strict: If the functions do not reproduce the real steps, `sample` raises ValueError.
            False logs the reason instead, and stops relabelling.
    """

    compute_reward: GoalFunction
    compute_terminated: GoalFunction | None = None
    _: KW_ONLY
    goals: int = DEFAULT_GOALS
    strict: bool = True

    def __post_init__(self) -> None:
        for name in ("compute_reward", "compute_terminated")[: 1 + bool(self.compute_terminated)]:
            if not callable(function := getattr(self, name)):
                raise TypeError(f"{name} is {function!r}, expected a function such as the env's")
        checks.fields(self, checks.integer, "goals")
        checks.fields(self, checks.flag, "strict")


class Relabeller:
    """Applies `Hindsight` to one buffer's samples, and keeps what its real steps have shown."""

    def __init__(self, hindsight: Hindsight, settings: BufferSettings) -> None:
        if not isinstance(hindsight, Hindsight):
            raise TypeError(
                f"hindsight is {hindsight!r}, expected Hindsight(env.compute_reward) or None"
            )
        require_goals(settings.spec.observation_space)
        if settings.sequences:
            raise ValueError("hindsight relabels single steps, and cannot be used with sequences")
        if _FUTURES in settings.fields:
            raise ValueError(f"fields has the name {_FUTURES!r}, which hindsight takes")
        stacked = settings.stacked()
        if stacked[ACHIEVED] != stacked[DESIRED]:
            raise ValueError(f"frame_stack has only one of {ACHIEVED} and {DESIRED}")
        self._hindsight, self._stacked, self._n_step = hindsight, stacked[DESIRED], settings.n_step
        self._reward = BatchedFunction("compute_reward", hindsight.compute_reward)
        ending = hindsight.compute_terminated
        self._terminated = ending and BatchedFunction("compute_terminated", ending)
        self._discounts = settings.gamma ** np.arange(settings.n_step + 1)
        self._successors = [n for n in ("next_obs", *settings.fields) if n.startswith(SUCCESSOR)]
        self.load_state_dict({})

    @property
    def share(self) -> float:
        """Each row's chance of being relabelled."""
        goals = self._hindsight.goals
        return 0.0 if self._mismatch else goals / (goals + 1)

    def state_dict(self) -> dict[str, Any]:
        """What the real steps have shown, as JSON."""
        state = {"checked": self._checked, "mismatch": self._mismatch}
        rewards = {"best_ongoing": self._best_ongoing, "least_success": self._least_success}
        return state | {name: value for name, value in rewards.items() if math.isfinite(value)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._checked = int(state.get("checked", 0))
        self._best_ongoing = float(state.get("best_ongoing", -math.inf))
        self._least_success = float(state.get("least_success", math.inf))
        self._mismatch: str | None = state.get("mismatch")
        if self._mismatch:
            _log.warning("hindsight is off: %s", self._mismatch)

    def apply(self, batch: dict[str, Nest], binding: _core.BufferBinding, added: int) -> None:
        """Check the steps that are new among those `added`, and relabel the extension's sample."""
        futures = batch.pop(_FUTURES)
        try:
            if added != self._checked:
                new = added - self._checked if added > self._checked else added
                steps, found = binding.read_newest(min(new, _MOST_CHECKED))
                if found:
                    self.check(take(steps, slice(found)))
                self._checked = added
            self._relabel(batch, futures)
        except MismatchError as error:
            if self._hindsight.strict:
                raise ValueError(f"hindsight cannot be used: {error}") from error
            _log.warning("hindsight is off from here on: %s", error)
            self._mismatch = str(error)

    def check(self, steps: dict[str, Nest]) -> None:
        """Raise MismatchError unless the functions give these real steps, and note how they end."""
        reward, ended = steps["reward"].astype(np.float32), steps["terminated"]
        achieved, desired = (self._newest(steps["next_obs"][key]) for key in (ACHIEVED, DESIRED))
        # An env that moves its goal on a success may show the new one at once.
        goals = desired, self._newest(steps["obs"][DESIRED])
        if not (fits := self._reward.confirm(reward, achieved, *goals)).all():
            raise MismatchError(
                f"compute_reward gives {self._reward(achieved, desired)[~fits][0]:g} for a step "
                f"whose reward was {reward[~fits][0]:g}, as when a wrapper changes the reward or "
                "the goals, or the reward depends on info"
            )
        unexplained = ended
        if self._terminated:
            predicted = self._terminated(achieved, desired) != 0
            if len(odd := np.flatnonzero(predicted & ~ended)):
                given = take((achieved, *goals), odd)
                if not self._terminated.confirm(np.zeros(len(odd)), *given).all():
                    raise MismatchError("compute_terminated ends a step that the env did not end")
            unexplained = ended & ~predicted
        # A success is a termination that pays more than any step which went on.
        self._best_ongoing = best = float(reward[~ended].max(initial=self._best_ongoing))
        known = self._least_success if self._least_success > best else math.inf
        self._least_success = float(reward[unexplained & (reward > best)].min(initial=known))

    def _relabel(self, batch: dict[str, Nest], futures: dict[str, Nest]) -> None:
        """Relabel the rows that `futures` names in place. A MismatchError changes none."""
        count, width = futures["count"], self._n_step
        if not count:
            return
        rows, steps, real = futures["row"][:count], futures["steps"], slice(count * width)
        achieved = self._newest(steps["next_obs"][ACHIEVED][real])
        old_goal = self._newest(steps["next_obs"][DESIRED][real])
        goal = self._newest(futures["goal"][ACHIEVED][:count]).astype(old_goal.dtype, copy=False)
        goals = goal.repeat(width, 0) if width > 1 else goal

        reward = self._reward(achieved, goals)
        ends = self._succeeds(reward, achieved, goals)
        if len(ended := steps["terminated"][real].nonzero()[0]):
            # A failure ends the episode whatever the goal.
            ends[ended] |= ~self._succeeds(steps["reward"][ended], achieved[ended], old_goal[ended])

        length: Any = 1
        if width > 1:
            position, ends = np.arange(1, width + 1), ends.reshape(count, width)
            length = (ends | (position == futures["length"][:count, None])).argmax(1) + 1
            discounted = reward.reshape(count, width) * self._discounts[:-1]
            reward = discounted.sum(1, where=position <= length[:, None])
            last = np.arange(count) * width + length - 1
            ends = ends.ravel()[last]
            for name in self._successors:
                put(batch[name], rows, take(steps[name], last))
        batch["reward"][rows], batch["terminated"][rows] = reward, ends
        batch["discount"][rows] = np.where(ends, 0.0, self._discounts[length])
        shown = goal[:, None] if self._stacked else goal
        batch["obs"][DESIRED][rows] = batch["next_obs"][DESIRED][rows] = shown

    def _succeeds(self, reward: Array, achieved: Array, desired: Array) -> Array:
        """Whether each step ends its episode on account of this goal."""
        ends = np.zeros(len(reward), bool)
        if self._terminated:
            ends = self._terminated(achieved, desired).astype(bool)
        if self._least_success < math.inf:
            ends |= reward.astype(np.float32) >= self._least_success
        return ends

    def _newest(self, goals: Array) -> Array:
        return goals[:, -1] if self._stacked else goals

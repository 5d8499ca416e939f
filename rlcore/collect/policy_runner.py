"""What a policy is, and how the collector drives one."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rlcore.collect.layout import UNTRACED, CollectorLayout
from rlcore.data.nest import Nest, map_leaves, put, take
from rlcore.envs import Step


class Policy(Protocol):
    """Chooses actions for some of a pool's envs, in NumPy."""

    def initial_state(self, n: int) -> Nest:
        """The memory of n envs at an episode's start: arrays with a row each, or None."""

    def act(self, step: Step, state: Nest, *, explore: bool) -> tuple[Nest, Nest, dict[str, Nest]]:
        """Actions, the next state, and extras to keep with the step: a row for each of `step.ids`.

        `state` has those envs' rows, already cleared where `step.first` is set.
        """


PolicyLike: TypeAlias = Policy | Callable[[Nest], Nest] | None


class FunctionPolicy:
    """A function of observations as a Policy."""

    def __init__(self, function: Callable[[Nest], Nest]) -> None:
        self._function = function

    def initial_state(self, n: int) -> None:
        return None

    def act(self, step: Step, state: None, *, explore: bool) -> tuple[Nest, None, dict[str, Nest]]:
        return self._function(step.obs), None, {}


class PolicyRunner:
    """A policy with the memory of each env."""

    def __init__(self, policy: Policy, layout: CollectorLayout, explore: bool) -> None:
        self.policy, self.layout, self._explore = policy, layout, explore
        self._stores = bool(layout.fields) or layout.state is not None
        self._ahead: tuple[Any, Any] | None = None
        self._same_spaces: bool | None = None
        initial = policy.initial_state(layout.spec.num_envs)
        self._initial = None if initial is None else map_leaves(np.array, initial)
        self._state = self.snapshot(self._initial)
        self.log: list[tuple[NDArray[np.int64], dict[str, Nest]]] | None = None
        """While it is a list, each call's ids and extras are appended."""

    def __call__(self, step: Step) -> tuple[Nest, dict[str, Nest], Nest]:
        """The actions, what there is for the buffer's fields, and the state acted from."""
        ids, state, before = step.ids, None, None
        if self._state is not None:
            state = self.cleared(take(self._state, ids), ids, step.first)
            before = self.snapshot(state) if self._stores else None
        ahead, self._ahead = self._ahead, None
        if ahead is not None and len(ids) == self.layout.spec.num_envs:
            (action, state, extras), self.policy.noise = ahead  # type: ignore[attr-defined]
        else:
            action, state, extras = self.policy.act(step, state, explore=self._explore)
        if self._state is not None:
            put(self._state, ids, state)
        if self.log is not None:
            self.log.append((ids, map_leaves(np.array, extras or {})))
        offered = step.info | (extras or {}) if self._stores else {}
        return (
            action,
            {name: offered[name] for name in offered if name not in self.layout.tags},
            before,
        )

    def captured(self, latest: Callable[[], Step]) -> tuple[Any, ...] | None:
        """The policy as the collector's loop can run it without Python, if it offers that."""
        policy: Any = self.policy
        spec, self._ahead = self.layout.spec, None
        if self._same_spaces is None:
            # Rows of the right size may still be wrong, which only the usual checks would say.
            self._same_spaces = hasattr(policy, "act_on") and (
                dataclasses.replace(policy.spec, num_envs=spec.num_envs) == spec
            )
        found = (
            policy.captured(self.layout, self._state, self._explore) if self._same_spaces else None
        )
        if found is UNTRACED:
            # It is traced on the step to come. If that turns out to be the real call, since the
            # policy's code has effects of its own, the result is kept for then.
            step, noise = latest(), copy.copy(policy.noise)
            state = self.cleared(self.snapshot(), step.ids, step.first)
            self._ahead = policy.act_on(step, state, self._explore, trace=True), policy.noise
            policy.noise, found = noise, policy.captured(self.layout, self._state, self._explore)
        if found is None or found is UNTRACED:
            return None
        return found, policy.noise, self._state, self._initial

    def snapshot(self, state: Nest = None) -> Nest:
        """A copy of `state`, by default the present one."""
        if self._initial is None:
            return None
        return map_leaves(np.array, self._state if state is None else state)

    def restore(self, state: Nest) -> None:
        if self._state is not None and state is not None:
            put(self._state, slice(None), state)

    def cleared(self, state: Nest, ids: NDArray[np.int64], first: NDArray[np.bool_]) -> Nest:
        """`state`, which has a row per id, with the initial one written where `first` is set."""
        if state is not None and first.any():
            put(state, first, take(self._initial, ids[first]))
        return state

"""Chooses the joint action of a pool of multi-agent envs, from a policy for each agent."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore import _core
from rlcore.base import checks, seeding
from rlcore.collect.moves import Moves, Rows
from rlcore.collect.policy_runner import FunctionPolicy
from rlcore.collect.random_policy import RandomPolicy
from rlcore.data import masks
from rlcore.data.actions import plain_action
from rlcore.data.agents import STATE, Agents, common_name, keyed, reads_state
from rlcore.data.batch import RESUMED_STATE
from rlcore.data.nest import Nest, map_leaves, put, take
from rlcore.data.spec import action_layout
from rlcore.data.step import Step

Flags = NDArray[np.bool_]


def for_each_agent(given: Any, agents: Agents, what: str) -> dict[str, Any]:
    """From one value for all the agents, or a mapping from each."""
    given = getattr(given, "by_agent", given)
    if not isinstance(given, Mapping):
        return dict.fromkeys(agents.names, given)
    found = {str(name): value for name, value in given.items()}
    for name in found:
        checks.one_of(f"agent in {what}:", name, agents.names)
    if missing := [name for name in agents.names if name not in found]:
        raise ValueError(f"{what} has nothing for {', '.join(missing)}")
    return found


class OneAtATime(FunctionPolicy):
    """A function from one observation, and any mask from its info, to one action, as a policy."""

    def act(self, step: Step, state: None, *, explore: bool) -> tuple[Nest, None, dict[str, Nest]]:
        given = (step.obs, *([step.info[masks.KEY]] if masks.KEY in step.info else []))
        actions = [self._function(*take(given, row)) for row in range(len(step.ids))]
        return map_leaves(lambda *x: np.array(x), *actions), None, {}


class Role:
    """Agents that share a policy, with the memory of each of their streams."""

    def __init__(
        self, agents: Agents, members: list[str], policy: Any, random: tuple[int, int]
    ) -> None:
        self.name, self.members, self.spec = members[0], members, agents.spec(*members)
        self.places = [agents.names.index(name) for name in members]
        self._masks = [agents.mask_columns(name) for name in members]
        self.random = RandomPolicy(self.spec, seeding.derive(random[0], members[0]), random[1])
        if not (policy is None or hasattr(policy, "act") or callable(policy)):
            raise TypeError(f"policy is {policy!r}, expected a Policy, a function or None")
        plain = policy is not None and not hasattr(policy, "act")
        self.policy: Any = FunctionPolicy(policy) if plain else policy or self.random
        self.with_state = hasattr(policy, "spec") and reads_state(policy.spec)
        if hasattr(policy, "spec"):
            own = agents.spec(*members, state=self.with_state)
            policy.spec.require_same_spaces(own, members[0])
        self._layout = action_layout(self.spec)
        self._initial = self.policy.initial_state(self.spec.num_envs)
        self._state = None if self._initial is None else map_leaves(np.array, self._initial)
        self.moves: Moves | None = None
        """Where its moves are recorded, if they are."""

    def streams(self, envs: NDArray[np.int64]) -> NDArray[np.int64]:
        return (envs[:, None] * len(self.places) + np.arange(len(self.places))).ravel()

    def rows(self, per_agent: NDArray[Any]) -> NDArray[Any]:
        """[envs * its agents], from [envs, all agents]."""
        return per_agent[:, self.places].ravel()

    def view(self, joint: Rows, info: Rows) -> Rows:
        """`obs` and any `action_mask`, with a row for each of its agents in each of these envs."""
        seen = map_leaves(_interleaved, *(joint["observations"][name] for name in self.members))
        if self.with_state:
            seen = keyed(seen) | {
                STATE: map_leaves(lambda x: x.repeat(len(self.places), 0), joint["state"])
            }
        if masks.KEY not in info or not masks.width(self.spec.action_space):
            return {"obs": seen}
        return {
            "obs": seen,
            masks.KEY: _interleaved(*(info[masks.KEY][:, at] for at in self._masks)),
        }

    def choose(self, shown: Rows, ids: NDArray[np.int64], explore: bool, random: bool) -> Nest:
        """The actions of these streams. `shown` is the `view` of all envs, with `first`."""
        own, state = take(shown, ids), self._state
        if state is not None:
            put(state, ids[own["first"]], take(self._initial, ids[own["first"]]))
            own[RESUMED_STATE] = take(state, ids)
        if random:
            action, after, extras = self.random.act(_step(own, ids), None, explore=True)
        elif hasattr(self.policy, "act_on_all"):
            # A batch of one size runs captured, which more than pays for the rows not wanted.
            everything = _step(shown, np.arange(self.spec.num_envs))
            chosen = self.policy.act_on_all(everything, state, explore=explore)
            action, after, extras = map_leaves(lambda x: None if x is None else x[ids], chosen)
        else:
            before = state if state is None else take(state, ids)
            action, after, extras = self.policy.act(_step(own, ids), before, explore=explore)
            _core.check_rows(self._layout, action, len(ids))
        if after is not None:
            put(state, ids, after)
        if self.moves is not None:
            self.moves.open(ids, map_leaves(np.array, (extras or {}) | {"action": action}) | own)
        return action


class Players:
    """A role for each policy. `apart` has values by agent, by which to split roles further."""

    def __init__(
        self, policy: Any, agents: Agents, random: tuple[int, int], apart: Mapping[str, Any] = {}
    ) -> None:
        policies, groups = for_each_agent(policy, agents, "policy"), collections.defaultdict(list)
        for kind, names in agents.grouped().items():
            for name in names:
                groups[kind, id(policies[name]), id(apart.get(name))].append(name)
        self.roles = [Role(agents, names, policies[names[0]], random) for names in groups.values()]
        taken: list[str] = []
        for role in self.roles:
            named = getattr(policy, "names", {}).get(role.members[0])
            taken.append(named or common_name(role.members, taken))
            role.name = taken[-1]
        self._blank = {
            name: map_leaves(
                lambda x: np.repeat([x], agents.num_envs, 0),
                plain_action(agents.spec(name).action_space, 0),
            )
            for name in agents.names
        }

    def blank(self) -> Rows:
        """A valid action for every agent of every env, to write the real ones into."""
        return map_leaves(np.array, self._blank)  # type: ignore[no-any-return]

    def play(self, step: Step, acting: Flags, first: Flags, into: Rows, *how: bool) -> None:
        """Write the actions of the agents that are `acting`. The flags are [envs, agents]."""
        for role in self.roles:
            if not len(ids := np.flatnonzero(role.rows(acting))):
                continue
            shown = role.view(step.obs, step.info) | {"first": role.rows(first)}
            action = role.choose(shown, ids, *how)
            envs, positions = np.divmod(ids, len(role.members))
            for position, name in enumerate(role.members):
                own = positions == position
                put(into[name], envs[own], take(map_leaves(np.asarray, action), own))


def _interleaved(*arrays: NDArray[Any]) -> NDArray[Any]:
    return np.stack(arrays, 1).reshape(-1, *arrays[0].shape[1:])


def _step(shown: Rows, ids: NDArray[np.int64]) -> Step:
    """What a policy is shown of some streams."""
    obs, first, no = shown["obs"], shown["first"], np.zeros(len(ids), np.bool_)
    info = {masks.KEY: shown[masks.KEY], f"_{masks.KEY}": ~no} if masks.KEY in shown else {}
    return Step(
        obs=obs,
        info=info,
        first=first,
        reward=np.zeros(len(ids)),
        terminated=no,
        truncated=no,
        final_obs=obs,
        final_info=info,
        restarted=no,
        ids=ids,
    )

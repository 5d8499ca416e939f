"""The agents of a multi-agent env, and the joint spaces in which a pool steps them together."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces

from rlcore.base import checks
from rlcore.data import masks
from rlcore.data.nest import Nest
from rlcore.data.spec import Space, Spec

STATE = "global_state"
"""The key under which an agent's observation has the env's `state()`, for a critic."""
OWN = "observation"
"""The key of the agent's own observation beside that, unless it is a Dict already."""


class JointSpace(spaces.Dict):
    """The joint observation or action of a multi-agent env, which also says what the env is."""

    env_name = ""
    by_turns = False


class Agents:
    """The agents of each env in a pool. Each of them in each env is one stream of steps."""

    def __init__(self, joint: Spec) -> None:
        seen: Any = joint.observation_space
        self._seen, self._actions = seen["observations"], joint.action_space
        self.names: tuple[str, ...] = tuple(self._seen.keys())
        self.by_turns: bool = seen.by_turns
        self.state_space: Space | None = seen.spaces.get("state")
        self.num_envs = joint.num_envs

    def spec(self, *names: str, state: bool = False) -> Spec:
        """The spec of a policy or a buffer that these agents share, by default all of them.

        Its stream `env * len(names) + i` is the i-th of them, in the env's order. With `state`, an
        observation also has the env's.
        """
        for name in (names := names or self.names):
            checks.one_of("agent", name, self.names)
        first, *others = (Spec(self._seen[name], self._actions[name]) for name in names)  # type: ignore[index]
        for name, other in zip(names[1:], others, strict=True):
            try:
                first.require_same_spaces(other, name)
            except ValueError as error:
                raise ValueError(f"{names[0]} and {name} cannot share a policy: {error}") from None
        seen = first.observation_space
        if state:
            if self.state_space is None:
                raise ValueError(f"{STATE!r} is asked for, but the env has no state()")
            own = seen.items() if isinstance(seen, spaces.Dict) else [(OWN, seen)]
            seen = spaces.Dict([*own, (STATE, self.state_space)])
        return Spec(seen, first.action_space, self.num_envs * len(names))

    def grouped(self, named: Mapping[str, str] | None = None) -> dict[str, list[str]]:
        """The agents of each policy. Those that `named` leaves out share one if their spaces do."""
        groups, alike = collections.defaultdict(list), list[list[str]]()
        for name in named or ():
            checks.one_of("agent in policies:", name, self.names)
        for name in self.names:
            if named and name in named:
                groups[named[name]].append(name)
            elif group := next((each for each in alike if self._are_alike(each[0], name)), None):
                group.append(name)
            else:
                alike.append([name])
        for group in alike:
            groups[common_name(group, groups)] = group
        return dict(sorted(groups.items(), key=lambda item: self.names.index(item[1][0])))

    def mask_columns(self, name: str) -> slice:
        """Where the joint action's mask has this agent's flags."""
        widths = [masks.width(space) for space in self._actions.values()]  # type: ignore[attr-defined]
        at = self.names.index(name)
        return slice(sum(widths[:at]), sum(widths[: at + 1]))

    @property
    def observe_their_masks(self) -> bool:
        return all(masks.in_observation(self.spec(name)) for name in self.names)

    def _are_alike(self, one: str, other: str) -> bool:
        try:
            return bool(self.spec(one, other))
        except ValueError:
            return False


def common_name(agents: Sequence[str], taken: Any = ()) -> str:
    """Such as "player" for player_1 and player_2."""
    stems = {re.sub(r"[-_ ]*\d+$", "", agent) for agent in agents}
    name = agents[0] if len(agents) == 1 else (len(stems) == 1 and stems.pop()) or "agents"
    while name in taken:
        name += "_"
    return name


def reads_state(spec: Spec) -> bool:
    return isinstance(seen := spec.observation_space, spaces.Dict) and STATE in seen.spaces


def keyed(obs: Nest) -> dict[str, Nest]:
    """An agent's observation in the form that the env's state can be added to."""
    return obs if isinstance(obs, dict) else {OWN: obs}

"""A PettingZoo env as one Gymnasium env, so that a pool runs it as it does any other.

The joint observation has each agent's, and for each agent in turn: whether it is `acting` now, the
`rewards` since it last was, and whether it has just met one of the `terminations` or `truncations`.
An agent with none of those three flags is absent or waiting: its observation is a blank, and its
action is ignored.
"""

import copy
import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlcore.data import masks
from rlcore.data.actions import plain_action
from rlcore.data.agents import JointSpace
from rlcore.envs.space_seeding import space_seed

_FLAGS = ("acting", "terminations", "truncations")


def is_pettingzoo(env: Any) -> bool:
    package = sys.modules.get("pettingzoo")
    return package is not None and isinstance(env, package.AECEnv | package.ParallelEnv)


class JointEnv(gymnasium.Env[Any, Any]):
    """Its reward is the mean over the agents. An info has the mean of each number in theirs."""

    def __init__(self, env: Any) -> None:
        self.env, self.reports_state = env, False
        self.metadata, self.render_mode = env.metadata, getattr(env, "render_mode", None)
        self._by_turns = isinstance(env, sys.modules["pettingzoo"].AECEnv)
        if not (agents := list(getattr(env, "possible_agents", ()))):
            raise ValueError("it has no possible_agents, which must list every agent that may come")
        self._names = {agent: str(agent) for agent in agents}
        self._places = {agent: at for at, agent in enumerate(agents)}
        seen = [(str(agent), env.observation_space(agent)) for agent in agents]
        parts: list[Any] = [("observations", spaces.Dict(seen))]
        parts += [("rewards", spaces.Box(-np.inf, np.inf, (len(agents),), np.float64))]
        parts += [(flag, spaces.MultiBinary(len(agents))) for flag in _FLAGS]
        if (state := _state_space(env)) is not None:
            parts.append(("state", state))
        self.observation_space = JointSpace(copy.deepcopy(parts))
        actions = [(str(agent), env.action_space(agent)) for agent in agents]
        self.action_space = JointSpace(copy.deepcopy(actions))
        self.observation_space.env_name = env.metadata.get("name") or type(env.unwrapped).__name__
        self.observation_space.by_turns = self._by_turns
        self._blank = plain_action(self.observation_space, 0)
        self._ended: set[Any] = set()

    def inner_layers(self) -> Iterator[Any]:
        """PettingZoo's wrappers from the outside in, and then its env."""
        layer = self.env
        while layer is not None:
            yield layer
            inner = (vars(layer).get(name) for name in ("env", "aec_env"))
            layer = next(filter(is_pettingzoo, inner), None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            for at, agent in enumerate(self._names):
                self.env.action_space(agent).seed(space_seed(seed, "agent's actions", at))
                self.env.observation_space(agent).seed(space_seed(seed, "agent's observations", at))
        started, self._ended = self.env.reset(seed=seed, options=options), set()
        if not self._by_turns:
            _require_dicts("reset", started, "obs, infos")
        heard = (
            self._turn()
            if self._by_turns
            else self._together([], started[0], {}, {}, {}, started[1])
        )
        obs, info = self._joint(heard)
        if not obs["acting"].any():
            raise ValueError("no agent is there to act after a reset")
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        env, names = self.env, self._names
        if self._by_turns:
            env.step(action[names[env.agent_selection]])
            obs, info = self._joint(self._turn())
        else:
            acted = list(env.agents)
            result = env.step({agent: action[names[agent]] for agent in acted})
            _require_dicts("step", result, "obs, rewards, terminations, truncations, infos")
            obs, info = self._joint(self._together(acted, *result))
        over = 1 not in obs["acting"].tolist()
        cut = over and bool((obs["truncations"] > obs["terminations"]).any())
        return obs, sum(obs["rewards"].tolist()) / len(names), over and not cut, cut, info

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _turn(self) -> Iterator[tuple[Any, ...]]:
        """Each agent that has ended, which PettingZoo wants stepped with None; then the next."""
        env = self.env
        for _ in range(2 * len(self._names) + 1):
            if not env.agents:
                return
            agent, (obs, reward, terminated, truncated, info) = env.agent_selection, env.last()
            if not (terminated or truncated):
                yield agent, obs, reward, False, False, info
                return
            # The env may show the next agent the same array.
            yield agent, copy.deepcopy(obs), reward, terminated, truncated, info
            env.step(None)
        raise ValueError(f"{agent} has ended, but step(None) does not take it out of env.agents")

    def _together(
        self, acted: list[Any], obs: Any, rewards: Any, *rest: Any
    ) -> Iterator[tuple[Any, ...]]:
        (terminations, truncations, infos), present = rest, dict.fromkeys(self.env.agents)
        for agent in dict.fromkeys(acted) | present:
            # Some envs keep an agent that has ended on their list.
            if agent in self._ended:
                continue
            terminated, truncated = terminations.get(agent, False), truncations.get(agent, False)
            terminated = terminated or not (truncated or agent in present)
            if terminated or truncated:
                self._ended.add(agent)
            yield (
                agent,
                obs.get(agent),
                rewards.get(agent, 0),
                terminated,
                truncated,
                infos.get(agent),
            )
        self._ended &= present.keys()

    def _joint(self, heard: Iterator[tuple[Any, ...]]) -> tuple[Any, dict[str, Any]]:
        count, seen = len(self._names), dict(self._blank["observations"])
        rewards, flags, infos = np.zeros(count), np.zeros((3, count), np.int8), {}
        for agent, obs, reward, terminated, truncated, info in heard:
            if (at := self._places.get(agent)) is None:
                raise ValueError(f"{agent!r} is not among possible_agents")
            if obs is not None:
                seen[self._names[agent]] = obs
            elif not terminated:
                raise ValueError(f"there is no observation for {agent}")
            rewards[at] += np.asarray(reward).item() if isinstance(reward, np.ndarray) else reward
            flags[:, at] = not (terminated or truncated), terminated, truncated
            if info:
                infos[self._names[agent]] = info
        joint = self._blank | {"observations": seen, "rewards": rewards}
        joint["acting"], joint["terminations"], joint["truncations"] = flags
        if self.reports_state and "state" in joint:
            joint["state"] = self.env.state()
        return joint, _joint_info(infos) if infos else {}


def _require_dicts(method: str, result: Any, names: str) -> None:
    count = names.count(",") + 1
    if not (
        isinstance(result, tuple)
        and len(result) == count
        and all(isinstance(each, Mapping) for each in result)
    ):
        came = (
            tuple(type(each).__name__ for each in result)
            if isinstance(result, tuple)
            else type(result).__name__
        )
        raise TypeError(
            f"its {method} returned {came}, expected a dict by agent for each of {names}"
        )


def _joint_info(infos: dict[str, dict[str, Any]]) -> dict[str, Any]:
    values: dict[str, list[float]] = {}
    for info in infos.values():
        for key, value in info.items():
            if isinstance(value, numbers.Real | np.bool_):
                values.setdefault(key, []).append(float(value))
    joint: dict[str, Any] = {key: sum(each) / len(each) for key, each in values.items()}
    if flags := {name: info[masks.KEY] for name, info in infos.items() if masks.KEY in info}:
        joint[masks.KEY] = flags
    return joint


def _state_space(env: Any) -> spaces.Space[Any] | None:
    """An env may have a `state` and no space for it, or the reverse."""
    package, kind = sys.modules["pettingzoo"], type(env.unwrapped)
    if kind.state in (package.AECEnv.state, package.ParallelEnv.state):
        return None
    if (space := getattr(env, "state_space", None)) is not None:
        return space  # type: ignore[no-any-return]
    env.reset()
    try:
        return spaces.Box(-np.inf, np.inf, np.shape(env.state()), np.float32)
    except (NotImplementedError, TypeError):
        return None

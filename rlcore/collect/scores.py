"""Who has which seat in each episode of a multi-agent env, and what each has earned."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore.data.agents import Agents

# Of the rewards' size. Shares that sum to zero may miss it by a float32's rounding.
ROUNDING = 1e-6


class Scores:
    """`policies` has each one's agents by position. An opponent plays `share` of the episodes."""

    def __init__(self, agents: Agents, policies: dict[str, list[int]], share: float) -> None:
        self._names, self._policies, self._share = agents.names, policies, share
        shape = agents.num_envs, len(agents.names)
        self._returns, self._lengths = np.zeros(shape), np.zeros(shape[0], np.int64)
        self._took_part, self._own = np.zeros(shape, np.bool_), np.ones(shape, np.bool_)
        self._unseated, self._episodes = np.ones(shape[0], np.bool_), 0

    def begin(self, envs: NDArray[np.int64]) -> None:
        self._returns[envs], self._lengths[envs], self._took_part[envs] = 0, 0, False
        self._unseated[envs] = True

    def seat(self, playing: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which agents [envs, agents] are not the opponent's.

        An episode is seated at its first move, so that those which are played share the seats.
        """
        for env in np.flatnonzero(self._unseated & playing) if self._share else ():
            before = math.floor(self._episodes * self._share)
            self._episodes += 1
            against = math.floor(self._episodes * self._share) > before
            self._own[env] = not against
            self._own[env, before % len(self._names)] = True
        self._unseated &= ~playing
        return self._own

    def add(self, envs: NDArray[np.int64], rewards: NDArray[Any], heard: NDArray[np.bool_]) -> None:
        self._returns[envs] += rewards * heard
        self._took_part[envs] |= heard
        self._lengths[envs] += 1

    def of(self, envs: NDArray[np.int64], info: dict[str, Any]) -> tuple[Any, ...]:
        """These episodes' returns and lengths, and their `info` with what else there is to tell.

        A return is the mean over the agents that took part and were not the opponent's.
        """
        returns, took_part = self._returns[envs], self._took_part[envs]
        own, info = took_part & self._own[envs], dict(info)

        def tell(name: str, values: NDArray[Any], known: Any) -> None:
            info[name], info[f"_{name}"] = values.astype(np.float64), known

        for name, places in self._policies.items() if len(self._policies) > 1 else ():
            tell(
                f"return of {name}",
                _mean(returns[:, places], own[:, places]),
                own[:, places].any(1),
            )
        score = _mean(returns, own)
        if self._share == 1:
            lead = score - _mean(returns, took_part & ~own)
            outcome = np.sign(lead) * (abs(lead) > ROUNDING * abs(returns).sum(1))
            for name, sign in (("wins", 1), ("draws", 0), ("losses", -1)):
                tell(name, outcome == sign, np.ones(len(envs), np.bool_))
                for place, agent in enumerate(self._names):
                    tell(f"{name} as {agent}", outcome == sign, self._own[envs, place])
        return score, self._lengths[envs], info


def _mean(values: NDArray[np.float64], counted: NDArray[np.bool_]) -> NDArray[np.float64]:
    return (values * counted).sum(1) / np.maximum(counted.sum(1), 1)  # type: ignore[no-any-return]

"""What a few episodes of random play show of a multi-agent env."""

import dataclasses

import numpy as np

from rlcore.collect.choosing import chooser
from rlcore.collect.scores import ROUNDING
from rlcore.envs import Pool

_EPISODES, _MOST_STEPS = 32, 1000


@dataclasses.dataclass(frozen=True)
class RandomPlay:
    sums_to_zero: bool
    """The agents' returns cancel in every episode, and are not all zero."""
    always_truncated: bool
    most_moves: float
    """An agent's share of the longest episode, or 0 if none ended."""


def play_at_random(envs: Pool, seed: int) -> RandomPlay:
    assert envs.agents is not None
    step, choose, count = envs.reset(), chooser(None, envs, seed), len(envs.agents.names)
    running, lengths = np.zeros((envs.num_envs, count)), np.zeros(envs.num_envs)
    episodes = []
    for _ in range(_MOST_STEPS):
        step = envs.step(choose(step))
        running, lengths = running + step.final_obs["rewards"], lengths + 1
        for env in np.flatnonzero(step.first & ~step.restarted):
            episodes.append((running[env].copy(), lengths[env], step.truncated[env]))
        running[step.first], lengths[step.first] = 0, 0
        if len(episodes) >= _EPISODES:
            break
    returns = np.array([each[0] for each in episodes]) if episodes else running
    cancel = returns.any() and (abs(returns.sum(1)) <= ROUNDING * abs(returns).sum(1)).all()
    longest = max((length for _, length, _ in episodes), default=0)
    moves = float(longest) / (count if envs.agents.by_turns else 1)
    return RandomPlay(bool(cancel), all(truncated for *_, truncated in episodes), moves)

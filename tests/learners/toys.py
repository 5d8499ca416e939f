"""Envs for any action space, and one whose noise only a critic may see."""

import copy

import gymnasium
import numpy as np
from gymnasium import spaces

from rlcore.data import actions
from rlcore.data.nest import leaves, map_leaves
from rlcore.data.spec import integer_bounds, leaf_spaces

SPACES = {
    "Discrete": spaces.Discrete(5, start=-2),
    "MultiDiscrete": spaces.MultiDiscrete([[3, 3], [2, 4]], start=[[1, -1], [0, 5]]),
    "MultiBinary": spaces.MultiBinary((2, 2)),
    "Box": spaces.Box(np.float32([-1, 10]), np.float32([3, 11])),
    "Tuple": spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2)]),
    "Dict": spaces.Dict(
        arm=spaces.Box(-2, 2, (2,)),
        gear=spaces.Tuple([spaces.Discrete(3), spaces.MultiDiscrete([2, 4], dtype=np.int32)]),
        count=spaces.Box(0, 4, (1,), np.int16),
    ),
}


def learners_for(name):
    """The online learners that take one of SPACES."""
    takes = {"Discrete": "dqn r2d2 sac", "Box": "sac td3", "Dict": ""}
    return ["ppo", *takes.get(name, "dqn r2d2").split()]


class Mimic(gymnasium.Env):
    """One-step episodes that pay up to 1, for coming close to the action that goes with a cue.

    With `masked`, one wrong choice on each discrete axis is forbidden, by a mask that is in the
    "info" or the "obs", or comes from a "method".
    """

    def __init__(self, space="Dict", masked=None):
        self.action_space, self.masked = copy.deepcopy(SPACES[space]), masked
        self.parts, self.choices = leaf_spaces(self.action_space), actions.choices(SPACES[space])
        self.action_space.seed(0)
        self.wanted = [self.action_space.sample() for _ in range(3)]
        self.observation_space = spaces.Discrete(3)
        if masked == "obs":
            flags = spaces.MultiBinary(sum(self.choices))
            self.observation_space = spaces.Dict(cue=spaces.Discrete(3), action_mask=flags)
        if masked == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(3))
        sizes, right = np.array(self.choices, int), self._indices(self.wanted[self.cue])
        self.forbidden = (right + self.np_random.integers(1, sizes)) % sizes
        self.mask = np.ones(sizes.sum(), np.int8)
        self.mask[sizes.cumsum() - sizes + self.forbidden] = 0
        return self._show()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert not (self.masked and (self._indices(action) == self.forbidden).any()), action

        def closeness(space, given, wanted):
            if isinstance(space, spaces.Box):
                return np.mean(1 - abs(given - wanted) / (space.high - space.low))
            return np.mean(given == wanted)

        reward = np.mean([*leaves(map_leaves(closeness, self.parts, action, self.expert()))])
        obs, info = self._show()
        return obs, float(reward), True, False, info | {"is_success": reward > 0.9}

    def expert(self):
        return self.wanted[self.cue]

    def _indices(self, action):
        pairs = zip(leaves(self.parts), leaves(action), strict=True)
        own = (np.ravel(x - at[0]) for space, x in pairs if (at := integer_bounds(space)))
        return np.concatenate([np.zeros(0, int), *own])

    def _show(self):
        if self.masked == "obs":
            return {"cue": self.cue, "action_mask": self.mask}, {}
        return self.cue, {"action_mask": self.mask} if self.masked == "info" else {}


class Lottery(gymnasium.Env):
    """Pays up to 1 for repeating a cue, plus `noise` times a draw that only "luck" shows."""

    def __init__(self, noise=30.0, shows_luck=True, continuous=False):
        self.noise, self.continuous = noise, continuous
        luck = {"luck": spaces.Box(-np.inf, np.inf, (1,))} if shows_luck else {}
        self.observation_space = spaces.Dict(cue=spaces.Discrete(4), **luck)
        self.action_space = spaces.Box(-1, 4, (1,)) if continuous else spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.luck = self.np_random.integers(4), self.np_random.normal(size=1)
        return self._observe(), {}

    def step(self, action):
        right = 1 - abs(action[0] - self.cue) if self.continuous else action == self.cue
        return self._observe(), float(right + self.noise * self.luck[0]), True, False, {}

    def _observe(self):
        whole = {"cue": self.cue, "luck": np.float32(self.luck)}
        return {key: whole[key] for key in self.observation_space}

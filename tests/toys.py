"""Tiny envs with known answers, and ways for them to go wrong."""

import ctypes
import os
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Observes 0, 1, 2, ... and ends at `length`."""

    observation_space = spaces.Box(0, np.inf, (), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, truncate=False, reward=1.0, delay=0.0):
        self.length, self.truncate, self.reward, self.delay = length, truncate, reward, delay
        self.level, self.count = 0, None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = (options or {}).get("start", 0)
        return self.count, {}

    def step(self, action):
        assert self.count < self.length, "stepped after its end"
        if self.delay:
            time.sleep(self.delay)
        self.count += 1
        ended = self.count == self.length
        return self.count, self.reward, ended and not self.truncate, ended and self.truncate, {}

    def add(self, a, b=0):
        return self.level + a + b

    def pid(self):
        return os.getpid()


class Faulty(Counter):
    """Goes wrong in the way `fault` names: in its constructor if `at` is 0, or else on that step.

    With a `once` path, only the first env to get that far does.
    """

    def __init__(self, fault=None, at=5, once=None, **kwargs):
        super().__init__(**{"length": 1000} | kwargs)
        self.fault, self.at, self.once = fault, at, once
        self._maybe_fail(0)

    def step(self, action):
        self._maybe_fail(self.count + 1)
        return super().step(action)

    def _maybe_fail(self, now):
        if now != self.at or self.fault is None or (self.once and self.once.exists()):
            return
        if self.once:
            self.once.touch()
        if self.fault == "raise":
            raise RuntimeError("the simulator broke")
        if self.fault == "segfault":
            ctypes.string_at(0)
        if self.fault == "exit":
            os._exit(3)
        if self.fault == "sys.exit":
            sys.exit(3)
        if self.fault == "hang":
            # Through PyDLL the interpreter's lock stays held, as in a stuck extension.
            while True:
                ctypes.PyDLL(None).sleep(1000)


class Scripted(gymnasium.Env):
    """Returns from every step what it was told to."""

    def __init__(self, observation_space, first, result, action_space=None):
        self.observation_space, self.first, self.result = observation_space, first, result
        self.action_space = action_space or spaces.Discrete(2)
        self.actions = []

    def reset(self, *, seed=None, options=None):
        return self.first, {}

    def step(self, action):
        self.actions.append(action)
        return self.result


class Echo(gymnasium.Env):
    """Observes the action that it was given, in any space."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return action, 0.0, False, False, {}


class Lives(Counter):
    """Terminates every 2 steps, but reports a game of score 60 only after every third time."""

    def __init__(self):
        super().__init__(length=2)
        self.lost = 0

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        self.lost += terminated
        if terminated and self.lost % 3 == 0:
            info["episode"] = {"r": 60.0, "l": 6}
        return obs, reward, terminated, truncated, info


class Informative(Counter):
    """Its step info has a ragged list, a vector, and a key only on the last step."""

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        info = {"ragged": [0] * self.count, "count": self.count, "pair": [self.count, 7]}
        if terminated:
            info["is_success"] = bool(action)
        return obs, reward, terminated, truncated, info


class Match(gymnasium.Env):
    """One-step episodes that pay 1 for repeating the cue -1, 0 or 1, shown plus `offset`."""

    def __init__(self, offset=0.0, continuous=False, nested=False):
        self.offset, self.continuous, self.nested = offset, continuous, nested
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        if nested:
            cue = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])
            self.observation_space = spaces.Dict(
                cue=cue, noise=spaces.Box(0, 255, (2, 2), np.uint8)
            )
        self.action_space = spaces.Box(9, 11, (1,)) if continuous else spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(-1, 2))
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = 1 - abs(action[0] - 10 - self.cue / 2) if self.continuous else action == self.cue
        return self._observe(), float(reward), True, False, {}

    def _observe(self):
        if self.nested:
            return {
                "cue": (self.cue, [0, 1]),
                "noise": self.np_random.integers(0, 256, (2, 2), np.uint8),
            }
        return [self.cue + self.offset]


class Treadmill(gymnasium.Env):
    """Pays 1 a step for ever, under a hidden time limit of 2: V = 1 / (1 - gamma)."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def __init__(self, terminate=False):
        self.terminate = terminate

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += 1
        return 0, 1.0, self.terminate, self.count == 2, {}


def zeros(obs):
    return np.zeros(len(obs), np.int64)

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


class Recall(gymnasium.Env):
    """Shows a cue of 1 or 2, then 0 for `delay` steps. Only the last action pays: 1 if it names the
    cue, counted from 0."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def __init__(self, delay=2, prize=1.0):
        self.delay, self.prize = delay, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.count = int(self.np_random.integers(2)), 0
        return self.cue + 1, {}

    def step(self, action):
        self.count += 1
        ended = self.count > self.delay
        return 0, self.prize * (ended and action == self.cue), ended, False, {}


class Gate(gymnasium.Env):
    """Two rooms in turn, for ever under a time limit of 3. Action 2 pays 5 in room 0, and is
    forbidden in room 1, where action 1 pays 1. Action 3 is never allowed."""

    action_space = spaces.Discrete(4)
    MASKS = np.int8([[1, 1, 1, 0], [1, 1, 0, 0]])

    def __init__(self, in_obs=False):
        self.in_obs, self.observation_space = in_obs, spaces.Discrete(2)
        if in_obs:
            self.observation_space = spaces.Dict(
                room=spaces.Discrete(2), action_mask=spaces.MultiBinary(4)
            )

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self._show()

    def step(self, action):
        room = self.count % 2
        assert self.MASKS[room, action], f"action {action} is masked in room {room}"
        self.count += 1
        obs, info = self._show()
        return (
            obs,
            {(0, 2): 5.0, (1, 1): 1.0}.get((room, action), 0.0),
            False,
            self.count == 3,
            info,
        )

    def _show(self):
        room, mask = self.count % 2, {"action_mask": self.MASKS[self.count % 2]}
        return ({"room": room} | mask, {}) if self.in_obs else (room, mask)


class Lock(gymnasium.Env):
    """Pays 1 for a run of 8 right actions out of 4, which chance finds once in 65,536 tries."""

    observation_space = spaces.Discrete(9)
    action_space = spaces.Discrete(4)
    CODE = (2, 0, 3, 3, 1, 0, 2, 1, 0)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, {}

    def step(self, action):
        right = action == self.CODE[self.count]
        self.count += int(right)
        return self.count, float(self.count == 8), not right or self.count == 8, False, {}


class Spot(gymnasium.Env):
    """One-step episodes that pay 1 for naming the edge of a picture that is lit, top or bottom."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(12, 12, 3), value=255):
        self.observation_space, self.value = spaces.Box(0, 255, shape, np.uint8), value

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.picture = np.zeros(self.observation_space.shape, np.uint8)
        self.half = int(self.np_random.integers(2))
        self.picture[-self.half] = self.value
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action == self.half), True, False, {}


class Numbered(gymnasium.Env):
    """Observes (a number of its own, its episode, its step) 40 times, and is paid the step."""

    observation_space = spaces.Box(0, np.inf, (40, 3), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self, delay=0.0):
        self.delay, self.name, self.episode = delay, int.from_bytes(os.urandom(5)), 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.count = self.episode + 1, 0
        return self._observe(), {}

    def step(self, action):
        time.sleep(self.delay)
        self.count += 1
        return self._observe(), float(self.count), self.count == 11, False, {}

    def _observe(self):
        return np.tile([self.name, self.episode, self.count], (40, 1))

"""orchard.cpp's game as a Gymnasium env. From the same seed, the two give the same steps."""

import gymnasium
import numpy as np
from gymnasium import spaces

SIDE = 6
CELLS = SIDE * SIDE
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))


class Orchard(gymnasium.Env):
    observation_space = spaces.Box(0, 255, (3, SIDE, SIDE), np.uint8)
    action_space = spaces.Discrete(4)

    def __init__(self, wasp_speed=0.25):
        self.wasp_speed = wasp_speed

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.picker = 0, divmod(self._below(CELLS), SIDE)
        self.wasp = tuple((at + SIDE // 2) % SIDE for at in self.picker)
        self._grow_apple()
        return self._observe(), {}

    def step(self, action):
        (row, column), (down, right) = self.picker, MOVES[action]
        self.picker = min(max(row + down, 0), SIDE - 1), min(max(column + right, 0), SIDE - 1)
        if self.np_random.random() < self.wasp_speed:
            self._move_wasp()
        stung = self.wasp == self.picker
        picked = not stung and self.apple == self.picker
        if picked:
            self._grow_apple()
        self.steps += 1
        return self._observe(), float(picked - stung), stung, self.steps == 100, {}

    def _move_wasp(self):
        row, column = self.wasp
        down, right = self.picker[0] - row, self.picker[1] - column
        if abs(down) > abs(right):
            self.wasp = row + (1 if down > 0 else -1), column
        else:
            self.wasp = row, column + (right > 0) - (right < 0)

    def _grow_apple(self):
        ahead = 1 + self._below(CELLS - 1)
        self.apple = divmod((self.picker[0] * SIDE + self.picker[1] + ahead) % CELLS, SIDE)

    def _below(self, count):
        return int(self.np_random.random() * count)

    def _observe(self):
        obs = np.zeros((3, SIDE, SIDE), np.uint8)
        for channel, (row, column) in enumerate((self.picker, self.apple, self.wasp)):
            obs[channel, row, column] = 255
        return obs

"""orchard.cpp's game as a jit env. From the same seed, the two give the same steps.

rlcore train ppo examples.orchard_jit:Orchard
"""

import numpy as np
from gymnasium import spaces

SIDE = 6
CELLS = SIDE * SIDE
PICKER, APPLE, WASP = range(3)


def grow_apple(state, rng):
    cell = state["row"][PICKER] * SIDE + state["column"][PICKER] + 1 + rng.below(CELLS - 1)
    state["row"][APPLE], state["column"][APPLE] = divmod(cell % CELLS, SIDE)


def meets(state, other):
    rows, columns = state["row"], state["column"]
    return rows[other] == rows[PICKER] and columns[other] == columns[PICKER]


class Orchard:
    observation_space = spaces.Box(0, 255, (3, SIDE, SIDE), np.uint8)
    action_space = spaces.Discrete(4)
    state = np.dtype([("row", "i4", (3,)), ("column", "i4", (3,))])
    parameters = {"wasp_speed": 0.25}
    time_limit = 100

    @staticmethod
    def reset(state, rng):
        rows, columns = state["row"], state["column"]
        rows[PICKER], columns[PICKER] = divmod(rng.below(CELLS), SIDE)
        rows[WASP] = (rows[PICKER] + SIDE // 2) % SIDE
        columns[WASP] = (columns[PICKER] + SIDE // 2) % SIDE
        grow_apple(state, rng)

    @staticmethod
    def step(state, action, rng, params):
        rows, columns = state["row"], state["column"]
        rows[PICKER] = min(max(rows[PICKER] + (action == 2) - (action == 0), 0), SIDE - 1)
        columns[PICKER] = min(max(columns[PICKER] + (action == 1) - (action == 3), 0), SIDE - 1)
        if rng.uniform(0, 1) < params.wasp_speed:
            down, right = rows[PICKER] - rows[WASP], columns[PICKER] - columns[WASP]
            if abs(down) > abs(right):
                rows[WASP] += np.sign(down)
            else:
                columns[WASP] += np.sign(right)
        if meets(state, WASP):
            return -1.0, True
        if not meets(state, APPLE):
            return 0.0, False
        grow_apple(state, rng)
        return 1.0, False

    @staticmethod
    def observe(state, obs):
        for thing in range(3):
            obs[thing, state["row"][thing], state["column"][thing]] = 255

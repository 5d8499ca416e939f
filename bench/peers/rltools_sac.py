"""RLtools' SAC at its defaults on Gymnasium's Pendulum. Its first run compiles."""

import gymnasium
from rltools import SAC


def pendulum():
    env = gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1, 1)
    env.reset(seed=0)
    return env


if __name__ == "__main__":
    state = SAC(pendulum, enable_evaluation=False, STEP_LIMIT=10_000).State(0)
    while not state.step():
        pass
    print("done")

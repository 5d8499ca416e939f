"""`step` on Python envs under random actions, against a plain loop on one core."""

import contextlib
import itertools
import subprocess
import sys

import gymnasium
import pytest

import rlcore

PEERS = ["plain loop", "Gymnasium sync", "Gymnasium async", "EnvPool (C++ env)"]
CROWDED = ["rlcore, 8 workers", "rlcore, beside a busy process"]


class PlainLoop:
    """Does no more than step and reset: it neither checks nor gathers the results."""

    def __init__(self, name, count):
        self.envs = [gymnasium.make(name) for _ in range(count)]

    def reset(self):
        for env in self.envs:
            env.reset()

    def step(self, actions):
        for env, action in zip(self.envs, actions, strict=True):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    def close(self):
        for env in self.envs:
            env.close()


@pytest.mark.parametrize("entrant", ["rlcore", *PEERS, *CROWDED])
@pytest.mark.parametrize(("name", "count"), [("CartPole-v1", 64), ("HalfCheetah-v5", 16)])
def test_step(name, count, entrant, race, peer):
    work = f"step: Python {name} x{count} (steps)"
    if name == "HalfCheetah-v5":
        peer(work, entrant, "mujoco")
    space = gymnasium.vector.utils.batch_space(gymnasium.make(name).action_space, count)
    space.seed(0)
    upcoming = itertools.cycle([space.sample() for _ in range(64)])
    if entrant.startswith("rlcore"):
        envs = rlcore.make(name, count, native=False, workers=8 if "8" in entrant else None)
    elif entrant == "plain loop":
        envs = PlainLoop(name, count)
    elif entrant.startswith("EnvPool"):
        envs = peer(work, entrant, "envpool").make_gymnasium(name, num_envs=count)
    else:
        envs = gymnasium.make_vec(name, count, vectorization_mode=entrant.split()[1])
    with contextlib.ExitStack() as stack:
        stack.callback(envs.close)
        if "busy" in entrant:
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        envs.reset()
        race(
            work,
            entrant,
            lambda: envs.step(next(upcoming)),
            count,
            calls=20 if "async" in entrant else 100,
        )

"""`step` on the native envs, under random actions."""

import itertools

import gymnasium
import numpy as np
import pytest

import rlcore
from examples.orchard import Orchard

CASES = [("CartPole-v1", 4096), ("CartPole-v1", 8), ("Pendulum-v1", 4096), ("Acrobot-v1", 4096)]


@pytest.mark.parametrize(
    ("name", "count", "entrant"),
    [
        (name, count, entrant)
        for name, count in CASES
        for entrant in ("rlcore", "Gymnasium NumPy", "EnvPool")
        if name == "CartPole-v1" or entrant != "Gymnasium NumPy"
    ],
)
def test_step(name, count, entrant, race, peer):
    work = f"step: {name} x{count} (steps)"
    space = gymnasium.vector.utils.batch_space(gymnasium.make(name).action_space, count)
    space.seed(0)
    actions = [space.sample() for _ in range(64)]
    calls = 400
    if entrant == "rlcore":
        envs = rlcore.make(name, count, seed=0)
    elif entrant == "EnvPool":
        envs = peer(work, entrant, "envpool").make_gymnasium(name, num_envs=count, seed=0)
        # In the dtype that it takes, so that it is not charged for a conversion.
        actions = [a.astype(np.int32) if a.dtype == np.int64 else a for a in actions]
        calls = 10 if count > 8 else calls
    else:
        envs = gymnasium.make_vec(name, count, vectorization_mode="vector_entry_point")
    envs.reset()
    upcoming = itertools.cycle(actions)
    race(work, entrant, lambda: envs.step(next(upcoming)), count, calls=calls)
    envs.close()


@pytest.mark.parametrize(
    "entrant", ["rlcore", "its Python twin in workers", "its Python twin in a plain loop"]
)
def test_a_users_env(entrant, race):
    count, work = 4096 if entrant == "rlcore" else 64, "step: Orchard, a user's C++ env (steps)"
    upcoming = itertools.cycle(np.random.default_rng(0).integers(0, 4, (64, count)))
    if "plain" in entrant:
        twin = Orchard()
        twin.reset(seed=0)

        def loop():
            for action in next(upcoming).tolist():
                if any(twin.step(action)[2:4]):
                    twin.reset()

        race(work, entrant, loop, count, calls=100)
        return
    with rlcore.make(
        "examples/orchard.cpp" if entrant == "rlcore" else Orchard, count, seed=0
    ) as envs:
        envs.reset()
        race(work, entrant, lambda: envs.step(next(upcoming)), count, calls=100)

"""`step` on the native envs, under random actions."""

import itertools

import gymnasium
import numpy as np
import pytest

import rlcore
from bench.workloads import SPEED_PPO
from examples import orchard_jit
from examples.inventory import Inventory
from examples.orchard import Orchard

CASES = [("CartPole-v1", 4096), ("CartPole-v1", 8), ("Pendulum-v1", 4096), ("Acrobot-v1", 4096)]
CASES += [("FrozenLake-v1", 256), ("Taxi-v4", 256)]
# EnvPool has the version of Taxi before it could rain.
PEERS_NAME = {"Taxi-v4": "Taxi-v3"}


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
        envs = peer(work, entrant, "envpool").make_gymnasium(
            PEERS_NAME.get(name, name), num_envs=count, seed=0
        )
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
    "entrant",
    ["rlcore", "its jit twin", "its Python twin in workers", "its Python twin in a plain loop"],
)
def test_a_users_env(entrant, race):
    count, work = 64 if "Python" in entrant else 4096, "step: Orchard, a user's C++ env (steps)"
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
    sources = {"rlcore": "examples/orchard.cpp", "its jit twin": orchard_jit.Orchard}
    with rlcore.make(sources.get(entrant, Orchard), count, seed=0) as envs:
        envs.reset()
        race(work, entrant, lambda: envs.step(next(upcoming)), count, calls=100)


@pytest.mark.parametrize("entrant", ["rlcore", "uncompiled, in workers"])
def test_ppo_on_a_jit_env(entrant, race):
    """At the settings of PPO's own benchmark. Set-up and tracing are timed too."""
    compiles = entrant == "rlcore"
    env, steps = rlcore.envs.jit(Inventory, compile=compiles), 8192 * (500 if compiles else 40)
    options = SPEED_PPO | {"seed": 0, "quiet": True, "eval_every": 0, "workers": 2}
    race(
        "PPO: Inventory, a jit env (steps)",
        entrant,
        lambda: rlcore.train("ppo", env, steps=steps, **options),
        steps,
        rounds=1,
    )


@pytest.mark.parametrize("entrant", ["rlcore", "EnvPool"])
@pytest.mark.parametrize(
    "name", ["LunarLander-v3", "BipedalWalker-v3", "MiniGrid-DoorKey-8x8-v0", "Pong"]
)
def test_where_there_is_no_twin(name, entrant, race, peer):
    work = f"step: {name} x32, a Python env (steps)"
    if entrant == "EnvPool":
        own = "Pong-v5" if name == "Pong" else name
        envs = peer(work, entrant, "envpool").make_gymnasium(own, num_envs=32, seed=0)
        space = envs.action_space
    else:
        envs = rlcore.make(
            without_twin(name, lambda module: peer(work, entrant, module)), 32, seed=0
        )
        space = envs.spec.action_space
    space = gymnasium.vector.utils.batch_space(space, 32)
    space.seed(0)
    upcoming = itertools.cycle([space.sample() for _ in range(64)])
    envs.reset()
    race(work, entrant, lambda: envs.step(next(upcoming)), 32, rounds=7, calls=20)
    envs.close()


def without_twin(name, load):
    """With the observations that EnvPool's version gives."""
    if name == "Pong":
        return load("ale_py").vector_env.AtariVectorEnv("pong", 32, autoreset_mode="SameStep")
    if name.startswith("MiniGrid"):
        load("minigrid")
        keys = ["image", "direction"]
        return lambda: gymnasium.wrappers.FilterObservation(
            gymnasium.make(f"minigrid:{name}"), keys
        )
    load("Box2D")
    return name

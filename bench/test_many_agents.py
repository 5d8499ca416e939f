"""`step` on 32 simple_spreads under random actions, against a plain loop and SuperSuit."""

import itertools

import numpy as np
import pytest

import rlcore

ENVS, WORK = 32, "step: simple_spread x32 (steps)"
AGENTS = [f"agent_{number}" for number in range(3)]


@pytest.mark.parametrize("entrant", ["rlcore", "plain loop", "SuperSuit", "SuperSuit, 2 processes"])
def test_step(entrant, race, peer):
    make = peer(WORK, entrant, "mpe2.simple_spread_v4").parallel_env
    upcoming = itertools.cycle(np.random.default_rng(0).integers(0, 5, (64, ENVS, len(AGENTS))))
    if entrant == "rlcore":
        envs = [rlcore.make(make, ENVS, seed=0)]

        def step():
            envs[0].step(dict(zip(AGENTS, next(upcoming).T, strict=True)))
    elif entrant == "plain loop":
        envs = [make() for _ in range(ENVS)]

        def step():
            for env, actions in zip(envs, next(upcoming), strict=True):
                env.step(dict(zip(AGENTS, actions, strict=True)))
                if not env.agents:
                    env.reset()
    else:
        supersuit, processes = peer(WORK, entrant, "supersuit"), 2 * ("2" in entrant)
        one = supersuit.pettingzoo_env_to_vec_env_v1(make())
        envs = [supersuit.concat_vec_envs_v1(one, ENVS, num_cpus=processes)]

        def step():
            envs[0].step(next(upcoming).ravel())

    for env in envs:
        env.reset()
    race(WORK, entrant, step, ENVS, rounds=11, calls=25)
    for env in envs:
        env.close()

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import rlcore
from tests.toys import Counter

SHARED = spaces.Box(0, 1, (1,))


class Sampler(gymnasium.Env):
    """Observes draws from spaces of its class, and is paid its action."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(10**6)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), False, False, {}


class SharesAPart(Sampler):
    def __init__(self):
        self.goals = spaces.Dict(place=spaces.Tuple([SHARED]))

    def step(self, action):
        return self.goals.sample()["place"][0], *super().step(action)[1:]


class SharesByInstance(Sampler):
    def __init__(self):
        self.observation_space = self.alias = SHARED

    def step(self, action):
        return self.alias.sample(), *super().step(action)[1:]


class Random(gymnasium.ActionWrapper):
    def action(self, action):
        return self.env.action_space.sample()


class Narrow(gymnasium.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = spaces.Discrete(10**5)

    def action(self, action):
        return self.action_space.sample()


def closes_over_its_space(env):
    space = env.action_space
    return gymnasium.wrappers.TransformAction(env, lambda _: space.sample(), None)


def draws(envs, seed=None):
    steps = [envs.reset(seed=seed)] + [envs.step([0] * envs.num_envs) for _ in range(3)]
    return np.array([[step.obs[:, 0], step.reward] for step in steps])


@pytest.mark.parametrize(
    ("env", "wrappers"),
    [
        (Sampler, [closes_over_its_space]),
        (lambda: Narrow(Random(SharesAPart())), []),
        (SharesByInstance, [Random]),
        (Sampler, [Narrow, gymnasium.Wrapper]),
    ],
)
def test_a_seed_covers_the_spaces_however_the_envs_are_grouped(env, wrappers, make):
    here, apart = (make(env, 3, seed=0, workers=n, wrappers=wrappers) for n in (0, 2))
    first = draws(here)
    np.testing.assert_array_equal(draws(apart), first)
    assert len(np.unique(first[1:])) == first[1:].size
    for envs in (here, apart):
        np.testing.assert_array_equal(draws(envs, seed=0), first)
        assert not np.isin(draws(envs, seed=1)[1:], first).any()


def test_sampling_from_the_spec_takes_no_draws_from_an_env(make):
    envs = make(Sampler, workers=0)
    expected = draws(envs, seed=0)[1, 0]
    envs.reset(seed=0)
    envs.spec.observation_space.sample()
    assert envs.step([0]).obs[:, 0] == expected


def test_unseeded_envs_do_not_repeat_each_other(make):
    Sampler.observation_space.sample()
    assert len(np.unique(make(Sampler, 3, workers=0).reset().obs)) == 3


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_seed_covers_the_spaces_inside_a_vector_env(kind, make):
    envs = make(kind([Sampler] * 2, autoreset_mode="SameStep"), seed=0)
    np.testing.assert_array_equal(draws(envs), draws(make(Sampler, 2, seed=0, workers=0)))


def test_training_repeats():
    class Noisy(Counter):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, float(self.action_space.sample()), *rest

    options = {"steps": 64, "num_envs": 2, "horizon": 16, "seed": 0, "eval_every": 0}
    first, second = (
        rlcore.train("ppo", Noisy, quiet=True, **options).policy.parameters() for _ in range(2)
    )
    assert [each.tolist() for each in first] == [each.tolist() for each in second]

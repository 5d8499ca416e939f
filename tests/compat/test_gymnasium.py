import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers

import rlcore
from tests.compat.backends import BACKENDS, cartpole
from tests.toys import Counter, Faulty, Match


class Chatty(Counter):
    def reset(self, *, seed=None, options=None):
        obs, _ = super().reset(seed=seed, options=options)
        self.length = int(self.np_random.integers(1, 4))
        return obs, {"goal": self.length}

    def step(self, action):
        obs, *rest, _ = super().step(action)
        return obs, *rest, {"count": self.count} if action else {}


ENVS = {
    "native": ("CartPole-v1", lambda: gymnasium.make("CartPole-v1"), []),
    "infos": (Chatty, Chatty, ["goal", "count"]),
    "nested": (lambda: Match(nested=True), lambda: Match(nested=True), []),
}


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = [ours[key] for key in theirs], list(theirs.values())
    if isinstance(theirs, tuple | list) or getattr(theirs, "dtype", None) == np.dtype(object):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif theirs is None:
        assert ours is None
    else:
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", ENVS)
def test_it_matches_sync_vector_env_step_for_step(mode, name, make):
    env, factory, keys = ENVS[name]
    ours = rlcore.compat.to_gymnasium(make(env, 3, workers=0, info_keys=keys), mode)
    theirs = SyncVectorEnv([factory] * 3, autoreset_mode=mode)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    theirs.action_space.seed(0)
    assert_same(ours.reset(seed=4), theirs.reset(seed=4))
    for count in range(150):
        actions = theirs.action_space.sample()
        expected = theirs.step(actions)
        assert_same(ours.step(actions), expected)
        ended = expected[2] | expected[3]
        if count % 37 == 0:
            assert_same(ours.reset(), theirs.reset())
        elif mode is AutoresetMode.DISABLED and ended.any():
            assert_same(*(each.reset(options={"reset_mask": ended}) for each in (ours, theirs)))


def test_stock_wrappers_work_on_it(make):
    def wrap(env):
        env = wrappers.NormalizeReward(wrappers.NormalizeObservation(wrappers.ClipAction(env)))
        return wrappers.DictInfoToList(wrappers.RecordEpisodeStatistics(env))

    ours = wrap(rlcore.compat.to_gymnasium(make("Pendulum-v1", 2)))
    theirs = wrap(gymnasium.make_vec("Pendulum-v1", 2, vectorization_mode="sync"))
    assert_same(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    for actions in np.random.default_rng(0).normal(0, 3, (203, 2, 1)).astype(np.float32):
        assert_same(ours.step(actions)[:4], theirs.step(actions)[:4])
    assert list(ours.env.length_queue) == [200, 200]


def test_attributes_follow_gymnasiums_convention(make_python):
    envs = rlcore.compat.to_gymnasium(make_python(Counter, 2))
    envs.set_attr("level", [3, 4])
    assert (envs.get_attr("level"), envs.call("add", 1)) == ((3, 4), (4, 5))


@pytest.mark.parametrize("backend", BACKENDS)
def test_attributes_and_generators_match_sync_vector_envs(backend, make):
    ours = rlcore.compat.to_gymnasium(BACKENDS[backend](make), "SameStep")
    theirs = SyncVectorEnv([cartpole] * 3, autoreset_mode="SameStep")

    def outcomes(envs):
        envs.reset(seed=7)
        envs.reset(seed=[None, 3, None])
        yield envs.np_random_seed, [rng.bit_generator.state for rng in envs.np_random]
        with pytest.raises(AttributeError):
            envs.get_attr("label")
        for name, values in [("label", [1, 2, 3]), ("label", "x"), ("gravity", (1.0, 2.0, 3.0))]:
            envs.set_attr(name, values)
            yield envs.get_attr(name), envs.call(name)
        for mask in ([True] * 3, np.ones(3), np.ones(2, bool), np.zeros(3, bool)):
            with pytest.raises((TypeError, ValueError)) as caught:
                envs.reset(options={"reset_mask": mask})
            yield caught.type

    assert list(outcomes(ours)) == list(outcomes(theirs))


def test_a_new_attribute_outlasts_a_restart_and_the_pool_still_refuses_others(make):
    pool = make(Faulty, env_kwargs={"fault": "exit", "at": 1}, restarts=1)
    envs = rlcore.compat.to_gymnasium(pool)
    envs.set_attr("label", 3)
    envs.reset()
    envs.step([0])
    assert (pool.restarts, envs.get_attr("label")) == (1, (3,))
    with pytest.raises(AttributeError, match="lable"):
        pool.set_attr("lable", 3)


def test_a_twin_refuses_an_attribute_that_it_would_ignore(make):
    with pytest.raises(AttributeError, match="native=False"):
        rlcore.compat.to_gymnasium(make("CartPole-v1")).set_attr("kinematics_integrator", "other")


def test_the_seed_that_made_the_pool_applies_at_the_first_reset(make):
    first = rlcore.compat.to_gymnasium(make("CartPole-v1", 2, seed=3)).reset()[0]
    np.testing.assert_array_equal(first, make("CartPole-v1", 2, seed=3).reset().obs)


def test_a_pool_over_a_vector_env_names_the_modes_that_it_can_serve(make):
    pool = make(SyncVectorEnv([lambda: Counter(1), Counter], autoreset_mode="SameStep"))
    envs = rlcore.compat.to_gymnasium(pool)
    envs.reset()
    envs.step([0, 0])
    with pytest.raises(rlcore.Error, match="'SameStep' or 'Disabled'"):
        envs.step([0, 0])

import gymnasium
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit, TransformReward
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

import rlcore
from tests.compat.backends import BACKENDS, cartpole
from tests.toys import Counter, Echo


def test_it_matches_dummy_vec_env(make):
    ours = rlcore.compat.to_sb3(make("CartPole-v1", 3, env_kwargs={"max_episode_steps": 20}))
    theirs = DummyVecEnv([lambda: gymnasium.make("CartPole-v1", max_episode_steps=20)] * 3)
    for envs in (ours, theirs):
        envs.seed(3)
        envs.set_options([{}, {"low": 0.04}, {}])
    np.testing.assert_array_equal(ours.reset(), theirs.reset())
    for actions in np.random.default_rng(0).integers(0, 2, (100, 3)):
        (*got, infos), (*expected, expected_infos) = ours.step(actions), theirs.step(actions)
        for pair in zip(got, expected, strict=True):
            np.testing.assert_allclose(*pair, atol=1e-6, strict=True)
        for info, expected_info in zip(infos, expected_infos, strict=True):
            assert info.keys() - {"episode"} == expected_info.keys()
            for key, value in expected_info.items():
                np.testing.assert_allclose(info[key], value, atol=1e-6)


def test_an_inner_wrappers_episodes_are_the_ones_passed_on(make_python):
    scaled = [
        RecordEpisodeStatistics,
        lambda env: TransformReward(env, lambda reward: 100 * reward),
    ]
    envs = rlcore.compat.to_sb3(make_python(Counter, wrappers=scaled))
    envs.reset()
    assert [envs.step([0])[3][0].get("episode") for _ in range(3)] == [None, None, {"r": 3, "l": 3}]


def test_stable_baselines_ppo_learns_on_it(make):
    envs = rlcore.compat.to_sb3(make("CartPole-v1", 16))
    model = PPO("MlpPolicy", envs, n_steps=32, batch_size=256, learning_rate=2e-3, seed=0).learn(
        10_000
    )
    assert evaluate_policy(model, envs, 16, warn=False)[0] > 150
    assert np.mean([episode["l"] for episode in model.ep_info_buffer]) > 40


class Idle:
    def predict(self, obs, **_):
        return np.zeros(len(obs), np.int64), None


@pytest.mark.parametrize("backend", BACKENDS)
def test_attributes_and_evaluation_match_dummy_vec_envs(backend, make):
    def outcomes(envs):
        envs.seed(3)
        yield evaluate_policy(Idle(), envs, 6, return_episode_rewards=True, warn=False)
        yield envs.get_attr("np_random_seed", [-1, 0, 0]), envs.env_is_wrapped(Monitor, -1)
        yield envs.has_attr("label"), envs.has_attr("gravity"), envs.get_attr("gravity", [])
        envs.set_attr("label", [1, 2])
        for name in ("label", "gravity"):
            envs.set_attr(name, 5.0, [-1])
            yield envs.has_attr(name), envs.get_attr(name), envs.get_attr(name, -3)
        yield envs.env_method("has_wrapper_attr", "gravity"), envs.env_is_wrapped(TimeLimit)
        with pytest.raises(IndexError):
            envs.get_attr("gravity", [3])

    ours = rlcore.compat.to_sb3(BACKENDS[backend](make))
    assert list(outcomes(ours)) == list(outcomes(DummyVecEnv([cartpole] * 3)))


def test_a_monitor_inside_an_async_vector_env_is_heeded(make):
    scaled = [lambda: TransformReward(Monitor(Counter()), lambda reward: 100 * reward)] * 2
    envs = rlcore.compat.to_sb3(make(AsyncVectorEnv(scaled, autoreset_mode="SameStep")))
    assert evaluate_policy(Idle(), envs, 4) == (3, 0)


def test_atari_can_be_evaluated_although_its_envs_cannot_be_reached(make):
    atari = AtariVectorEnv("pong", 1, autoreset_mode="SameStep", max_num_frames_per_episode=40)
    envs = rlcore.compat.to_sb3(make(atari))
    assert evaluate_policy(Idle(), envs, 1, return_episode_rewards=True, warn=False)[1] == [10]
    assert not envs.has_attr("action_masks")


@pytest.mark.parametrize("kind", [spaces.Dict, lambda parts: spaces.Tuple(parts.values())])
def test_nested_actions_come_one_per_env(kind, make):
    space = kind({"a": spaces.Discrete(9), "b": spaces.Box(0, 1, (2,))})
    ours = rlcore.compat.to_sb3(make(lambda: Echo(space), 2, workers=0))
    theirs = DummyVecEnv([lambda: Echo(space)] * 2)
    actions = [space.sample(), space.sample()]
    for envs in (ours, theirs):
        envs.reset()
    np.testing.assert_equal(ours.step(actions)[0], theirs.step(actions)[0])
    with pytest.raises(ValueError, match="per env"):
        ours.step([0, 0])


def test_each_env_is_reset_once_with_its_own_options_and_the_pools_seed(make):
    ours = rlcore.compat.to_sb3(make("CartPole-v1", 2, seed=[3, 4]))
    theirs = DummyVecEnv([cartpole] * 2)
    theirs.seed(3)
    for options in ([{}, {"low": 0.04}], [{"low": 0.04}, {}], None):
        for envs in (ours, theirs):
            envs.set_options(options)
        np.testing.assert_array_equal(ours.reset(), theirs.reset())

import gymnasium
import numpy as np
from gymnasium.wrappers import RecordEpisodeStatistics, TransformReward
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

import rlcore
from tests.toys import Counter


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

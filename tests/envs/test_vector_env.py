import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorObservationWrapper,
    VectorWrapper,
)
from gymnasium.wrappers import RecordEpisodeStatistics, vector

import rlcore
from tests.toys import Counter, Informative, Lives, Match, zeros


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.DISABLED])
@pytest.mark.parametrize(
    "factories",
    [
        [lambda: Informative(2), lambda: Informative(3, truncate=True)],
        [lambda: Match(nested=True)] * 2,
    ],
)
def test_a_vector_env_gives_what_its_envs_would(kind, mode, factories, make):
    keys = ["count", "is_success"]
    envs = make(kind(factories, autoreset_mode=mode), seed=0, info_keys=keys)
    reference = make(factories, seed=0, workers=0, info_keys=keys)
    pairs = [(envs.reset(), reference.reset())]
    pairs += [(envs.step([1, 0]), reference.step([1, 0])) for _ in range(7)]
    for step, expected in pairs:
        for name in ("obs", "final_obs", "info", "final_info", "reward", "terminated", "truncated"):
            np.testing.assert_equal(getattr(step, name), getattr(expected, name))


def test_next_step_mode_is_refused_with_the_argument_that_fixes_it():
    with pytest.raises(ValueError, match=r"autoreset_mode=.*SAME_STEP"):
        rlcore.make(SyncVectorEnv([Counter]))


def test_episodes_are_exact_although_all_envs_step_together(make):
    envs = make(
        SyncVectorEnv([lambda: Counter(1), lambda: Counter(100)], autoreset_mode="SameStep")
    )
    assert rlcore.evaluate(zeros, envs, 10).mean == 50.5
    assert [len(episode) for episode in rlcore.Collector(zeros, envs).episodes(3)] == [1, 1, 100]
    with pytest.raises(rlcore.Error, match="together"):
        envs.step([0], [1])


@pytest.mark.parametrize(
    ("factory", "mean"), [(Lives, 60), (lambda: RecordEpisodeStatistics(Counter()), 3)]
)
def test_reported_episodes_come_through(factory, mean, make):
    envs = make(SyncVectorEnv([factory], autoreset_mode="SameStep"))
    assert rlcore.evaluate(zeros, envs, 3).returns.tolist() == [mean] * 3


def test_atari_collects_true_final_frames(make):
    def atari(mode):
        return AtariVectorEnv("breakout", 2, autoreset_mode=mode, episodic_life=True, num_threads=1)

    same_step, next_step = atari("SameStep"), atari("NextStep")
    with pytest.raises(ValueError, match="autoreset_mode"):
        rlcore.make(next_step)
    envs = make(same_step, seed=[5, 6], info_keys=["lives"])
    assert envs.reset().info["lives"].tolist() == [5, 5]
    next_step.reset(seed=5)
    for actions in np.random.default_rng(0).integers(0, 4, (500, 2)):
        step = envs.step(actions)
        np.testing.assert_array_equal(step.final_obs, next_step.step(actions)[0])
        if step.first.any():
            break
    assert step.first.any()
    assert envs.reset(seed=0).obs.shape == (2, 4, 84, 84)


@pytest.mark.parametrize("option", ["life_loss_info", "episodic_life"])
def test_atari_gives_the_true_frame_at_each_lost_life(option, make):
    def atari(mode):
        return AtariVectorEnv("breakout", 1, autoreset_mode=mode, num_threads=1, **{option: True})

    envs, reference = make(atari("SameStep"), seed=[5]), atari("NextStep")
    envs.reset()
    reference.reset(seed=5)
    fire, ends = np.array([1]), 0
    while ends < 7:
        step = envs.step(fire)
        obs, _, terminated, _, info = reference.step(fire)
        np.testing.assert_array_equal(step.final_obs, obs)
        assert step.terminated == terminated
        if terminated and (option == "episodic_life" or info["lives"] == 0):
            obs = reference.step(fire)[0]
        np.testing.assert_array_equal(step.obs, obs)
        ends += int(terminated[0])


def unequal(kind, mode):
    return kind([lambda n=n: Counter(n) for n in (7, 30, 50)], autoreset_mode=mode)


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_vector_statistics_outlast_the_reset_of_other_envs(kind, make):
    inner = vector.RecordEpisodeStatistics(unequal(kind, "Disabled"))
    envs = make(vector.RecordEpisodeStatistics(inner, stats_key="outer"))
    assert sorted(rlcore.evaluate(zeros, envs, 3).returns) == [7, 30, 50]


def test_normalized_rewards_do_not_depend_on_the_autoreset_mode(make):
    pools = [
        make(vector.NormalizeReward(unequal(SyncVectorEnv, mode)))
        for mode in ("Disabled", "SameStep")
    ]
    for envs in pools:
        envs.reset()
    for _ in range(60):
        np.testing.assert_allclose(*(envs.step([0] * 3).reward for envs in pools))


def test_a_wrapper_sees_the_reset_mask_and_the_envs_do_not(make):
    class Strict(Counter):
        def reset(self, *, seed=None, options=None):
            assert not options
            return super().reset(seed=seed)

    class Noisy(VectorObservationWrapper):
        def reset(self, *, seed=None, options=None):
            result = super().reset(seed=seed, options=options)
            seen.append(options and options["reset_mask"].tolist())
            return result

        def observations(self, observations):
            return observations + rng.random(2, np.float32)

    seen, rng = [], np.random.default_rng(0)
    envs = make(Noisy(SyncVectorEnv([lambda: Strict(1), Strict], autoreset_mode="Disabled")))
    envs.reset()
    step = envs.step([0, 0])
    assert seen == [None, [True, False]]
    assert (step.obs == step.final_obs).tolist() == [False, True]


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_rewards_and_flags_may_be_columns(mode, make):
    class Columns(VectorWrapper):
        width = 1

        def step(self, actions):
            obs, reward, terminated, truncated, info = self.env.step(actions)
            return obs, np.tile(reward[:, None], self.width), terminated[:, None], truncated, info

    columns = Columns(SyncVectorEnv([lambda: Counter(1), Counter], autoreset_mode=mode))
    envs = make(columns)
    envs.reset()
    step = envs.step([0, 0])
    assert (step.reward.tolist(), step.terminated.tolist()) == ([1, 1], [True, False])
    assert (step.obs.tolist(), step.final_obs.tolist()) == ([0, 1], [1, 1])
    columns.width = 2
    with pytest.raises(rlcore.EnvError, match=r"reward has shape \(2, 2\), expected \(2,\)"):
        envs.step([0, 0])


def test_an_async_vector_envs_processes_outlive_a_refused_call(make):
    envs = make(AsyncVectorEnv([Counter] * 2, autoreset_mode="SameStep"))
    with pytest.raises(AttributeError, match="levle"):
        envs.set_attr("levle", 1)
    with pytest.raises(rlcore.Error, match="together"):
        envs.call("add", 1, ids=[0])
    envs.set_attr("level", 4, [1])
    assert (envs.call("add", 1), envs.get_attr("level", [1])) == ([1, 5], [4])

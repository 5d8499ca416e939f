import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import RecordEpisodeStatistics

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

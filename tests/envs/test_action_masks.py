import gymnasium
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import rlcore
from rlcore.collect.env_checker import check
from tests.envs.helpers import make_for_training
from tests.toys import Counter, Faulty, Gate

ROOMS = Gate.MASKS.tolist()


class Silent(Gate):
    def _show(self):
        return super()._show()[0], {}


class ByMethod(Silent):
    def action_masks(self):
        assert self.count < 3, "asked after its end"
        return [bool(flag) for flag in self.MASKS[self.count % 2]]


class Masker(gymnasium.Wrapper):
    def action_masks(self):
        return Gate.MASKS[self.unwrapped.count % 2]


class StepsOnly(Gate):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], {}

    def step(self, action):
        return super().step(action if self.count else 0)


METHODS = [ByMethod, lambda: gymnasium.Wrapper(Masker(Silent()))]


def masks_of_an_episode(envs):
    steps = [envs.reset()] + [envs.step([0] * envs.num_envs) for _ in range(3)]
    return [step.info["action_mask"][-1].tolist() for step in steps]


@pytest.mark.parametrize("env", METHODS)
def test_a_methods_masks_travel_as_an_infos_do(env, make_python):
    envs = make_python(env, 2, info_keys=["action_mask"])
    assert masks_of_an_episode(envs) == [ROOMS[0], ROOMS[1], ROOMS[0], ROOMS[0]]


def test_a_truncated_episodes_last_mask_comes_through(make):
    envs = make(METHODS[1], info_keys=["action_mask"], workers=0)
    envs.reset()
    assert [envs.step([0]) for _ in range(3)][-1].final_info["action_mask"].tolist() == [ROOMS[1]]


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("env", [ByMethod, Gate, StepsOnly])
def test_training_finds_the_masks_of_a_vector_env(env, kind, mode):
    with make_for_training(kind([env] * 2, autoreset_mode=mode), None) as envs:
        first = [0] * 4 if env is StepsOnly else ROOMS[0]
        assert masks_of_an_episode(envs) == [first, ROOMS[1], ROOMS[0], first]


@pytest.mark.parametrize("env", [*METHODS, StepsOnly])
def test_training_and_the_checker_keep_to_the_masks(env):
    # The env asserts that no action is masked.
    run = rlcore.train("ppo", env, steps=64, num_envs=2, horizon=16, seed=0, quiet=True)
    assert run.policy.needs_mask
    assert check(env, {}, steps=50, seconds=60, step_timeout=60).problems == {}


@pytest.mark.parametrize("env", [ByMethod, StepsOnly])
def test_a_pool_that_leaves_the_masks_behind_is_refused(env, make):
    with pytest.raises(ValueError, match="info_keys"):
        rlcore.train("ppo", make(env, workers=0), steps=64)


def test_an_env_without_masks_gets_none():
    with make_for_training(Counter, 1, workers=0) as envs:
        assert envs.reset().info == {}


def test_looking_for_masks_keeps_to_the_step_timeout():
    with pytest.raises(rlcore.EnvError, match="step_timeout"):
        make_for_training(lambda: Faulty("hang", at=1), 1, step_timeout=0.2)

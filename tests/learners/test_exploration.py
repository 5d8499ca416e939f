"""Exploration is correlated in time, and keeps the distribution that the policy states."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformReward

import rlcore
from tests.learners.helpers import build, pool, trained
from tests.learners.toys import SPACES
from tests.toys import Scripted

BOX, THREE = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)


def still(action_space):
    return lambda: Scripted(spaces.Discrete(1), 0, (0, 0.0, False, False, {}), action_space)


def rollout_of(policy, envs, steps=256, **options):
    with rlcore.Collector(policy, envs, **options) as collector:
        return collector.rollout(steps)


def unrewarded(kind, envs, settings):
    """A policy that has not found any reward. PPO's knows that from one rollout."""
    learner = build(kind, envs.spec, settings)
    if kind is rlcore.PPO:
        learner.update(rollout_of(learner.policy, envs, 1))
    return learner.policy


def correlation(actions, lag):
    return np.corrcoef(actions[lag:].ravel(), actions[:-lag].ravel())[0, 1]


class Corridor(gymnasium.Env):
    """Pays only at 60 steps to the right, which 150 fair coins reach once in 600,000 episodes."""

    observation_space, action_space = spaces.Box(-150, 150, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = self.count = 0
        return [0], {}

    def step(self, action):
        self.place, self.count = self.place + 2 * action - 1, self.count + 1
        return [self.place], float(self.place == 60), self.place == 60, self.count == 150, {}


@pytest.mark.parametrize(
    ("kind", "space", "settings"),
    [
        (rlcore.PPO, BOX, {}),
        (rlcore.PPO, THREE, {}),
        (rlcore.SAC, BOX, {}),
        (rlcore.SAC, THREE, {}),
        (rlcore.TD3, BOX, {}),
        (rlcore.DQN, THREE, {"epsilon_end": 0.5}),
        (rlcore.R2D2, THREE, {"epsilon_end": 1.0}),
    ],
)
def test_holding_noise_correlates_actions_and_keeps_their_distribution(kind, space, settings):
    with pool(still(space), 64) as envs:
        held, fresh = (
            rollout_of(unrewarded(kind, envs, settings | hold), envs).action
            for hold in ({}, {"noise_hold": 1})
        )
    assert correlation(held, 1) > 0.15
    assert abs(correlation(held, 32)) < 0.05
    assert abs(correlation(fresh, 1)) < 0.03
    for level in np.quantile(fresh, [0.2, 0.5, 0.8]):
        assert (held <= level).mean() == pytest.approx((fresh <= level).mean(), abs=0.04)


def test_random_actions_are_held_on_request_in_every_fourth_episode():
    with pool(still(BOX), 64) as envs:
        actions = rollout_of(None, envs, random_hold=32).action
        assert correlation(actions[:, ::4], 4) > 0.7
        assert abs(correlation(actions[:, 1::4], 1)) < 0.07
        assert abs(correlation(rollout_of(None, envs).action, 1)) < 0.05


@pytest.mark.parametrize("share", [0.9, 0.4, 1e-4, 0])
def test_over_all_held_noise_a_choice_has_the_policys_own_probabilities(share):
    policy, probs = build(rlcore.PPO, rlcore.Spec(THREE, THREE), {}).policy, [0.7, 0.25, 0.05]
    policy.held.share.fill_(share)
    policy.held.follow_share()
    policy.network.head.layers[-1].weight.data.zero_()
    policy.network.head.layers[-1].bias.data = torch.tensor(probs).log()
    actions = policy(np.zeros(100_000, int), deterministic=False)
    np.testing.assert_allclose(np.bincount(actions) / len(actions), probs, atol=0.006)


def test_ppo_records_the_probability_with_which_it_really_drew_each_action():
    """Weighted by 1 / p, each action is equally frequent, even right after a given other one."""
    with pool(still(THREE), 256) as envs:
        rollout = rollout_of(unrewarded(rlcore.PPO, envs, {}), envs)
    after, repeated = rollout.action[:-1] == 0, rollout.action[1:] == 0
    real = np.exp(-(rollout.log_prob + rollout.held_log_ratio))[1:]
    assert (repeated * real)[after].mean() == pytest.approx(1, abs=0.05)
    assert (repeated * np.exp(-rollout.log_prob[1:]))[after].mean() > 1.3


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_ppos_ratios_start_at_one_in_every_update(space):
    def env():
        return TransformReward(still(copy.deepcopy(space))(), lambda _: np.random.rand())

    with pool(env) as envs:
        learner = build(rlcore.PPO, envs.spec, {"epochs": 1, "batch_size": 64, "clip": 1e-4})
        learner.policy.held.share.fill_(0.4)
        for _ in range(3):
            assert (
                learner.update(rollout_of(learner.policy, envs, 16)).metrics["clip_fraction"] == 0
            )
    assert learner.policy.held.share < 0.2


def test_ppo_holds_its_noise_until_it_finds_a_reward():
    settings = {"steps": 40_000, "batch_size": 256, "epochs": 4}
    assert trained("ppo", Corridor, **settings)[0].score == 1
    assert trained("ppo", Corridor, **settings, noise_hold=1)[0].history[-1]["return"] == 0
    assert trained("ppo", still(THREE), steps=3000)[1].policy.held.share == 0.4
    assert trained("ppo", "CartPole-v1", steps=3000)[1].policy.held.share < 0.001


def test_choices_draw_held_noise_only_while_it_has_a_share():
    with pool(still(THREE)) as envs:
        learner, loaded = (build(rlcore.PPO, envs.spec, {}) for _ in range(2))
        with rlcore.Collector(learner.policy, envs) as collector:
            first = collector.rollout(4)
            learner.update(first)
            assert ("held_noise" in first, "held_noise" in collector.rollout(4)) == (False, True)
        loaded.load_state_dict(learner.state_dict())
        assert "held_noise" in rollout_of(loaded.policy, envs, 4)
    assert not trained("ppo", "CartPole-v1", steps=3000)[1].policy.holds_part

"""Tiny envs whose answers are known."""

import copy

import numpy as np
import pytest
import torch

import rlcore
from tests.learners.helpers import trained
from tests.toys import Match, Treadmill

QUICK = {
    "ppo": {"steps": 4000, "horizon": 32, "epochs": 4, "batch_size": 64, "lr": 3e-3},
    "dqn": {
        "steps": 3000,
        "warm_up": 100,
        "epsilon_steps": 600,
        "steps_per_update": 8,
        "target_period": 10,
        "batch_size": 32,
        "lr": 3e-3,
    },
}


def train(name, factory, learner=None, **settings):
    with rlcore.make(factory, 8, workers=0, seed=0) as envs:
        return rlcore.train(
            learner or name, envs, seed=0, quiet=True, hidden=(32,), **QUICK[name] | settings
        )


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("kwargs", [{"offset": 1000.0}, {"nested": True}])
def test_a_cue_is_learned(name, kwargs):
    assert train(name, lambda: Match(**kwargs)).score == 1


def test_ppo_learns_continuous_actions_in_the_envs_units():
    run = train("ppo", lambda: Match(continuous=True), steps=8000)
    np.testing.assert_allclose(
        run.policy(np.array([[-1], [0], [1]])), [[9.5], [10], [10.5]], atol=0.08
    )


@pytest.mark.parametrize(("terminate", "expected"), [(False, 5), (True, 1)])
@pytest.mark.parametrize("name", QUICK)
def test_values_bootstrap_through_a_time_limit_but_not_a_termination(name, terminate, expected):
    made = []

    class Kept(rlcore.learners.LEARNERS[name]):
        def update(self, batch):
            made[:] = [self]
            return super().update(batch)

    train(name, lambda: Treadmill(terminate), Kept, gamma=0.8, steps=6000, eval_every=0)
    values = (made[0].value if name == "ppo" else made[0].action_values)(torch.zeros(1))
    np.testing.assert_allclose(values.detach(), expected, rtol=0.03)


@pytest.mark.parametrize("name", QUICK)
def test_a_users_encoder_is_trained_and_acts_in_eval_mode(name):
    def encoder():
        return torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.Dropout(0.05), torch.nn.Tanh())

    run = train(name, Match, net=encoder)
    assert run.score == 1
    assert not run.policy.network.encoder.training


def test_a_policy_takes_one_observation_or_many_and_evaluation_moves_nothing(make):
    policy = train("ppo", lambda: Match(1000.0)).policy
    before = copy.deepcopy(policy.state_dict())
    rlcore.evaluate(policy, make(Match(5.0)))
    torch.testing.assert_close(policy.state_dict(), before, rtol=0, atol=0)
    assert (policy([[999], [1000], [1001]]).tolist(), policy([1001])) == ([-1, 0, 1], 1)
    assert torch.equal(policy(torch.tensor([999.0])), torch.tensor(-1))


@pytest.mark.parametrize(("terminate", "expected"), [(False, 5), (True, 1)])
def test_c51_bootstraps_through_a_time_limit_but_not_a_termination(terminate, expected):
    own = {"atoms": 21, "v_min": 0, "v_max": 10, "gamma": 0.8, "lr": 1e-2}
    _, learner = trained(rlcore.DQN, lambda: Treadmill(terminate), **QUICK["dqn"] | own)
    np.testing.assert_allclose(learner.action_values(torch.zeros(1)).detach(), expected, rtol=0.03)


def test_c51_learns_the_whole_distribution():
    class Coin(Treadmill):
        def step(self, action):
            return 0, 2.0 * (self.np_random.random() < 0.25), True, False, {}

    own = {"atoms": 3, "v_min": 0, "v_max": 2, "alpha": 0, "epsilon_end": 1}
    run, _ = trained(rlcore.DQN, Coin, **QUICK["dqn"] | own)
    probs = run.policy.log_probs(run.policy.network(torch.zeros(1).long())).exp()
    np.testing.assert_allclose(probs.detach()[0], [[0.75, 0, 0.25]] * 2, atol=0.05)


def test_vtrace_values_the_learners_policy_and_not_the_one_that_acted(make):
    envs = make(Match, 64, workers=0, seed=0)
    values = []
    for vtrace in (True, False):
        config = rlcore.PPO.Config(vtrace=vtrace, hidden=(), lr=0.02, epochs=2)
        learner, actor = rlcore.PPO(envs.spec, config, seed=0), rlcore.PPO(envs.spec, seed=1).policy
        learner.policy.requires_grad_(False).network.head.layers[0].bias.data[0] = 30
        with rlcore.Collector(actor, envs) as collector:
            for _ in range(120):
                learner.update(collector.rollout(8))
        values.append(learner.value(torch.tensor([[-1.0], [1]])).detach())
    # The learner always answers -1, and the actor answers at random.
    assert values[0][0] - values[0][1] == pytest.approx(1, abs=0.15)
    np.testing.assert_allclose(values[1], 1 / 3, atol=0.12)

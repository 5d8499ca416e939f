import numpy as np
import pytest
import torch

import rlcore
from tests.learners.helpers import pool, trained
from tests.toys import Match, Treadmill

QUICK = {"steps": 40_000, "batch_size": 100, "hidden": (32, 32)}


def recorded(env, policy, gamma=0.99):
    with pool(env) as envs:
        episodes = rlcore.Collector(policy, envs).episodes(500)
    return rlcore.datasets.from_episodes(episodes, envs.spec, gamma=gamma)


@pytest.mark.parametrize(
    ("continuous", "metric", "best"), [(False, "accuracy", 1), (True, "mean_squared_error", 0)]
)
def test_bc_copies_an_expert_and_is_validated_on_held_out_episodes(continuous, metric, best):
    def expert(obs):
        return 10 + obs / 2 if continuous else obs[:, 0].astype(int)

    run, _ = trained(rlcore.BC, recorded(lambda: Match(continuous=continuous), expert), **QUICK)
    cues = np.array([[-1.0], [0], [1]])
    np.testing.assert_allclose(run.policy(cues), expert(cues), atol=0.02)
    assert run.history[-1][metric] == pytest.approx(best, abs=1e-3)
    assert run.history[-1]["epoch"] == run.steps // 450


@pytest.mark.parametrize("continuous", [False, True])
def test_iql_does_better_than_its_data(continuous):
    def env():
        return Match(continuous=continuous)

    data = recorded(env, None)
    iql, bc = (
        trained(kind, data, eval_env=env(), **QUICK | own)[0].score
        for kind, own in ((rlcore.IQL, {"tau": 0.1, "advantage_weight": 10}), (rlcore.BC, {}))
    )
    assert iql > 0.9
    assert bc < 0.8


@pytest.mark.parametrize(("terminate", "expected"), [(False, 5), (True, 1)])
def test_iqls_values_bootstrap_through_a_time_limit_but_not_a_termination(terminate, expected):
    data = recorded(lambda: Treadmill(terminate), None, gamma=0.8)
    _, learner = trained(rlcore.IQL, data, **QUICK, gamma=0.8, tau=0.2, lr=1e-2)
    assert learner.value(torch.zeros(1)).item() == pytest.approx(expected, rel=0.03)


def test_iqls_value_is_the_expectile():
    # A third of random actions pay 1: 0.8 (1 - v) / 3 = 0.2 v 2 / 3.
    _, learner = trained(rlcore.IQL, recorded(Match, None), **QUICK, tau=0.2, expectile=0.8)
    assert learner.value(torch.tensor([[-1.0], [0], [1]])).mean().item() == pytest.approx(
        2 / 3, abs=0.04
    )


def test_an_offline_learner_is_not_given_an_env():
    with pytest.raises(ValueError, match="BC learns from a dataset"):
        rlcore.train("bc", "CartPole-v1")


@pytest.mark.parametrize(
    ("setting", "message"), [({"n_step": 5}, "the buffer's is 1"), ({"alpha": 1}, "no effect")]
)
def test_a_setting_that_a_dataset_would_ignore_is_refused(setting, message):
    with pytest.raises(ValueError, match=message):
        rlcore.train("dqn", recorded(Match, None), **setting)

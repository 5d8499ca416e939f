import pytest
import torch

from rlcore import ops


def test_gae_matches_the_reference(vectors):
    reference = vectors("gae")
    inputs = {
        name: torch.tensor(values, dtype=torch.float64)
        for name, values in reference["inputs"].items()
    }
    for case in reference["cases"]:
        advantage = ops.gae(**inputs, gamma=case["params"]["gamma"], lam=case["params"]["lambda"])
        expected = torch.tensor(case["expected"]["advantage"], dtype=torch.float64)
        torch.testing.assert_close(advantage, expected, rtol=1e-9, atol=1e-9)


def test_a_truncated_step_bootstraps_and_stops_the_trace():
    advantage = ops.gae(
        reward=torch.tensor([1.0, 50.0]),
        value=torch.zeros(2),
        next_value=torch.tensor([10.0, torch.nan]),
        terminated=torch.tensor([False, True]),
        truncated=torch.tensor([True, True]),
        gamma=0.99,
        lam=0.95,
    )
    assert advantage.tolist() == pytest.approx([10.9, 50])


def test_discounted_returns_bootstrap_only_where_an_episode_is_cut():
    ends = torch.tensor([0, 1, 0, 0, 0]), torch.tensor([0, 0, 1, 0, 0])
    assert ops.discounted_returns(torch.ones(5), *ends, gamma=0.5).tolist() == [1.5, 1, 1, 1.5, 1]
    returns = ops.discounted_returns(
        torch.ones(5), *ends, gamma=0.5, next_value=torch.full((5,), 8.0)
    )
    assert returns.tolist() == [1.5, 1, 5, 3.5, 5]

import torch

from rlcore import ops


def test_the_tanh_gaussian_log_density_matches_the_reference(vectors):
    for case in vectors("tanh_gaussian")["cases"]:
        inputs = {name: torch.tensor(x, dtype=torch.float64) for name, x in case["inputs"].items()}
        expected = torch.tensor(case["expected"]["log_prob"], dtype=torch.float64)
        torch.testing.assert_close(
            ops.tanh_gaussian_log_prob(**inputs), expected, rtol=1e-9, atol=1e-9
        )

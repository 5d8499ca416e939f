import pytest
import torch

from rlcore import ops


def tensors(arrays):
    return {name: torch.tensor(values, dtype=torch.float64) for name, values in arrays.items()}


def assert_exact(got, expected):
    torch.testing.assert_close(
        got, torch.tensor(expected, dtype=torch.float64), rtol=1e-9, atol=1e-9
    )


def test_rescaling_matches_the_reference(vectors):
    reference = vectors("value_rescale")
    inputs = tensors(reference["inputs"])
    for case in reference["cases"]:
        assert_exact(ops.value_rescale(inputs["x"], **case["params"]), case["expected"]["h"])
        assert_exact(ops.value_unscale(inputs["y"], **case["params"]), case["expected"]["h_inv"])


def test_rescaling_is_undone_near_zero_in_float32():
    x = torch.tensor([0, 1e-7, -1e-4, 0.01, 1e6])
    torch.testing.assert_close(ops.value_unscale(ops.value_rescale(x)), x, rtol=1e-5, atol=0)


@pytest.mark.parametrize("junk", [None, torch.nan])
def test_sequence_errors_match_the_reference_whatever_the_padding_holds(junk, vectors):
    reference = vectors("r2d2_sequence")
    inputs = tensors(reference["inputs"])
    del inputs["is_weight"]
    for column, length in enumerate(inputs["length"].long() if junk else ()):
        inputs["reward"][length:, column] = inputs["action"][length:, column] = junk
        inputs["q_online"][length + 1 :, column] = inputs["q_target"][length + 1 :, column] = junk
    for case in reference["cases"]:
        params = {name: case["params"][name] for name in ("gamma", "eps", "burn_in")}
        error = ops.sequence_td(**inputs, n_step=case["params"]["n"], **params)
        assert_exact(error, case["expected"]["td_error"])


def test_the_margin_loss_matches_the_reference(vectors):
    reference = vectors("dqfd_loss")
    inputs = tensors(reference["inputs"])
    for case in reference["cases"]:
        given = inputs["q"], inputs["action"], inputs["is_expert"]
        loss = ops.margin_loss(*given, margin=case["params"]["margin"])
        assert_exact(loss, case["expected"]["margin_loss"])


def test_the_projection_matches_the_reference(vectors):
    for case in vectors("c51_projection")["cases"]:
        del case["inputs"]["row_kind"]
        projected = ops.categorical_projection(**tensors(case["inputs"]), **case["params"])
        assert_exact(projected, case["expected"]["projected"])


def test_vtrace_matches_the_reference(vectors):
    reference = vectors("vtrace")
    for case in reference["cases"]:
        lam = case["params"].pop("lambda")
        targets, advantages = ops.vtrace(**tensors(reference["inputs"]), lam=lam, **case["params"])
        assert_exact(targets, case["expected"]["vs"])
        assert_exact(advantages, case["expected"]["pg_advantage"])

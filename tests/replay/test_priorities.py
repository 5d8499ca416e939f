import numpy as np
import pytest

import rlcore
from tests.replay.helpers import SCALARS, add, rows_by_obs


def filled(priorities, capacity=None, seed=0, **sampler):
    """A buffer whose row i has observation i and priority `priorities[i]`, and the rows' keys."""
    buffer = rlcore.ReplayBuffer(
        capacity or len(priorities), SCALARS, sampler=rlcore.Prioritized(**sampler), seed=seed
    )
    for obs in range(len(priorities)):
        add(buffer, obs, obs + 1)
    keys = np.array([row.key for row in rows_by_obs(buffer).values()])
    buffer.update_priorities(keys, priorities)
    return buffer, keys


def assert_drawn_with(buffer, probabilities, draws=200_000):
    expected = draws * np.asarray(probabilities)
    counts = np.bincount(buffer.sample(draws).obs, minlength=len(expected))
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected)).all()


@pytest.mark.parametrize("normalize", ["batch", "buffer"])
def test_probabilities_and_weights_match_the_reference(vectors, normalize):
    for case in vectors("per")["cases"]:
        buffer, _ = filled(
            np.abs(case["inputs"]["td_error"]), **case["params"], normalize=normalize
        )
        assert_drawn_with(buffer, case["expected"]["probability"])
        batch = buffer.sample(8)
        weights = np.array(case["expected"]["weight_buffer_norm"])[batch.obs]
        np.testing.assert_allclose(
            batch.weight, weights / (weights.max() if normalize == "batch" else 1), rtol=1e-6
        )


@pytest.mark.parametrize(("normalize", "expected"), [("batch", [1, 0.5]), ("buffer", [0.5, 0.25])])
def test_weights_are_normalised_by_the_batch_or_the_buffer(normalize, expected):
    buffer, _ = filled([1, 2, 4], alpha=1, beta=1, normalize=normalize)
    batch = next(b for b in iter(lambda: buffer.sample(2), None) if b.obs.tolist() == [1, 2])
    assert batch.weight.tolist() == pytest.approx(expected, rel=1e-5)


def test_uniform_sampling_is_uniform_over_transitions_alone():
    buffer = rlcore.ReplayBuffer(50, SCALARS, seed=0)
    for obs in range(20):
        add(buffer, obs, obs + 1, terminated=obs < 10)
    assert_drawn_with(buffer, [1 / 20] * 20)
    assert set(buffer.sample(9).weight) == {1}


def test_a_new_row_gets_the_largest_priority_seen_with_alpha_applied_once():
    buffer, keys = filled([1, 16], capacity=3, alpha=0.5)
    buffer.update_priorities(keys[1:], [4])
    add(buffer, 2, 3)
    assert_drawn_with(buffer, np.array([1, 2, 4]) / 7)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1, 1e308])
def test_a_bad_priority_raises_and_changes_nothing(bad):
    buffer, keys = filled([1, 1], alpha=1)
    with pytest.raises(ValueError, match=r"priorities\[1\] is"):
        buffer.update_priorities(keys, [100, bad])
    assert_drawn_with(buffer, [0.5, 0.5])


@pytest.mark.parametrize("bad", [-1, 2, 2**62])
def test_a_key_that_was_never_given_raises_and_changes_nothing(bad):
    buffer, keys = filled([1, 1], alpha=1)
    with pytest.raises(ValueError, match="never gave out"):
        buffer.update_priorities([keys[0], bad], [100, 1])
    assert_drawn_with(buffer, [0.5, 0.5])


def test_priority_zero_becomes_epsilon():
    buffer, _ = filled([0, 0.02], alpha=1, eps=0.01)
    assert_drawn_with(buffer, [0.25, 0.75])


def test_updates_to_overwritten_rows_are_dropped_and_counted():
    buffer, keys = filled([1] * 4)
    for obs in range(4, 8):
        add(buffer, obs, obs + 1)
    buffer.update_priorities(keys, [100] * 4)
    add(buffer, 8, 9)
    assert buffer.dropped_updates == 4
    assert_drawn_with(buffer, [0] * 5 + [0.25] * 4)


def test_a_million_extreme_updates_leave_no_error_behind():
    buffer, keys = filled([1] * 100, capacity=200, alpha=1, eps=1e-30)
    rng = np.random.default_rng(0)
    for _ in range(1000):
        buffer.update_priorities(rng.choice(keys, 1000), 10 ** rng.uniform(-8, 8, 1000))
    buffer.update_priorities(keys, [1e-8] * 100)
    assert_drawn_with(buffer, [0.01] * 100)


def test_a_seed_repeats_the_samples():
    first, again, other = (
        filled([1, 2, 3], seed=seed)[0].sample(50).obs.tolist() for seed in (0, 0, 1)
    )
    assert first == again != other


def test_a_uniform_buffer_refuses_priorities():
    with pytest.raises(rlcore.Error, match="Prioritized"):
        rlcore.ReplayBuffer(4, SCALARS).update_priorities([0], [1])

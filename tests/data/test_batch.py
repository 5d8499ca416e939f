import pickle

import numpy as np
import pytest

import rlcore
from rlcore import Batch


def grid():
    return Batch(
        obs={"a": np.arange(12).reshape(2, 3, 2)}, reward=np.arange(6).reshape(2, 3), shape=(2, 3)
    )


def test_indexing_applies_to_the_leading_axes_of_every_field():
    assert (grid()[1].shape, grid()[:, 1:].shape, grid()[grid().reward > 3].shape) == (
        (3,),
        (2, 2),
        (2,),
    )
    assert grid()[1, 2].obs["a"].tolist() == [10, 11]
    with pytest.raises(IndexError):
        grid()[0, 0, 0]


def test_flatten_merges_the_leading_axes():
    flat = grid().flatten()
    assert (len(flat), flat["obs"]["a"].shape, flat.reward.tolist()) == (
        6,
        (6, 2),
        [0, 1, 2, 3, 4, 5],
    )


def test_a_field_of_another_length_is_named():
    with pytest.raises(ValueError, match=r"b has shape \(3,\), expected it to start with \(2,\)"):
        Batch(a=[1, 2], b=[1, 2, 3])


def test_a_missing_field_lists_those_there_are():
    with pytest.raises(AttributeError, match="'rewards', only obs, reward"):
        _ = grid().rewards


def test_it_survives_pickling():
    copied = pickle.loads(pickle.dumps(grid()))
    assert (copied.shape, list(copied.keys())) == ((2, 3), ["obs", "reward"])


@pytest.mark.parametrize(
    "part", [lambda s: s[:4], lambda s: s.flatten(), lambda s: s[np.eye(2, dtype=int)].flatten()]
)
def test_part_of_a_sample_is_refused_by_a_learner_with_another_gamma(part):
    data = {"obs": np.zeros((9, 2)), "acts": np.arange(9) % 2, "rews": [1] * 9, "dones": [0] * 9}
    buffer = rlcore.datasets.from_arrays(data, gamma=0.5, n_step=3)
    sample = buffer.sample(8)
    assert part(sample).n_step_and_burn_in == sample.n_step_and_burn_in
    with pytest.raises(ValueError, match=r"the buffer's gamma is 0\.5"):
        rlcore.DQN(buffer.spec).update(part(sample))

import pickle

import numpy as np
import pytest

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

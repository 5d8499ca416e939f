"""A plan is made once, and serves every trace that differs only in its tensors and generators."""

import gc
import weakref

import numpy as np
import pytest
import torch

from rlcore.compute.cpu import planning
from tests.compute.helpers import Owner, assert_replays

X = np.array([[-1.0, 0.0, 3.0]] * 4, np.float32)


def noisy(owner, x):
    owner.total += x.sum()
    return torch.sort(owner.layer(x)).values + torch.randn(4, 2, generator=owner.generator)


def noisy_owner(seed):
    generator = torch.Generator().manual_seed(seed)
    total = torch.nn.Buffer(torch.zeros(()))
    return Owner(noisy, layer=torch.nn.Linear(3, 2), generator=generator, total=total)


def test_a_second_owner_shares_the_plan_but_no_weights_or_random_numbers():
    first, second = noisy_owner(0), noisy_owner(1)
    assert_replays(first, (X,), status=None)
    planned = planning._planned.cache_info().misses
    assert_replays(second, (X,), (X,), status=None)
    assert planning._planned.cache_info().misses == planned
    assert second.captured.status.startswith("captured")
    assert (first.total, second.total) == (8, 16)


def test_a_kept_plan_holds_none_of_its_owners_memory():
    planning._planned.cache_clear()
    owner = noisy_owner(0)
    owner.replayed(X)
    storage = weakref.ref(owner.layer.weight.untyped_storage())
    del owner
    gc.collect()
    assert storage() is None


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda owner, x: 1 / (x.abs() * owner.value), [0.0, -0.0]),
        (lambda owner, x: x.long() * owner.value, [1, 1.0, True]),
        (lambda owner, x: x + torch.tensor(owner.value), [[1.0, 2, 3], [1.0, 2, 4]]),
        (lambda owner, x: x[:, owner.value] + 1, [0, 2]),
    ],
)
def test_traces_that_differ_in_one_constant_share_no_plan(function, values):
    for value in values:
        assert_replays(Owner(function, value=value), (X,))

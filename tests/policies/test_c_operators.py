"""The operators that capture runs natively, written in C, against torch's."""

import numpy as np
import pytest
import torch
from torch import nn

from rlcore.compute import c
from rlcore.data.nest import leaves
from tests.compute.test_operators import ELEMENTWISE, OTHERS, SPECIAL
from tests.policies.helpers import c_function

# The last three have the checks of torch.distributions, which are branches, or random numbers.
PURE = OTHERS[:-3]
INTEGER = [
    lambda x: (x // 3, x % -4, x.abs(), -x, x.clamp(-2, 3), x.relu(), x * x - x, x.to(torch.uint8)),
    lambda x: (x.amax(1), x.argmin(1), x.sum(), x.cumsum(1), x.maximum(x.flip(1)), x @ x.T),
]


class Each(nn.Module):
    def __init__(self, functions):
        super().__init__()
        self.functions = functions

    def forward(self, x):
        results = [function(x[0]) for function in self.functions]
        parts = [tuple(each) if isinstance(each, list | tuple) else each for each in results]
        return [leaf[None] for leaf in leaves(tuple(parts))]


@pytest.mark.parametrize(
    ("functions", "values"),
    [
        (ELEMENTWISE, torch.tensor([SPECIAL, [x / 2 for x in range(-6, 7)]])),
        (PURE, torch.randn(5, 6, generator=torch.Generator().manual_seed(0))),
        (ELEMENTWISE, torch.linspace(-3, 3, 12, dtype=torch.float64).view(2, 6)),
        (INTEGER, torch.arange(-6, 6).view(2, 6)),
    ],
    ids=["special-values", "others", "float64", "integers"],
)
def test_operators_in_c_give_torchs_results(functions, values, tmp_path):
    module = Each(functions)
    expected = module(values[None])
    outputs = [c.Parameter(f"out{at}", "", x) for at, x in enumerate(expected)]
    text = c.header("policy", "", module, [c.Parameter("given", "", values[None])], outputs)
    # The check of the input would keep NaN from the operators.
    (tmp_path / "policy.h").write_text(text.replace("isnan(given[i0])", "0"))
    found = [np.zeros(x.shape, x.numpy().dtype) for x in expected]
    assert c_function(tmp_path / "policy.h", 1 + len(found))(values.numpy(), *found) == 0
    torch.testing.assert_close(
        list(map(torch.from_numpy, found)), expected, rtol=1e-5, atol=1e-5, equal_nan=True
    )

"""Each operator that the executor runs, and its gradient, against torch's."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.compute.helpers import Owner, assert_replays

ROWS = [1, 5, 37, 200]
SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, 3e38, -3e38, 88.5, -100.0, 1e-5, -1, 1]

ELEMENTWISE = [
    *(torch.exp, torch.expm1, torch.log, torch.log1p, torch.log2, torch.tanh, torch.sigmoid),
    *(torch.erf, torch.sqrt, torch.rsqrt, torch.reciprocal, torch.abs, torch.neg, torch.sign),
    *(torch.floor, torch.ceil, torch.round, torch.trunc, torch.sin, torch.cos, torch.square),
    *(torch.relu, torch.isnan, torch.isinf, torch.isfinite, torch.nan_to_num),
    *(F.leaky_relu, F.elu, F.selu, F.softplus, F.logsigmoid, F.hardtanh, F.relu6, F.hardshrink),
    lambda x: x.clamp(-1, 2),
    lambda x: x.clamp(min=0.5),
    lambda x: torch.maximum(x, x.flip(1)),
    lambda x: torch.min(x, x.flip(1)),
    lambda x: torch.where(x > 0, x, 2.0),
    lambda x: x.masked_fill((x <= 1) & ~(x == 0) | (x != x), -3),
    lambda x: x.bool(),
    lambda x: torch.xlogy(x, x.flip(1)),
    lambda x: (x.amax(1), x.argmax(1), x.amin(0), x.argmin(1), *x.max(1)),
    lambda x: x.logsumexp(1),
]

OTHERS = [
    *(F.gelu, F.silu, F.mish, F.softsign, F.normalize),
    lambda x: F.gelu(x, approximate="tanh"),
    lambda x: 2**x + x.abs() ** 1.5 + x**3 + (x.abs() + 1) ** -0.5,
    lambda x: torch.lerp(x, x.flip(1), 0.7) - torch.addcdiv(x, x, x.exp(), value=2),
    lambda x: torch.add(x, x[:, :1], alpha=3) / (1 - x.sigmoid()[:, 2:3]),
    lambda x: x.softmax(1) + x.log_softmax(1) + x.softmax(0),
    lambda x: (x.sum(), x.mean(0), x.var(1), x.std(1, correction=0), *torch.var_mean(x, 1)),
    lambda x: (x.norm(), x.norm(1, 1), x.norm(math.inf, 0), x.max(), x.argmax()),
    lambda x: ((x > 0).any(1), (x > 0).all(), (x > 0).sum(0), x.cumsum(1), x.cumsum(0)),
    lambda x: x @ x.T,
    lambda x: x.T @ x,
    lambda x: x @ x[0],
    lambda x: x.view(-1, 2, 3) @ x.view(-1, 3, 2),
    lambda x: torch.einsum("bij,bkj->bik", x.view(-1, 2, 3), x.view(-1, 2, 3)).softmax(2),
    lambda x: torch.cat([x, x[:, :0], x[:, 1::2] * 2], 1),
    lambda x: torch.cat([x, -x]).tanh().chunk(2),
    lambda x: torch.stack([x, x * x], 1).flatten(1)[:, 3:9],
    lambda x: F.pad(x, (1, 2), value=3.0) + x.repeat(1, 2)[:, :9],
    lambda x: x.gather(1, x.argmax(1, keepdim=True).expand(-1, 2)),
    lambda x: x[torch.arange(len(x)), x.argmin(1) - 6],
    lambda x: x[x[:, 0].gt(0).long() - 1] + x[:, [5, 0, 0, 1, 2, 2]],
    lambda x: x.index_select(0, x.argmax(0)),
    lambda x: x.scatter(1, x.argmax(1, True), 9.0).scatter_add(1, x.argmin(1, True), x[:, :1]),
    lambda x: F.one_hot(x.argmax(1), 7),
    lambda x: F.embedding(x.argmax(0), x),
    lambda x: F.mse_loss(x, x.flip(1)) + F.huber_loss(x, -x, delta=0.7, reduction="none"),
    lambda x: F.smooth_l1_loss(x, x.flip(1), beta=0.3, reduction="sum") + F.l1_loss(x, x * x),
    lambda x: F.cross_entropy(x, x.argmin(1)),
    lambda x: F.cross_entropy(x, x.argmin(1), reduction="none", ignore_index=2),
    lambda x: F.binary_cross_entropy_with_logits(x, x.flip(1).sigmoid()) + (x / 9).atanh(),
    lambda x: F.layer_norm(x.view(-1, 2, 3), (3,)),
    lambda x: ((x * 50).long() // 7, (x * 50).int() % -7, (x * 500).long().to(torch.uint8) + 200),
    lambda x: (x.double().exp().sum(1) + x.sum()).float(),
    lambda x: x.unfold(1, 3, 2).detach() * 2,
    lambda x: torch.distributions.Normal(x, x.exp()).log_prob(x.flip(1)),
    lambda x: torch.distributions.Categorical(logits=x).entropy(),
    lambda x: F.dropout(x, 0.3) + torch.rand_like(x) + torch.randn(6),
]


def edited_in_place(x):
    y = x * 2
    y[:, 1] = y[:, 0] + 1
    y[:, 2:4].neg_()
    y[1:] += x[:-1]
    return y.t().mul_(2)


def with_gradients(owner, x):
    x = x.detach().requires_grad_()
    results = owner.under_test(x)
    results = results if isinstance(results, tuple) else (results,)
    losses = [each.sin().sum() for each in results if each.requires_grad]
    wanted = [x, *owner.parameters()]
    gradients = torch.autograd.grad(sum(losses), wanted, materialize_grads=True) if losses else ()
    return *(each.detach() for each in results), *gradients


def batches(*shape, dtype=torch.float32):
    torch.manual_seed(0)
    return [(torch.randn(shape, dtype=dtype),) for _ in range(2)]


@pytest.mark.parametrize("function", [*ELEMENTWISE, *OTHERS, edited_in_place])
def test_an_operator_and_its_gradient(function):
    for rows, dtype in [*((rows, torch.float32) for rows in ROWS), (21, torch.float64)]:
        owner = Owner(with_gradients, under_test=function)
        assert_replays(owner, *batches(rows, 6, dtype=dtype), rtol=1e-3, atol=1e-3, status=None)
        in_torch = rows == 1 or function is F.hardshrink
        assert owner.captured.status == "captured" or (
            in_torch and "with torch" in owner.captured.status
        )


@pytest.mark.parametrize("function", ELEMENTWISE)
def test_values_that_are_not_finite_or_are_extreme(function):
    x = torch.cartesian_prod(*[torch.tensor(SPECIAL)] * 2)
    assert_replays(Owner(lambda _, x: function(x)), (x,), rtol=2e-6, atol=1e-37)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf"])
def test_a_function_is_accurate_over_its_whole_range(name):
    sizes = torch.cat([torch.logspace(-30, 1.9, 20_000), torch.linspace(0, 10, 20_000)])
    x, function = torch.cat([sizes, -sizes]), getattr(torch, name)
    ours = Owner(lambda _, x: function(x)).replayed(x)
    torch.testing.assert_close(
        ours.double(), function(x.double()), rtol=1e-6, atol=0, equal_nan=True
    )


class Outputs(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.recurrent = recurrent

    def forward(self, x):
        return self.recurrent(x.view(len(x), 2, 3))[0]


@pytest.mark.parametrize("rows", [3, 37, 300])
@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(nn.Linear(6, 70), nn.ReLU(), nn.Linear(70, 33), nn.Tanh()),
        lambda: nn.Sequential(nn.Linear(6, 48, bias=False), nn.LayerNorm(48), nn.Linear(48, 1)),
        lambda: nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 5), nn.BatchNorm1d(5, affine=False)),
        lambda: nn.Sequential(shared := nn.Linear(6, 6), nn.Tanh(), shared, nn.RMSNorm(6), shared),
        lambda: nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5).eval(), nn.PReLU(5)),
        lambda: nn.Sequential(nn.Linear(6, 12), nn.GroupNorm(3, 12)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 5)),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 5)),
        lambda: nn.Sequential(
            nn.Linear(6, 24),
            nn.Unflatten(1, (3, 8)),
            nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True),
        ),
        lambda: Outputs(nn.LSTM(3, 9, 2, batch_first=True)),
        lambda: Outputs(nn.GRU(3, 9, batch_first=True, bidirectional=True)),
    ],
)
def test_layers(build, rows):
    owner = Owner(with_gradients, under_test=build())
    assert_replays(owner, *batches(rows, 6), rtol=1e-3, atol=1e-3)


def test_what_has_no_rule_is_left_to_torch_and_named():
    net = nn.Sequential(nn.Unflatten(1, (2, 3)), nn.Conv1d(2, 4, 2), nn.Flatten(), nn.Linear(8, 3))
    owner = Owner(with_gradients, net=net, under_test=None)
    owner.function = lambda owner, x: owner.net(x.sort(1).values).detach().erfinv_()
    assert_replays(
        owner, *batches(20, 6), status="captured, with torch for sort, convolution, erfinv_"
    )


@pytest.mark.parametrize("bad", [6, -7, 2**62, -(2**63)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: x.gather(1, at[:, None]),
        lambda x, at: x.T.index_select(0, at),
        lambda x, at: x.T[at],
        lambda x, at: x.scatter(1, at[:, None], 1.0),
        lambda x, at: F.cross_entropy(x, at),
        lambda x, at: F.one_hot(at, 6),
    ],
)
def test_a_bad_index_is_an_error(function, bad):
    owner, x, at = (
        Owner(lambda _, *given: function(*given)),
        torch.randn(99, 6),
        torch.zeros(99).long(),
    )
    owner.replayed(x, at)
    at[70] = bad
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds for an axis of size 6"):
        owner.replayed(x, at)


def test_an_integer_division_by_zero_is_an_error():
    owner = Owner(lambda _, x: 7 // x)
    assert owner.replayed(torch.tensor([2, -2] * 10))[:2].tolist() == [3, -4]
    with pytest.raises(RuntimeError, match="division by zero"):
        owner.replayed(torch.tensor([2, 0] * 10))

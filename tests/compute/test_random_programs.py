"""Random programs over random shapes, captured against eager."""

import math
import os

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcore import compute
from tests.compute.helpers import Owner, assert_replays


def fitted(y, x):
    """`y`, with the shape of `x`."""
    if y.dim() <= x.dim() and all(
        n in (1, m) for n, m in zip(y.shape[::-1], x.shape[::-1], strict=False)
    ):
        return y
    flat = y.flatten()
    return flat.repeat(-(-x.numel() // len(flat)))[: x.numel()].view(x.shape)


def axis(x, n):
    return n % x.dim()


def linear(owner, x, n):
    weight = owner.weights[: (n + 1) * 7 * x.shape[-1]]
    if len(weight) < (n + 1) * 7 * x.shape[-1]:
        return x
    return torch.nn.functional.linear(x, weight.view(-1, x.shape[-1]), owner.weights[: (n + 1) * 7])


def split_axis(x, n):
    size = x.shape[axis(x, n)]
    factor = next((f for f in range(2 + n, size) if size % f == 0), 1)
    return x.unflatten(axis(x, n), (factor, -1)) if x.dim() < 4 else x.flatten(0, 1)


def overwritten(x, y, n):
    x = x.clone()
    part = x.narrow(axis(x, n), 0, (x.shape[axis(x, n)] + 1) // 2)
    part.copy_(fitted(y, part))
    return x


def remembered(owner, x):
    with torch.no_grad():
        part = owner.memory[: x.shape[-1]]
        before = part.clone()
        part.lerp_(fitted(x.reshape(-1, x.shape[-1]).mean(0), part), 0.3)
    return x + fitted(before - owner.memory[: len(part)], x)


# Each makes a tensor from two earlier ones and a small number. None has a jump, at which a
# difference in rounding would grow large.
STEPS = [
    lambda o, x, y, n: x + fitted(y, x),
    lambda o, x, y, n: x * fitted(y, x).tanh(),
    lambda o, x, y, n: x / (fitted(y, x).square() + 1),
    lambda o, x, y, n: x.sigmoid(),
    lambda o, x, y, n: linear(o, x, n),
    lambda o, x, y, n: linear(o, x, n).tanh(),
    lambda o, x, y, n: x.transpose(axis(x, n), -1),
    lambda o, x, y, n: x.flatten(axis(x, n)),
    lambda o, x, y, n: x.flatten(0, axis(x, n)),
    lambda o, x, y, n: split_axis(x, n),
    lambda o, x, y, n: x.contiguous(),
    lambda o, x, y, n: x.narrow(axis(x, n), x.shape[axis(x, n)] // 3, -(-x.shape[axis(x, n)] // 2)),
    lambda o, x, y, n: x[..., :: n + 1],
    lambda o, x, y, n: x.select(axis(x, n), -1) if x.dim() > 1 else x[:, None].expand(-1, 3),
    lambda o, x, y, n: x.mean(axis(x, n), keepdim=True),
    lambda o, x, y, n: x - x.mean(),
    lambda o, x, y, n: x.logsumexp(axis(x, n), keepdim=True),
    lambda o, x, y, n: x.softmax(axis(x, n)),
    lambda o, x, y, n: x.cumsum(axis(x, n)) / x.shape[axis(x, n)],
    lambda o, x, y, n: torch.cat([x, fitted(y, x).expand_as(x)], axis(x, n)),
    lambda o, x, y, n: torch.stack([x, x * x], axis(x, n)) if x.dim() < 4 else x,
    lambda o, x, y, n: x.flip(axis(x, n)),
    lambda o, x, y, n: x.double().sin().float(),
    lambda o, x, y, n: x.mT @ x / x.shape[-2] if x.dim() > 1 and x.shape[-1] < 99 else x,
    lambda o, x, y, n: x.roll(n, axis(x, n)),
    lambda o, x, y, n: overwritten(x, y, n),
    lambda o, x, y, n: remembered(o, x),
]

step = st.tuples(st.integers(0, len(STEPS) - 1), *[st.integers(0, 3)] * 3)
shapes = st.tuples(
    st.sampled_from([1, 2, 8, 9, 16, 17, 48, 64, 100, 130, 600]),
    st.lists(st.sampled_from([1, 2, 3, 8, 16, 20]), max_size=2),
).map(lambda parts: (parts[0], *parts[1]))


def owner_of(steps, gradients):
    def program(owner, x):
        values = [x.detach().requires_grad_(gradients)]
        for kind, first, second, number in steps:
            a, b = (values[-1 - back % len(values)] for back in (first // 3, second))
            made = STEPS[kind](owner, a, b, number)
            values.append(made if made.numel() < 200_000 else a)
        results = [each.detach() for each in values[-2:]]
        if gradients:
            loss, wanted = values[-1].sin().mean(), [values[0], owner.weights]
            results += torch.autograd.grad(loss, wanted, materialize_grads=True)
            with torch.no_grad():
                owner.weights -= 0.1 * results[-1]
        return tuple(results)

    torch.manual_seed(0)
    owner = Owner(program, weights=torch.nn.Parameter(torch.randn(3000) / 4))
    owner.register_buffer("memory", torch.zeros(50))
    return owner


EXAMPLES = int(os.environ.get("RLCORE_TEST_PROGRAMS", "150"))


@settings(max_examples=EXAMPLES)
@given(st.lists(step, min_size=3, max_size=9), shapes)
def test_a_program_and_its_gradients_match_eager_torch_on_any_threads(steps, shape):
    owner, batches = owner_of(steps, True), [(torch.randn(shape),) for _ in range(2)]
    assert_replays(owner, *batches, status=None, rtol=2e-3, atol=2e-4)
    assert owner.captured.status.startswith("captured")
    with compute.threads(1):
        alone = owner_of(steps, True).replayed(*batches[0])
    with compute.threads(3):
        shared = owner_of(steps, True).replayed(*batches[0])
    torch.testing.assert_close(alone, shared, rtol=0, atol=0)


@settings(max_examples=EXAMPLES // 3)
@given(st.lists(step, min_size=1, max_size=5), shapes, st.sampled_from([math.nan, math.inf]))
def test_a_value_that_is_not_finite_spreads_as_it_does_in_torch(steps, shape, value):
    owner, x = owner_of(steps, False), torch.randn(shape)
    x.view(-1)[x.numel() // 2] = value
    assert_replays(owner, (x,), status=None, rtol=2e-3, atol=2e-4)

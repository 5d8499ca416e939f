"""The native MLP against torch's own operations."""

import copy
import os
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlcore import _core, kernels
from rlcore.nets import MLP, Ensemble


def results(net, x, slope):
    x = x.clone().requires_grad_()
    output = net(x)
    return [output, *torch.autograd.grad(output, [x, *net.parameters()], slope)]


def native_ran(output):
    return type(output.grad_fn).__name__ == "_PassBackward"


@given(
    sizes=st.lists(st.integers(1, 70) | st.sampled_from([128, 130]), min_size=2, max_size=5),
    rows=st.sampled_from([1, 2, 63, 64, 65]) | st.integers(1, 700),
    activation=st.sampled_from(["tanh", "relu"]),
    members=st.sampled_from([None, 1, 3]),
    scale=st.sampled_from([1e-4, 1, 30]),
    seed=st.integers(0, 999),
)
def test_outputs_and_gradients_are_as_exact_as_torchs(
    sizes, rows, activation, members, scale, seed
):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        net = Ensemble(members, sizes, activation) if members else MLP(sizes, activation)
        x, slope = (
            scale * torch.randn(rows, sizes[0]),
            torch.randn(*[members] * bool(members), rows, sizes[-1]),
        )
    ours, exact = (
        results(net, x, slope),
        results(copy.deepcopy(net).double(), x.double(), slope.double()),
    )
    assert (native_ran(ours[0]), native_ran(exact[0])) == (True, False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RLCORE_KERNELS", "off")
        theirs = results(net, x, slope)
    for got, plain, expected in zip(ours, theirs, exact, strict=True):
        allowed = 10 * (plain - expected).abs().max() + 1e-5 * expected.abs().max() + 1e-6 * scale
        assert (got - expected).abs().max() <= allowed
    with torch.no_grad():
        assert torch.equal(net(x), ours[0])
    with kernels.threads(1):
        assert all(map(torch.equal, results(net, x, slope), ours))
    with kernels.threads(5):
        assert all(map(torch.equal, results(net, x, slope), ours))


def test_tanh_is_accurate_from_the_tiny_to_the_saturated():
    net = MLP((1, 1, 1)).requires_grad_(False)
    for layer in net.layers:
        layer.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    size = torch.cat(
        [torch.logspace(-30, 38, 2000), torch.linspace(0, 10, 20_000), torch.tensor([torch.inf])]
    )
    x = torch.cat([size, -size])[:, None]
    torch.testing.assert_close(net(x).double(), x.double().tanh(), rtol=1e-6, atol=0)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_a_value_that_is_not_finite_spoils_what_it_does_in_torch(activation, bad, monkeypatch):
    net, x, slope = MLP((3, 5, 9, 2), activation), torch.randn(70, 3), torch.randn(70, 2)
    x[3, 1] = bad
    ours = results(net, x, slope)
    monkeypatch.setenv("RLCORE_KERNELS", "off")
    torch.testing.assert_close(ours, results(net, x, slope), equal_nan=True, rtol=1e-4, atol=1e-4)


def test_every_other_instruction_set_passes_these_tests(start_script):
    source = f"""
        import sys, pytest
        folder = {os.path.dirname(__file__)!r}
        sys.exit(pytest.main([folder, "-q", "-k", "not instruction_set", "-pno:cacheprovider"]))
    """
    others = [isa for isa in _core.supported_isas if isa != _core.isa]
    if not others:
        pytest.skip("this CPU has only one")
    for process in [start_script(source, RLCORE_ISA=isa) for isa in others]:
        out, _ = process.communicate()
        assert process.returncode == 0, out


@pytest.mark.parametrize("shape", [(3,), (2, 5, 3), (0, 3)])
def test_any_leading_axes_and_strides_work(shape):
    net, x = MLP((3, 8, 2)), torch.randn(*shape, 2)[..., 0]
    torch.testing.assert_close(net(x), copy.deepcopy(net).double()(x.double()).float())


def second_derivative(net, x):
    (slope,) = torch.autograd.grad(net(net(x)).square().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), list(net.parameters()))


def forward_mode(net, x):
    with torch.autograd.forward_ad.dual_level():
        return torch.autograd.forward_ad.unpack_dual(
            net(torch.autograd.forward_ad.make_dual(x, x))
        ).tangent


def hooked(net, x):
    with net.layers[0].register_forward_hook(lambda module, inputs, output: 0 * output):
        return net(x)


def globally_hooked(net, x):
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, inputs, output: 2 * output
    ):
        return net(x)


def autocast(net, x):
    with torch.autocast("cpu"):
        return net(x)


def reparametrised(net, x):
    torch.nn.utils.parametrizations.weight_norm(net.layers[0])
    return torch.autograd.grad(net(x).sum(), list(net.parameters()))


def moved(net, x):
    net.layers[0].weight.data = 2 * net.layers[0].weight.data
    net.share_memory()
    net.activation = "relu"
    return net(x)


def partly_frozen(net, x):
    net.layers[1].requires_grad_(False)
    net(x).sum().backward()
    return [p.grad for p in net.layers[0].parameters()], net.layers[1].bias.grad is None


def twice_backward(net, x):
    total = net(x).relu_().sum()
    return [torch.autograd.grad(total, x, retain_graph=True) for _ in range(2)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "use",
    [
        second_derivative,
        forward_mode,
        hooked,
        globally_hooked,
        autocast,
        reparametrised,
        moved,
        partly_frozen,
        twice_backward,
        lambda net, x: torch.func.vmap(torch.func.jacrev(net))(x),
        lambda net, x: torch.autograd.functional.jacobian(net, x, vectorize=True),
        lambda net, x: torch.func.functional_call(net, {"layers.0.bias": torch.ones(8)}, x),
        lambda net, x: torch.export.export(net, (x,)).module()(2 * x),
        lambda net, x: pickle.loads(pickle.dumps(net))(x),
    ],
)
def test_what_torch_can_do_with_a_module_gives_the_same(use, monkeypatch):
    net, x = MLP((3, 8, 3)), torch.randn(5, 3, requires_grad=True)
    plain = copy.deepcopy(net)
    assert native_ran(net(x))
    ours = use(net, x)
    monkeypatch.setenv("RLCORE_KERNELS", "off")
    torch.testing.assert_close(ours, use(plain, x))


def test_weights_changed_between_the_passes_are_an_error_as_in_torch():
    net = MLP((3, 8, 3))
    total = net(torch.randn(5, 3)).sum()
    with torch.no_grad():
        net.layers[1].weight.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_wide_nets_are_left_to_torch():
    assert (MLP((4, 512, 2)).is_native(), MLP((4, 513, 2)).is_native()) == (True, False)

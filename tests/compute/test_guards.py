"""Whatever a trace could freeze is changed between calls, and the results follow eager torch."""

import collections
import cProfile
import dataclasses
import functools
import gc
import itertools
import random
import sys
import time
import types
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from torch import nn

from rlcore import compute
from tests.compute.helpers import Owner, assert_replays

FACTOR = 2.0
TABLE = {"rates": [1.0, 2.0]}
settings = types.ModuleType("settings")
settings.shift, settings.settings, settings.passed = 1.0, {"scale": 1.0}, 1.0


def helper(x, power=2):
    return x**power * getattr(helper, "gain", 1)


def read_from(module):
    return module.passed


@dataclasses.dataclass
class Weights:
    first: float = 1.0


@dataclasses.dataclass(slots=True)
class Slotted:
    size: float = 1.0


HELD = Weights()


class Layers(nn.Module):
    gain = 1.0

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(0.1), nn.Dropout(0.0))
        self.array, self.slotted, self.flags = np.ones(4, np.float32), Slotted(), {"a"}
        self.tensor, self.scaled = torch.ones(4), functools.partial(torch.mul, other=2)
        self.weights, self.ordered = Weights(), collections.OrderedDict(a=1.0, b=2.0)
        self.weak = weakref.ref(HELD)
        self.by_name, captured = 1.0, [1.0]
        self.closure = lambda x: x * captured[0]

    @property
    def offset(self):
        return self.slotted.size

    def forward(self, x):
        y = self.body(x) * self.gain * FACTOR * TABLE["rates"][-1] + settings.shift + self.offset
        y = y * torch.from_numpy(self.array) + self.tensor + len(self.flags)
        y = y * settings.settings["scale"] * read_from(settings) * next(iter(self.ordered.values()))
        y = y * sum(dataclasses.asdict(self.weights).values()) * self.weak().first
        y = y * getattr(self.tensor, "gain", 1)
        return helper(self.closure(self.scaled(y))) * getattr(self, "_".join(["by", "name"]))


def with_gradient(owner, x):
    result, weight = owner.net(x), owner.net.body[0].weight
    gradient = torch.autograd.grad(result.sum(), weight) if weight.requires_grad else ()
    return result.detach(), *gradient


def set_data(tensor, change):
    tensor.data = change(tensor.data)


CHANGES = {
    "a global": lambda net, patch: patch.setitem(globals(), "FACTOR", 3.0),
    "a global's contents": lambda net, patch: patch.setitem(TABLE, "rates", [1.0, 2.0, 5.0]),
    "a module's attribute": lambda net, patch: patch.setattr(settings, "shift", 4.0),
    "a module's namesake": lambda net, patch: patch.setitem(settings.settings, "scale", 4.0),
    "a module passed on": lambda net, patch: patch.setattr(settings, "passed", 4.0),
    "a function's attribute": lambda net, patch: patch.setattr(helper, "gain", 2, raising=False),
    "a tensor's attribute": lambda net, patch: setattr(net.tensor, "gain", 2),
    "a dataclass's field": lambda net, patch: setattr(net.weights, "first", 2.0),
    "what a weak reference has": lambda net, patch: patch.setattr(HELD, "first", 2.0),
    "a dict's order": lambda net, patch: net.ordered.move_to_end("a"),
    "a global function": lambda net, patch: patch.setitem(globals(), "helper", torch.sin),
    "a default argument": lambda net, patch: patch.setattr(helper, "__defaults__", (3,)),
    "a class's attribute": lambda net, patch: patch.setattr(Layers, "gain", 0.5),
    "a method of torch's": lambda net, patch: patch.setattr(
        nn.LeakyReLU, "forward", lambda _, x: -x
    ),
    "a shadowing attribute": lambda net, patch: setattr(net, "gain", 7.0),
    "an attribute by name": lambda net, patch: setattr(net, "by_name", 7.0),
    "a layer's setting": lambda net, patch: setattr(net.body[1], "negative_slope", 0.9),
    "a slot": lambda net, patch: setattr(net.slotted, "size", 3.0),
    "a set": lambda net, patch: net.flags.add("b"),
    "an array's items": lambda net, patch: net.array.fill(2),
    "a closure's list": lambda net, patch: net.closure.__closure__[0].cell_contents.insert(0, 3),
    "a closure's cell": lambda net, patch: setattr(
        net.closure.__closure__[0], "cell_contents", [5]
    ),
    "a partial's keyword": lambda net, patch: net.scaled.keywords.update(other=3),
    "a tensor's items": lambda net, patch: net.tensor.mul_(3),
    "a tensor": lambda net, patch: setattr(net, "tensor", torch.zeros(4)),
    "a tensor's memory": lambda net, patch: net.tensor.share_memory_().add_(1),
    "a weight's data": lambda net, patch: set_data(net.body[0].weight, lambda w: w * 2),
    "a weight's strides": lambda net, patch: set_data(net.body[0].weight, lambda w: w.t()),
    "a bias's shape": lambda net, patch: set_data(net.body[0].bias, lambda b: b[:1]),
    "a frozen weight": lambda net, patch: net.requires_grad_(False),
    "a replaced module": lambda net, patch: net.body.__setitem__(1, nn.Tanh()),
    "an added module": lambda net, patch: net.body.append(nn.Tanh()),
    "a module's class": lambda net, patch: setattr(net.body[1], "__class__", nn.Tanh),
    "a module's method": lambda net, patch: setattr(net.body[1], "forward", torch.cos),
    "a module's mode": lambda net, patch: setattr(net.body[2], "p", 1.0) or net.train(),
    "a forward hook": lambda net, patch: net.body.register_forward_hook(lambda m, x, y: y * 2),
    "a hook before": lambda net, patch: net.body.register_forward_pre_hook(lambda m, x: x[0] * 2),
    "a gradient's hook": lambda net, patch: net.body[0].weight.register_hook(lambda g: g * 2),
    "a global hook": lambda net, patch: patch.setitem(
        nn.modules.module._global_forward_hooks, -1, lambda m, x, y: y + 1
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_calls_is_followed_and_captured_again(change, monkeypatch):
    owner, x = Owner(with_gradient, net=Layers().eval()), torch.randn(20, 4)
    before = [owner.replayed(x) for _ in range(2)][1]
    assert (owner.captured.status, len(owner.captured.entries)) == ("captured", 1)
    CHANGES[change](owner.net, monkeypatch)
    after = owner.replayed(x)
    torch.testing.assert_close(after, owner.eagerly(x), rtol=1e-4, atol=1e-3)
    assert owner.captured.status == "captured"
    assert len(after) != len(before) or not all(map(torch.allclose, after, before))


def counts(owner, x):
    owner.count += 1
    return x * owner.count


def appends(owner, x):
    owner.seen.append(1)
    return x * len(owner.seen)


def keeps(owner, x):
    result, owner.last = x + owner.last, x * 2
    return result


def writes_array(owner, x):
    owner.array += 1
    return x * float(owner.array[0])


def imports(owner, x):
    import random

    return x + 0 * random.random()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (counts, "it changes count as it runs"),
        (appends, "it changes seen as it runs"),
        (keeps, "it changes last as it runs"),
        (writes_array, "it changes array as it runs"),
        (lambda o, x: x * o.rng.normal(), r"test_guards.py:\d+ uses rng, a Generator"),
        (lambda o, x: x * o.python_rng.random(), "uses python_rng, a Random"),
        (lambda o, x: x * next(o.counter), "uses counter, a count"),
        (lambda o, x: x + 0 * np.random.rand(), "uses numpy.random"),
        (lambda o, x: (lambda xp: x + 0 * xp.random.rand())(np), "uses numpy.random"),
        (lambda o, x: x * Path("/").exists(), "whose results a replay would repeat"),
        (lambda o, x: x + 0 * Discrete(3).sample(), "uses gymnasium.utils.seeding"),
        (lambda o, x: torch.Tensor([x[0]]), r"reads a tensor's values in Python \(__index__"),
        (lambda o, x: x.new_tensor(data=[x[0]]), "reads tensors' values in Python"),
        (lambda o, x: x[None, [x.argmax(), x.argmin()]], "reads tensors' values in Python"),
        (lambda o, x: x + 0 * time.time(), "uses time"),
        (imports, "uses random"),
        (lambda o, x: x * x.sum().item(), r"test_guards.py:\d+ reads a tensor's value"),
        (lambda o, x: x * x.tolist()[0], r"reads a tensor's values in Python \(tolist\)"),
        (lambda o, x: x * np.asarray(x).max(), "reads a tensor's values in Python"),
        (lambda o, x: torch.tensor([x[0], x[1]]), "reads tensors' values in Python"),
        (lambda o, x: x[x > 0], "indexes with a mask"),
        (lambda o, x: x.nonzero(), "calls nonzero"),
        (
            lambda o, x: (torch.default_generator.manual_seed(1), x + torch.rand(1))[1],
            "calls manual_seed",
        ),
        (lambda o, x: x.half() * 2, "it has a tensor of float16"),
        (lambda o, x: print(end="") or x, "calls print"),
    ],
)
def test_what_cannot_be_replayed_runs_eagerly_exactly_once_a_call_and_says_why(function, reason):
    def owner():
        state = {"count": 0, "seen": [], "last": 0, "array": np.zeros(1)}
        streams = {"rng": np.random.default_rng(0), "python_rng": random.Random(0)}
        return Owner(function, **state, **streams, counter=itertools.count())

    ours, theirs = owner(), owner()
    for x in torch.randn(12, 20):
        torch.testing.assert_close(ours.replayed(x), theirs.eagerly(x))
    assert ours.captured.status.startswith("in torch, since ")
    with pytest.raises(ValueError, match=reason):
        raise ValueError(ours.captured.status)


def test_a_global_that_a_call_creates_is_a_change(monkeypatch):
    def remember(owner, x):
        global LATEST
        LATEST = x.shape
        return x

    owner = Owner(remember)
    owner.replayed(torch.ones(2))
    monkeypatch.delitem(globals(), "LATEST")
    assert owner.captured.status == "in torch, since it changes LATEST as it runs"


def test_a_branch_on_a_tensor_is_followed_with_no_trace_of_the_wrong_way():
    def step(owner, x):
        owner.total += x.sum() + torch.rand(())
        if x.sum() > 0:
            owner.total *= 2
        return x + owner.total

    owner = Owner(step)
    owner.register_buffer("total", torch.zeros(()))
    assert_replays(owner, *[(torch.full((20,), sign),) for sign in (1.0, 1.0, -1.0, 1.0, -1.0)])
    assert len(owner.captured.entries) == 2


def test_a_check_of_torchs_that_fails_still_raises():
    owner = Owner(lambda _, x: torch.distributions.Normal(0, x).entropy())
    owner.replayed(torch.ones(20))
    with pytest.raises(ValueError, match="Expected parameter scale"):
        owner.replayed(-torch.ones(20))
    owner.replayed(torch.ones(20))
    assert owner.captured.status == "captured"


def test_an_attribute_that_keeps_changing_stops_being_traced_and_is_named():
    owner, x = Owner(lambda o, x: x * o.rate, rate=0.0), torch.ones(3)
    for rate in range(60):
        owner.rate = float(rate)
        assert owner.replayed(x).tolist() == [rate] * 3
    assert owner.captured.status == "in torch, since rate keeps changing"


def test_state_that_the_code_does_not_name_costs_no_trace():
    owner = Owner(lambda o, x: x * 2, history=[], calls=0)
    for calls in range(3):
        owner.calls, owner.history = calls, [calls]
        owner.replayed(torch.ones(3))
    assert len(owner.captured.entries) == 1


def test_a_decision_keeps_a_trace_for_each_answer():
    turn = itertools.cycle([1, 1, 2, 3])
    owner = Owner(lambda o, x: x * compute.decide(o.now.get_value), now=Now())
    for owner.now.value in itertools.islice(turn, 9):
        assert owner.replayed(torch.ones(1)).item() == owner.now.value
    assert (owner.captured.status, len(owner.captured.entries)) == ("captured", 3)


class Now(compute.guards.Unwatched):
    def get_value(self):
        return self.value


def test_results_are_the_callers_and_an_input_is_changed_as_torch_would():
    owner, given = Owner(lambda _, x: x.mul_(2) + 1), np.ones(20, np.float32)
    first, second = owner.replayed(given), owner.replayed(given)
    assert (given[0], first[0], second[0]) == (4, 3, 5)


def test_the_callers_mode_costs_one_trace_at_most():
    owner, x = Owner(with_gradient, net=Layers()), np.ones((20, 4), np.float32)
    for inference in (True, False) * 2:
        with torch.inference_mode(inference):
            torch.testing.assert_close(owner.replayed(x), owner.eagerly(x))
    assert (owner.captured.status, len(owner.captured.entries)) == ("captured", 2)


def test_an_owner_is_freed_with_its_traces():
    owner = Owner(with_gradient, net=Layers())
    owner.replayed(torch.ones(3, 4))
    alive, owner = weakref.ref(owner), None
    gc.collect()
    assert alive() is None


def test_a_profiler_goes_on_after_a_trace():
    with cProfile.Profile() as profile:
        before = sys.getprofile()
        Owner(lambda _, x: x + 1).replayed(torch.ones(3))
        assert sys.getprofile() is before
        helper(2)
    assert any(entry.code is helper.__code__ for entry in profile.getstats())

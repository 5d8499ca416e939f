"""Runs that share a process with other threads."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import rlcore
from rlcore import _core, compute
from tests.compute.helpers import Owner

CPU = torch.device("cpu")


class Noisy(nn.Module):
    """It draws as it is built, in training and in acting."""

    def __init__(self):
        super().__init__()
        self.weight, self.dropout = nn.Parameter(torch.randn(4, 8)), nn.Dropout(0.2)

    def forward(self, x):
        x = self.dropout(x @ self.weight)
        return x + 0.01 * (torch.randn_like(x) + torch.rand(8) + torch.randn(8))


def weights(seed, net):
    name, steps = [("ppo", 600), ("dqn", 1100)][seed % 2]
    options = {"num_envs": 4, "horizon": 25, "hidden": (16,), "threads": 1 + seed % 3}
    run = rlcore.train(
        name, "CartPole-v1", steps=steps, seed=seed, net=net, quiet=True, eval_every=0, **options
    )
    return run.policy.state_dict()


def in_new_thread(function):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


def thread_counts():
    return torch.get_num_threads(), _core.kernel_threads()


@contextlib.contextmanager
def another_thread_drawing():
    stop = threading.Event()

    def draw():
        while not stop.wait(1e-4):
            torch.rand(3)

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize(("net", "kernels"), [(None, "on"), (Noisy, "on"), (Noisy, "off")])
def test_four_runs_in_four_threads_give_what_each_does_alone(net, kernels, monkeypatch):
    def state():
        return torch.get_rng_state().tolist(), thread_counts(), in_new_thread(thread_counts)

    monkeypatch.setenv("RLCORE_KERNELS", kernels)
    before = state()
    with ThreadPoolExecutor(4) as executor:
        together = list(executor.map(weights, range(4), [net] * 4))
    assert state() == before
    torch.testing.assert_close(together, [weights(seed, net) for seed in range(4)], rtol=0, atol=0)


def test_a_captured_run_is_not_moved_by_another_threads_draws():
    with another_thread_drawing():
        disturbed = weights(1, Noisy)
    torch.testing.assert_close(disturbed, weights(1, Noisy), rtol=0, atol=0)


def test_thread_counts_are_the_calling_threads_alone():
    before = thread_counts()
    with compute.threads(7), compute.torch_threads(5):
        assert (thread_counts(), in_new_thread(thread_counts)) == ((5, 7), before)
    assert thread_counts() == before


def test_a_net_that_seeds_torch_itself_gets_those_numbers(make):
    def net():
        torch.manual_seed(5)
        return nn.Linear(4, 4)

    encoder = rlcore.DQN(make("CartPole-v1").spec, net=net, seed=0).policy.network.encoder
    assert torch.equal(encoder.weight, net().weight)


def test_recomputed_activations_get_the_same_dropout():
    def function(owner, x):
        y = checkpoint(nn.functional.dropout, x.requires_grad_(), use_reentrant=False)
        return y.detach(), *torch.autograd.grad(y.sum(), x)

    owner = Owner(function)
    with compute.seeded(0, CPU):
        for _ in range(3):
            assert torch.equal(*owner.replayed(torch.ones(99)))


def test_a_stream_is_restored_from_its_state_or_from_the_global_generators():
    owner, zeros = Owner(lambda owner, x: x + torch.rand(4)), torch.zeros(4)
    with compute.seeded(0, CPU):
        state = compute.random_state(CPU)
        drawn = owner.replayed(zeros), torch.rand(4), owner.eagerly(zeros)
    with compute.seeded(1, CPU):
        compute.set_random_state(state, CPU)
        torch.testing.assert_close(
            (owner.eagerly(zeros), torch.rand(4), owner.replayed(zeros)), drawn
        )
        compute.set_random_state({"torch": state["torch"], "cuda": None}, CPU)
        torch.testing.assert_close(owner.replayed(zeros), drawn[0])


@pytest.mark.parametrize(("name", "settings"), [("r2d2", {}), ("ppo", {"memory": "lstm"})])
def test_a_recurrent_run_leaves_nothing_to_torch_and_gets_its_threads(name, settings, capsys):
    seen = set()
    options = {"eval_every": 0, "callbacks": [lambda ctx: seen.add(_core.kernel_threads())]}
    rlcore.train(name, "CartPole-v1", steps=1100, threads=3, **options, **settings)
    title, status, *_ = capsys.readouterr().err.splitlines()
    assert "native kernels" in title
    assert status.endswith("acting: captured")
    assert "torch" not in status
    assert seen == {3}

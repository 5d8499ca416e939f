"""Captured learners and networks on a CPU, against the same code in eager torch."""

import statistics
import time

import pytest
import torch
from gymnasium import spaces
from torch.utils.flop_counter import FlopCounterMode

import rlcore
from bench import workloads
from examples.pqn import PQN, normalised_layers
from rlcore import _core
from rlcore.base import resources


def seconds(function, budget=0.5):
    """The median over rounds, after three calls that make any traces."""
    for _ in range(3):
        start = time.perf_counter()
        function()
    calls, times = 2 * max(int(budget / 18 / (time.perf_counter() - start)), 1), []
    for _ in range(9):
        start = time.perf_counter()
        for _ in range(calls):
            function()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times)


@pytest.fixture(autouse=True)
def _threads_as_in_train():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("name", workloads.UPDATES)
def test_update(name, note, monkeypatch):
    update, start = workloads.UPDATES[name](), time.perf_counter()
    update(), update()
    tracing, captured = time.perf_counter() - start, seconds(update)
    peak = resources.usable_cores() * 10**8 / seconds(lambda: _core.burn(10**8), 0.1)
    monkeypatch.setenv("RLCORE_KERNELS", "off")
    eager = seconds(update)
    # oneDNN's LSTM is one operator, whose products the counter does not know of.
    with torch.backends.mkldnn.flags(enabled=False), FlopCounterMode(display=False) as counter:
        update(), update()
    note(
        f"{name}: {captured * 1e6:,.0f} us, eager {eager * 1e6:,.0f} us, {eager / captured:.1f}x, "
        f"{counter.get_total_flops() / 2 / captured / peak:.0%} of {peak / 1e9:.0f} GFLOP/s, "
        f"tracing {tracing - 2 * captured:.2f} s"
    )


def test_atari(note):
    torch.set_num_threads(resources.usable_cores())
    note(f"DQN with the Atari CNN, batch 32: {seconds(workloads.ATARI()) * 1e3:.1f} ms")


@pytest.mark.parametrize("name", workloads.JOBS)
def test_job(name, note):
    job = workloads.JOBS[name]
    runs = [workloads.job_seconds(job) for _ in range(3)]
    steady, setting_up = map(statistics.median, zip(*runs, strict=True))
    note(
        f"{name}: {steady:.2f} s, {job['steps'] / steady:,.0f} steps/s, "
        f"and {setting_up:.2f} s of set-up and tracing"
    )


def test_pqn_against_ppo(note):
    """The same encoder, of which PPO has one for its actor and one for its critic."""
    same = {"env": "CartPole-v1", "steps": 200_000, "num_envs": 32, "horizon": 64, "epochs": 4}
    same |= {"batch_size": 128, "hidden": (), "net": lambda: normalised_layers(4, (128, 128))}
    same |= workloads.TANH
    pqn, ppo = (
        same["steps"]
        / statistics.median(workloads.job_seconds(same | {"learner": kind})[0] for _ in range(3))
        for kind in (PQN, rlcore.PPO)
    )
    note(f"PQN: {pqn:,.0f} steps/s, {pqn / ppo:.2f}x PPO's {ppo:,.0f}")


def test_multi_discrete_against_discrete(note):
    """Twelve logits, as one Discrete and as the axes of a MultiDiscrete."""
    kinds = [spaces.Discrete(12), *map(spaces.MultiDiscrete, ([4, 4, 4], [2, 3, 7]))]
    envs = [workloads.noise(workloads.VECTOR, kind) for kind in kinds]
    updates = [workloads.on_rollout(env, 16, 128)() for env in envs]
    rounds = [[seconds(update, 0.3) for update in updates] for _ in range(5)]
    for at, kind in enumerate(kinds[1:], 1):
        ratio = statistics.median(times[at] / times[0] for times in rounds)
        note(f"PPO's update on {kind}: {ratio:.2f} times the time of {kinds[0]}")

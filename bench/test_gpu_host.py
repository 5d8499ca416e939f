"""The host's share of PPO on a GPU, with a stand-in device that takes no time. It needs no GPU."""

import statistics
import time

import torch

import rlcore
from bench.workloads import TANH
from rlcore import compute
from rlcore.compute.cuda import runtime
from tests.compute.cuda.simulated import Simulated


class Idle(Simulated):
    def pinned(self, size):
        return torch.zeros(size, dtype=torch.uint8)

    def launch(self, work, *, side=False):
        pass

    def finish(self, event):
        pass


def test_host_share(note, monkeypatch):
    cuda = Simulated()
    monkeypatch.setattr(runtime, "for_device", lambda device: cuda)
    config = rlcore.PPO.Config(batch_size=32_768, epochs=2, hidden=(8,), capture=True, **TANH)
    with rlcore.make("CartPole-v1", 8192, seed=0) as envs, compute.torch_threads(1):
        learner = rlcore.PPO(envs.spec, config, seed=0)
        collector = rlcore.Collector(learner.policy, envs)
        for _ in range(3):
            learner.update(collector.rollout(32))
        cuda.__class__, times = Idle, []
        # This copy is the device's work too.
        monkeypatch.setattr(torch, "_foreach_copy_", lambda to, source: None)
        for _ in range(30):
            start, rollout, collected = (
                time.perf_counter(),
                collector.rollout(32),
                time.perf_counter(),
            )
            learner.update(rollout)
            times.append((collected - start, time.perf_counter() - collected))
    acting, updating = (1000 * statistics.median(each) for each in zip(*times, strict=True))
    note(f"host ms for 32 steps of 8,192 envs: {acting:.1f} to collect, {updating:.1f} to update")

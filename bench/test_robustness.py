"""Checks of a pool of workers that take too long, or depend too much on timing, for the tests."""

import gc
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

import rlcore
from tests.processes import all_end, held_resources

PARENT = """
import numpy as np, rlcore
print(flush=True)
envs = rlcore.make("CartPole-v1", 8, native=False, workers=2)
while True:
    envs.reset()
    for _ in range(100):
        envs.step(np.zeros(8, int))
"""


def children(pid="self"):
    return [
        int(child)
        for task in Path(f"/proc/{pid}/task").iterdir()
        for child in (task / "children").read_text().split()
    ]


def cpu_seconds(pids):
    tasks = [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def test_idle_pool(note):
    before = set(children())
    with rlcore.make("CartPole-v1", 64, native=False) as envs:
        envs.reset()
        envs.step(np.zeros(64, int))
        pids = [os.getpid(), *set(children()) - before]
        start = cpu_seconds(pids)
        time.sleep(3)
        note(f"idle pool: {(cpu_seconds(pids) - start) / 3:.2%} of a core")


def test_kills_of_a_worker(note):
    """While it steps, resets or answers a call; half are replaced and half are reported."""
    gc.collect()
    rng, before, others, slowest = random.Random(0), held_resources(), set(children()), 0.0
    for _ in range(50):
        with rlcore.make("CartPole-v1", 8, native=False, workers=2, restarts=1) as envs:
            survivors = set(children()) - others
            victim = max(survivors)
            collector = rlcore.Collector(
                None, envs, **rng.choice([{}, {"wait_num": 3}, {"overlap": True}])
            )
            for replaced in (True, False):
                delay = rng.uniform(0, 0.02)
                killer, start = (
                    threading.Timer(delay, os.kill, (victim, signal.SIGKILL)),
                    time.monotonic(),
                )
                killer.start()
                try:
                    while envs.restarts < 2 - replaced:
                        collector.collect(steps=200)
                        envs.get_attr("state")
                        collector.reset()
                    (victim,) = set(children()) - others - survivors
                except rlcore.EnvError:
                    assert not replaced
                    slowest = max(slowest, time.monotonic() - start - delay)
                killer.join()
    del envs, collector
    gc.collect()
    assert (set(children()), held_resources()) == (others, before)
    note(f"100 kills of a worker: nothing left, and each reported within {slowest:.2f} s")


def test_kills_of_the_parent(note):
    """From before its workers have started until they are stepping."""
    rng, slowest = random.Random(0), 0.0
    for _ in range(100):
        with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE) as parent:
            parent.stdout.readline()
            time.sleep(rng.uniform(0, 0.6))
            parent.send_signal(signal.SIGSTOP)
            workers = children(parent.pid)
            parent.kill()
        start = time.monotonic()
        assert all_end(workers)
        slowest = max(slowest, time.monotonic() - start)
    note(f"100 kills of the parent: no orphan, and each worker gone within {slowest:.2f} s")

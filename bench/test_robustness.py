"""Checks of workers and runs that take too long, or depend too much on timing, for the tests."""

import gc
import logging
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import rlcore
from rlcore.checkpoints import policies
from rlcore.checkpoints.folder import POLICY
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


def train_for_ever(folder, native, started):
    def often(ctx):
        ctx.checkpointing |= ctx.updates % 7 == 0
        started.set()

    env = {"native": native, "workers": 0 if native else 1, "eval_every": 500, "eval_episodes": 4}
    options = {"run_dir": folder, "resume": True, "quiet": True, "callbacks": often, "seed": 0}
    logging.disable()
    try:
        rlcore.train("dqn", "CartPole-v1", steps=10**9, warm_up=200, **env, **options)
    except KeyboardInterrupt:
        sys.exit(130)


@pytest.mark.timeout(1800)
def test_signals_and_kills_of_a_run(note, tmp_path):
    """While it starts, collects, learns, evaluates or saves. Every start resumes the last."""
    rng, slowest, best = random.Random(0), 0.0, {}
    # A shell's background jobs ignore SIGINT, and so would the runs.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload([__name__, "rlcore.training.train"])
    for turn in range(300):
        native, started = turn % 3 > 0, forks.Event()
        folder = tmp_path / f"{native}-{turn // 30}"
        process = forks.Process(target=train_for_ever, args=(folder, native, started))
        process.start()
        under_way = rng.random() < 0.85
        assert not under_way or started.wait(60)
        time.sleep(rng.uniform(0.05, 0.3))
        number, start = (
            rng.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]),
            time.monotonic(),
        )
        os.kill(process.pid, number)
        process.join(30)
        slowest = max(slowest, time.monotonic() - start)
        assert process.exitcode == (130 if number == signal.SIGINT else -number)
        if (folder / POLICY).exists() and (saved := policies.saved_best(folder / POLICY)):
            assert saved.score >= best.get(folder, 0)
            best[folder] = saved.score
    note(f"300 signals and kills of a run: each resumed, and each ended within {slowest:.2f} s")

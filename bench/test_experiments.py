"""Tuning and reports, each as a whole process, and what signals do to an experiment."""

import dataclasses
import json
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

import rlcore
from bench.processes import RLCORE, timed
from bench.test_trainers import PPO
from rlcore.training.record import RunRecord


@pytest.mark.parametrize(
    "task",
    ["Acrobot-v1 --steps 100000", "Pendulum-v1 --steps 50000", "MountainCar-v0 --steps 50000"],
)
def test_tuning(task, note, tmp_path):
    seconds, _ = timed(f"tune ppo {task} --trials 50", cwd=tmp_path)
    timed("train --config best.toml --seeds 10 --run-dir runs/tuned", cwd=tmp_path)
    timed(f"train ppo {task} --seeds 10 --run-dir runs/default", cwd=tmp_path)
    tuned, default = (rlcore.report(tmp_path / "runs" / n).groups[0] for n in ("tuned", "default"))
    note(f"tuning on {task}: {seconds:.1f} s; on seeds 0 to 9 {tuned.score}, for {default.score}")


@pytest.mark.parametrize("groups", [10, 200, 1000])
def test_report(groups, note, tmp_path):
    rlcore.train("ppo", "CartPole-v1", run_dir=tmp_path / "one", quiet=True)
    record, outcome = RunRecord.read(tmp_path / "one"), tmp_path / "one/outcome.json"
    for n in range(1000):
        config, folder = record.config | {"lr": 1 + n % groups}, tmp_path / f"runs/{n}"
        dataclasses.replace(record, seed=n, config=config).write(folder)
        shutil.copy(tmp_path / "one/metrics.jsonl", folder)
        (folder / outcome.name).write_text(
            json.dumps(json.loads(outcome.read_text()) | {"score": n})
        )
    seconds, _ = timed("report runs --csv runs.csv --html runs.html", cwd=tmp_path)
    note(f"a report of 1,000 runs in {groups} groups, in all three forms: {seconds:.1f} s")


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("command", "runs"),
    [(f"train {PPO} --seeds 40", 40), ("tune ppo CartPole-v1 --steps 50000 --trials 30", 50)],
    ids=["seeds", "tune"],
)
def test_signals_at_random_moments(command, runs, note, tmp_path):
    def finished():
        outcomes = (
            path for path in tmp_path.rglob("outcome.json") if b"finished" in path.read_bytes()
        )
        return {path: path.stat().st_mtime_ns for path in outcomes}

    def processes():
        working_here = (
            path
            for path in Path("/proc").glob("[0-9]*/cwd")
            if os.path.realpath(path) == str(tmp_path)
        )
        return list(working_here)

    chance, before, stops, longest = random.Random(0), {}, 0, 0.0
    words = [*RLCORE, *command.split(), "--run-dir", "runs", "--quiet"]
    while True:
        process = subprocess.Popen(
            words, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        try:
            process.wait(chance.uniform(0.5, 7 + stops / 4))
        except subprocess.TimeoutExpired:
            process.send_signal(chance.choice([signal.SIGINT, signal.SIGKILL]))
        start, said = time.perf_counter(), process.communicate()[1]
        while processes():
            assert time.perf_counter() < start + 10
        longest, now = max(longest, time.perf_counter() - start), finished()
        assert process.returncode in (0, 130, -signal.SIGINT, -signal.SIGKILL), said
        assert b"failed" not in said
        assert now.items() >= before.items()
        if process.returncode == 0:
            break
        before, stops = now, stops + 1
    statuses = [run.status for run in rlcore.report(tmp_path).runs]
    assert statuses.count("finished") + statuses.count("pruned") == len(statuses) == runs
    note(f"{command}: stopped {stops} times, and every process was gone within {longest:.2f} s")

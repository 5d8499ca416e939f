import inspect
import json
import logging
import shutil
import signal
from pathlib import Path

import pytest

import rlcore
from rlcore.experiments import definition
from rlcore.training.record import RunRecord
from tests.experiments.helpers import (
    SMALL,
    SMALL_FLAGS,
    FailingAt,
    NoisyCue,
    same_weights,
    stamps,
)
from tests.processes import all_end, eventually
from tests.training.helpers import Cue, Doubled


def test_each_seed_is_the_run_alone_and_those_that_fail_are_named(tmp_path, caplog):
    failing = FailingAt(raises=4, crashes=5)
    results = rlcore.train_seeds(
        "ppo", "CartPole-v1", 5, seed=3, run_dir=tmp_path, jobs=2, callbacks=failing, **SMALL
    )
    assert [(each.seed, each.error) for each in results] == [
        (3, None),
        (4, "RuntimeError: it broke"),
        (5, "its process was killed by SIGSEGV (Segmentation fault)"),
        (6, None),
        (7, None),
    ]
    said = [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]
    assert sorted(line.partition(":")[0] for line in said) == ["seed 4 failed", "seed 5 failed"]
    assert "3 finished, 2 failed" in str(rlcore.report(tmp_path))
    for result in results[0], results[-1]:
        alone = rlcore.train("ppo", "CartPole-v1", seed=result.seed, **SMALL)
        assert (result.score, result.steps) == (alone.score, alone.steps)
        assert same_weights(result.policy, alone.policy)
        assert same_weights(rlcore.load(result.run_dir, which="last"), alone.last_policy)


@pytest.mark.parametrize("env", [Cue, NoisyCue])
def test_a_python_env_gives_what_it_does_alone_though_it_has_a_share_of_the_cores(
    env, here, monkeypatch
):
    options = SMALL | {"wrappers": [Doubled], "env_kwargs": {"length": 5}}
    alone = rlcore.train("ppo", env, seed=1, **options)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1000")
    (result,) = rlcore.train_seeds("ppo", env, 1, seed=1, **options)
    assert result.score == alone.score
    assert same_weights(result.policy, alone.policy)


def test_the_same_call_touches_no_finished_run_and_mends_a_failed_one(here, tmp_path):
    def train(seeds=2, **more):
        return rlcore.train_seeds("ppo", "CartPole-v1", seeds, run_dir=tmp_path, **SMALL | more)

    first = train(callbacks=FailingAt(raises=1))
    before, second = stamps(tmp_path / "seed-0"), train(3, steps=None)
    assert stamps(tmp_path / "seed-0") == before
    assert (second[0].score, second[0].history) == (first[0].score, first[0].history)
    assert same_weights(second[0].policy, first[0].policy)
    assert [(each.error, each.steps) for each in second] == [(None, 300)] * 3
    assert [each.steps for each in train(steps=400)] == [400, 400]

    before = stamps(tmp_path)
    with pytest.raises(ValueError, match=r"lr is 0\.1, but the experiment has none"):
        train(seed=10, lr=0.1, steps=400)
    with pytest.raises(ValueError, match="extended, but not shortened"):
        train(4, steps=300)
    with pytest.raises(rlcore.Error, match="holds several runs"):
        rlcore.train("ppo", "CartPole-v1", run_dir=tmp_path, resume=True, **SMALL)
    with pytest.raises(FileNotFoundError, match="such as seed-0"):
        rlcore.train_seeds("ppo", "CartPole-v1", 2, init=tmp_path, **SMALL)
    with pytest.raises(rlcore.Error, match="already holds a single run"):
        rlcore.train_seeds("ppo", "CartPole-v1", 1, run_dir=tmp_path / "seed-0")
    with pytest.raises(rlcore.Error, match="name one inside it, such as seed-0"):
        RunRecord.read(tmp_path)
    assert stamps(tmp_path) == before


def test_a_wrong_argument_is_raised_once_and_does_not_claim_the_folder(here, tmp_path, make):
    with pytest.raises(ValueError, match="only one agent"):
        rlcore.train_seeds("sac", "CartPole-v1", 3, run_dir=tmp_path, self_play=True)
    with pytest.raises(ValueError, match="rlcore calls it 'lr'"):
        rlcore.train_seeds("ppo", "CartPole-v1", 3, learning_rate=1)
    with pytest.raises(TypeError, match="pass an id, a class or a factory"):
        rlcore.train_seeds("ppo", make("CartPole-v1"), 3)
    with pytest.raises(ValueError, match=r"rlcore\.train_seeds"):
        rlcore.train("ppo", "CartPole-v1", seeds=3)
    assert rlcore.train_seeds("ppo", "CartPole-v1", 1, run_dir=tmp_path, **SMALL)[0].score


def test_an_experiment_knows_every_argument_of_train():
    names = inspect.signature(rlcore.train).parameters.keys()
    own = inspect.signature(rlcore.train_seeds).parameters.keys() | {"resume", "settings"}
    assert names - own == definition._OF_TRAIN


def test_a_buffer_is_trained_on_as_it_is_alone(here, make):
    envs = make("CartPole-v1", 4, seed=0)
    buffer = rlcore.ReplayBuffer(1000, envs.spec)
    rlcore.Collector(None, envs, buffer, seed=0).collect(steps=600)
    options = {"eval_env": "CartPole-v1", "steps": 1000, "hidden": (8,), "quiet": True}
    (result,) = rlcore.train_seeds("bc", buffer, 1, **options)
    assert same_weights(result.policy, rlcore.train("bc", buffer, seed=0, **options).policy)


def test_the_command_lists_the_seeds_and_fails_if_one_did(here, command):
    line = f"train ppo CartPole-v1 {SMALL_FLAGS} --seeds 2 --seed 5 --run-dir runs"
    summary = json.loads(command(f"{line} --json"))
    assert [run["seed"] for run in summary["runs"]] == [5, 6]
    assert summary["score"] == sum(run["score"] for run in summary["runs"]) / 2
    assert "the interquartile mean of 2 seeds" in command(line)
    Path("runs/seed-6/run.json").write_text("{")
    with pytest.raises(SystemExit, match="seed 6 failed"):
        command(line)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_and_the_same_call_goes_on(number, start_script, tmp_path, here):
    options = SMALL | {"steps": 1000, "run_dir": str(tmp_path / "runs")}
    process = start_script(f"""
        import time, rlcore
        from pathlib import Path
        from tests.experiments.helpers import FailingAt, note_process

        class Dawdle(FailingAt):
            def __call__(self, ctx):
                if self.seed == 1 and ctx.steps == 500:
                    Path("halfway").touch()
                    while not ctx.interrupted:
                        time.sleep(0.01)

        stages = [note_process, Dawdle(None)]
        rlcore.train_seeds("ppo", "CartPole-v1", 3, jobs=1, callbacks=stages, **{options})
    """)
    assert eventually((tmp_path / "halfway").exists)
    before = stamps(tmp_path / "runs/seed-0")
    process.send_signal(number)
    assert process.wait() == -number
    assert all_end([int(path.name[4:]) for path in tmp_path.glob("pid-*")])
    stopped = {run.folder.name: run for run in rlcore.report(tmp_path).runs}["seed-1"]
    assert stopped.status == "unfinished"
    assert number == signal.SIGKILL or stopped.steps == 500

    results = rlcore.train_seeds("ppo", "CartPole-v1", 3, **options)
    assert stamps(tmp_path / "runs/seed-0") == before
    shutil.rmtree(tmp_path / "runs")
    assert same_weights(
        results[1].policy, rlcore.train("ppo", "CartPole-v1", seed=1, **options).policy
    )

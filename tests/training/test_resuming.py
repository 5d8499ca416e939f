import multiprocessing
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch

import rlcore
from examples.actor_critic import ActorCritic
from rlcore import loop
from rlcore.checkpoints import serialization
from rlcore.checkpoints.folder import POLICY, RECORD
from tests.toys import Counter, Match
from tests.training.helpers import STORED, checkpoint_in, contents

SMALL = {
    "seed": 0,
    "quiet": True,
    "hidden": (8,),
    "num_envs": 4,
    "batch_size": 32,
    "eval_every": 700,
    "eval_episodes": 2,
}
with rlcore.make("CartPole-v1", 2, seed=0) as pool:
    RECORDED = rlcore.datasets.from_episodes(rlcore.Collector(None, pool).episodes(20), pool.spec)
CASES = {
    "ppo": ("ppo", "CartPole-v1", {"horizon": 25}),
    "continuous ppo": ("ppo", "Pendulum-v1", {"horizon": 25, "epochs": 2}),
    "dqn": (
        "dqn",
        "CartPole-v1",
        {"warm_up": 100, "capacity": 600, "hold": 3, "steps_per_update": 10, "target_period": 51},
    ),
    "sac": (
        "sac",
        "Pendulum-v1",
        {"warm_up": 100, "steps_per_update": 20, "priority_exponent": 0.5},
    ),
    "td3": ("td3", "Pendulum-v1", {"warm_up": 100, "steps_per_update": 20}),
    "td3vae": (
        "td3vae",
        "Pendulum-v1",
        {"warm_up": 100, "steps_per_update": 20, "pretrain_updates": 9},
    ),
    "c51": ("dqn", "CartPole-v1", {"warm_up": 100, "atoms": 5, "steps_per_update": 50}),
    "r2d2": ("r2d2", "CartPole-v1", {"warm_up": 100, "length": 5, "steps_per_update": 50}),
    "r2d3": ("r2d3", "CartPole-v1", {"warm_up": 100, "steps_per_update": 50, "demos": RECORDED}),
    "bc": ("bc", RECORDED, {}),
    "iql": ("iql", RECORDED, {}),
    "recurrent ppo": ("ppo", "CartPole-v1", {"horizon": 25, "epochs": 1, "memory": "lstm"}),
    "composed": (ActorCritic, "CartPole-v1", {"horizon": 25}),
    "dropout": ("ppo", "Acrobot-v1", {"horizon": 25, "net": lambda: torch.nn.Dropout(0.1)}),
}


def train(case, folder, steps, **more):
    learner, env, settings = CASES[case]
    return rlcore.train(learner, env, steps=steps, run_dir=folder, **SMALL | settings | more)


def weights(folder):
    return checkpoint_in(folder)["stages"]["Learn"]["learner"]


def assert_same_run(straight, resumed):
    """The resumed run's policy may instead be a better one, from where it had first ended."""
    torch.testing.assert_close(weights(straight), weights(resumed), rtol=0, atol=0)
    first, second = (serialization.read(f / POLICY, "policy") for f in (straight, resumed))
    ended = [serialization.read(path, "policy")["evaluation"] for path in resumed.glob("policy-*")]
    if first["evaluation"] != second["evaluation"] and second["evaluation"] in ended:
        sign = -1 if "error" in first["evaluation"]["conditions"] else 1
        assert sign * (second["evaluation"]["score"] - first["evaluation"]["score"]) > 0
    else:
        torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)


def test_a_run_stopped_and_resumed_in_a_new_process_ends_with_the_same_bits(tmp_path, run_script):
    for case in CASES:
        train(case, tmp_path / case / "straight", 2000)
        train(case, tmp_path / case / "resumed", 1000)
    run_script("""
        from tests.training.test_resuming import CASES, train
        for case in CASES:
            train(case, f"{case}/resumed", 1500, resume=True)
            train(case, f"{case}/resumed", 2000, resume=True)
    """)
    for case in CASES:
        assert_same_run(tmp_path / case / "straight", tmp_path / case / "resumed")


def test_resuming_changes_no_setting_and_a_finished_run_does_no_more(tmp_path):
    first = train("dqn", tmp_path, 1000, resume=True)
    again = rlcore.train("dqn", "CartPole-v1", run_dir=tmp_path, resume=True, quiet=True)
    assert (again.config, again.steps, again.score, again.history) == (
        first.config,
        first.steps,
        first.score,
        first.history,
    )
    assert again.config.target_period == 51
    for change, message in (
        ({"lr": 0.5}, "lr is 0.5, but the run"),
        ({"seed": 1}, "seed is 1, but"),
    ):
        with pytest.raises(ValueError, match=message):
            train("dqn", tmp_path, 2000, resume=True, **change)
    with pytest.raises(ValueError, match="the learner is 'ppo'"):
        train("ppo", tmp_path, 2000, resume=True)


def test_a_refused_resume_changes_nothing(tmp_path, make):
    train("dqn", tmp_path, 200, callbacks=[Tally()])
    before = (tmp_path / RECORD).read_bytes()
    with pytest.raises(rlcore.Error, match="state of Tally"):
        train("dqn", tmp_path, 999, resume=True)
    with pytest.raises(ValueError, match="trains on an env, not on a dataset"):
        rlcore.train(
            "dqn", rlcore.ReplayBuffer(9, make("CartPole-v1").spec), run_dir=tmp_path, resume=True
        )
    assert (tmp_path / RECORD).read_bytes() == before


def test_extending_a_finished_run_keeps_the_policy_that_it_ended_with(tmp_path):
    first = train("ppo", tmp_path, 600)
    train("ppo", tmp_path, 1500, resume=True)
    torch.testing.assert_close(
        rlcore.load(tmp_path / "policy-600.safetensors").state_dict(), first.policy.state_dict()
    )


def test_a_mix_resumes_exactly(tmp_path, make):
    def run(name, steps):
        envs = make("CartPole-v1", 2, seed=0)
        live, demos = (
            rlcore.ReplayBuffer(999, envs.spec, sampler=rlcore.Prioritized(), seed=s)
            for s in (0, 1)
        )
        rlcore.Collector(None, envs, demos).collect(steps=100)
        learner = rlcore.DQN(envs.spec, rlcore.DQN.Config(hidden=(8,)), seed=0)
        collect = loop.Collect(rlcore.Collector(learner.policy, envs, live), 10)
        learn = loop.Learn(
            learner, rlcore.Mix([live, demos], [0.5, 0.5], seed=0), steps_per_update=5
        )
        loop.run(
            [
                loop.Checkpoint(tmp_path / name, resume=True),
                collect,
                learn,
                loop.StopAtSteps(steps),
            ],
            loop.OnlineContext(),
        )
        return learner.state_dict()

    run("resumed", 100)
    torch.testing.assert_close(run("resumed", 200), run("straight", 200), rtol=0, atol=0)


class Tally:
    def __call__(self, ctx):
        pass

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


SLOW_RUN = """
    from tests.training.test_resuming import train
    def halt(ctx):
        if ctx.steps == 500:
            print("now")
            while not ctx.interrupted: pass
    train("ppo", "stopped", 2000, callbacks=[halt])
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_then_takes_its_course(number, tmp_path, start_script):
    process = start_script(SLOW_RUN)
    assert process.stdout.readline() == "now\n"
    with pytest.raises(rlcore.Error, match="in use"):
        train("ppo", tmp_path / "stopped", 2000, resume=True)
    process.send_signal(number)
    assert ("KeyboardInterrupt" in process.communicate()[1]) == (number == signal.SIGINT)
    assert process.returncode == -number
    assert checkpoint_in(tmp_path / "stopped")["context"]["env_steps"] == 500
    train("ppo", tmp_path / "stopped", 2000, resume=True)
    train("ppo", tmp_path / "straight", 2000)
    assert_same_run(tmp_path / "straight", tmp_path / "stopped")


def train_saving_constantly(folder, started):
    def save_now(ctx):
        ctx.checkpointing = True
        started.set()

    train("dqn", folder, 10**9, resume=True, callbacks=[save_now])


def test_kills_at_random_moments_lose_nothing(tmp_path):
    context, rng, during_a_save = multiprocessing.get_context("forkserver"), random.Random(0), 0
    context.set_forkserver_preload([__name__])
    for kill in range(50):
        started = context.Event()
        process = context.Process(
            target=train_saving_constantly, args=(tmp_path / "killed", started)
        )
        process.start()
        assert kill % 10 == 0 or started.wait(30)
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        process.join()
        assert process.exitcode == -9
        during_a_save += (tmp_path / "killed" / "checkpoint.partial").exists()
    steps = checkpoint_in(tmp_path / "killed")["context"]["env_steps"] + 100
    resumed = train("dqn", tmp_path / "killed", steps, resume=True)
    train("dqn", tmp_path / "straight", steps)
    assert_same_run(tmp_path / "straight", tmp_path / "killed")
    logged = [record["steps"] for record in resumed.history]
    assert logged == sorted(logged)
    assert during_a_save > 0


def test_a_full_disk_is_a_clear_error_and_the_last_checkpoint_stays(tmp_path, monkeypatch):
    train("dqn", tmp_path, 1000)
    before = weights(tmp_path)

    def no_space(descriptor):
        if Path(f"/proc/self/fd/{descriptor}").resolve().name.startswith(".0.replay"):
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", no_space)
        with pytest.raises(rlcore.Error, match=r"No space left on device; checkpoint-\d+ is whole"):
            train("dqn", tmp_path, 2000, resume=True)
    torch.testing.assert_close(weights(tmp_path), before, rtol=0, atol=0)
    assert not (tmp_path / "checkpoint.partial").exists()
    assert train("dqn", tmp_path, 2000, resume=True).steps >= 2000


@pytest.mark.parametrize("case", ["continuous ppo", "dqn"])
def test_a_nan_loss_names_its_update_and_replaces_nothing(case, tmp_path):
    class Spoiled(torch.nn.Module):
        broken = False

        def forward(self, obs):
            return obs * torch.nan if self.training and Spoiled.broken else obs

    def spoil(ctx):
        ctx.checkpointing = True
        if not Spoiled.broken and ctx.updates >= 8:
            Spoiled.broken = ctx.updates

    with pytest.raises(rlcore.Error, match="diverged") as caught:
        train(case, tmp_path, 2000, net=Spoiled, callbacks=[spoil])
    assert str(caught.value).endswith(f"nan at update {Spoiled.broken + 1}")
    assert checkpoint_in(tmp_path)["context"]["updates"] == Spoiled.broken
    assert all(p.isfinite().all() for p in rlcore.load(tmp_path, net=Spoiled).parameters())


def test_a_folder_that_holds_a_run_is_never_overwritten(tmp_path):
    train("ppo", tmp_path, 100)
    before = contents(tmp_path)
    with pytest.raises(rlcore.Error, match="already holds a run"):
        train("ppo", tmp_path, 100)
    assert before == contents(tmp_path)


def test_python_envs_resume_truncated_with_their_attributes_and_say_so(tmp_path, make, caplog):
    def resumed(envs, steps):
        rlcore.train(
            "dqn",
            envs,
            steps=steps,
            run_dir=tmp_path,
            resume=True,
            quiet=True,
            warm_up=0,
            horizon=2,
            eval_every=0,
        )

    envs = make(Counter, env_kwargs={"length": 5})
    envs.set_attr("level", 2)
    resumed(envs, 2)
    resumed(envs := make(Counter, env_kwargs={"length": 5}), 8)
    buffer = rlcore.ReplayBuffer.load(checkpoint_in(tmp_path)["stages"]["Collect"]["buffer"])
    assert [(len(e), e.truncated[-1]) for e in buffer.episodes()] == [(2, True), (5, False)]
    assert envs.get_attr("level") == [2]
    assert "open episodes were truncated" in caplog.text


def test_load_gives_the_returned_policy_in_a_new_process(tmp_path, run_script):
    run = rlcore.train(
        "ppo",
        lambda: Match(1000.0),
        steps=4000,
        num_envs=2,
        lr=3e-3,
        seed=0,
        run_dir=tmp_path / "run",
        quiet=True,
    )
    torch.testing.assert_close(
        rlcore.load(tmp_path / "run").state_dict(), run.policy.state_dict(), rtol=0, atol=0
    )
    assert (
        run_script("import rlcore; print(rlcore.load('run')([[999], [1000], [1001]]))")
        == "[-1  0  1]\n"
    )


@pytest.mark.parametrize(
    ("case", "missing"),
    [("dropout", "net="), ("composed", "class ActorCritic; pass it again as learner=")],
)
def test_load_names_the_part_that_must_be_passed_again(case, missing, tmp_path):
    run = train(case, tmp_path, 100)
    with pytest.raises(ValueError, match=missing):
        rlcore.load(tmp_path)
    policy = rlcore.load(
        tmp_path, net=CASES[case][2].get("net"), learner=ActorCritic if case == "composed" else None
    )
    torch.testing.assert_close(policy.state_dict(), run.policy.state_dict())


def test_damage_to_a_saved_policy_is_a_clear_error(tmp_path):
    whole, rng = (STORED / "version-1-run" / POLICY).read_bytes(), random.Random(0)
    for at in range(0, len(whole), 7):
        for damaged in (
            whole[:at],
            whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :],
        ):
            (tmp_path / POLICY).write_bytes(damaged)
            with pytest.raises(rlcore.Error, match=r"damaged|not a file that rlcore saved"):
                rlcore.load(tmp_path)


def test_a_run_of_format_version_1_opens_whole_and_goes_on(tmp_path):
    folder = shutil.copytree(STORED / "version-1-run", tmp_path / "run")
    assert rlcore.load(folder)([[0, 0, 0.1, 1], [0, 0, -0.1, -1]]).shape == (2,)
    saved = weights(folder)
    run = rlcore.train("dqn", "CartPole-v1", run_dir=folder, resume=True, steps=400, quiet=True)
    assert (saved["_extra_state"]["updates"], run.history[-1]["updates"], run.steps) == (
        11,
        30,
        404,
    )


def test_a_dataset_trains_offline_and_resumes_exactly(tmp_path, make):
    envs = make(Match, 4, workers=0, seed=0)
    data = rlcore.datasets.from_episodes(rlcore.Collector(None, envs).episodes(100), envs.spec)

    def offline(name, steps):
        return rlcore.train(
            "dqn",
            data,
            steps=steps,
            run_dir=tmp_path / name,
            resume=True,
            eval_env=Match(),
            lr=0.02,
            **SMALL,
        )

    assert offline("straight", 4000).score == 1
    offline("resumed", 1030)
    offline("resumed", 4000)
    assert_same_run(tmp_path / "straight", tmp_path / "resumed")

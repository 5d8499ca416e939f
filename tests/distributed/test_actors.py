import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import rlcore
from rlcore.distributed import gather, local
from rlcore.distributed.weights import SharedWeights, pack, unpack
from tests.distributed.checks import Watch, envs_with_sound_steps
from tests.learners.test_recurrent import QUICK as R2D2_QUICK
from tests.processes import held_resources
from tests.toys import Counter, Faulty, Gate, Lock, Match, Numbered, Recall

QUICK = {"actors": 2, "seed": 0, "quiet": True, "hidden": (32,), "num_envs": 4, "eval_every": 0}
SHORT = QUICK | {"warm_up": 100, "batch_size": 16}


def continuous():
    return Match(continuous=True)


BOX = {
    "steps": 3000,
    "warm_up": 400,
    "steps_per_update": 3,
    "batch_size": 64,
    "lr": 5e-3,
    "hidden": (32, 32),
}
Q = {
    "steps": 3000,
    "warm_up": 100,
    "steps_per_update": 8,
    "epsilon_steps": 1000,
    "lr": 3e-3,
    "gamma": 0.5,
}
ON_POLICY = {"steps": 6000, "horizon": 16, "epochs": 4, "batch_size": 64, "lr": 3e-3, "gamma": 0.5}
# Some seeds take over 6,000 steps to find the cue, and with actors no two runs are alike.
REMEMBERING = {"memory": "gru", "memory_size": 16, "steps": 16_000, "eval_every": 2000}


@pytest.mark.parametrize(
    ("name", "env", "settings", "score"),
    [
        ("dqn", Gate, Q, 11),
        ("r2d2", Recall, R2D2_QUICK | {"gamma": 0.5}, 1),
        ("sac", continuous, BOX, 0.85),
        ("td3", continuous, BOX, 0.85),
        ("td3vae", continuous, BOX | {"pretrain_updates": 300}, 0.85),
        ("ppo", Gate, ON_POLICY, 11),
        ("ppo", Recall, ON_POLICY | REMEMBERING, 1),
    ],
)
def test_each_learner_learns_from_actors(name, env, settings, score):
    def fall_behind(ctx):
        """Or a quick learner's actors might always have its newest weights."""
        time.sleep(0.1 * (0 < ctx.updates < 4))

    run = rlcore.train(name, env, callbacks=fall_behind, **QUICK | settings)
    assert run.score >= score
    assert 0 < max(record["lag"] for record in run.history) <= run.history[-1]["updates"]
    assert getattr(run.config, "vtrace", True)


def test_r2d3_mixes_demonstrations_with_its_actors_steps(make):
    envs = make(Lock, workers=0)
    episodes = rlcore.Collector(lambda obs: np.take(Lock.CODE, obs), envs).episodes(2)
    demos = rlcore.datasets.from_episodes(episodes, envs.spec)
    run = rlcore.train("r2d3", Lock, demos=demos, **QUICK | R2D2_QUICK)
    assert run.score == 1
    assert run.history[-1]["updates"] == pytest.approx((run.steps - 100) / 8, rel=0.05)


def test_the_ratio_is_held_and_each_step_has_the_version_that_acted():
    def slow_learner(ctx, watch):
        time.sleep(0.002)
        counts = watch.buffer.counts()
        assert counts.added - 100 - 16 * ctx.updates <= 3 * 2 * 16

    watch = Watch(slow_learner)
    run = rlcore.train("dqn", Numbered, steps=3000, callbacks=[watch], **SHORT)
    assert watch.ctx.updates == pytest.approx((run.steps - 100) / 16, abs=6)
    assert envs_with_sound_steps(watch.buffer) in (4, 8)
    versions = np.concatenate([episode.policy_version for episode in watch.buffer.episodes()])
    assert versions.min() == -1
    assert watch.ctx.updates - 20 < versions.max() <= watch.ctx.updates


def test_without_the_limiter_actors_go_on_while_the_learner_does_something_else():
    def away(ctx, watch):
        # Far more episodes than their reports would fit in a socket.
        while watch.buffer.counts().added < 500_000:
            time.sleep(0.01)

    watch = Watch(away)
    run = rlcore.train(
        "dqn", "CartPole-v1", steps=500_000, hold_ratio=False, callbacks=[watch], **SHORT
    )
    assert (watch.ctx.updates, run.steps >= 500_000) == (1, True)


def test_each_actor_has_its_own_epsilon():
    class Named(Match):
        def __init__(self):
            super().__init__(offset=1000.0 * os.getpid())

    def until_both_have_acted(ctx, watch):
        batch = next(watch.buffer.epoch(10**6))
        _, counts = np.unique(
            (batch.obs[batch.policy_version > 0, 0] / 1000).round(), return_counts=True
        )
        if len(counts) == 2 and counts.min() > 2000:
            ctx.finish()
        watch.learner.policy.network.head.layers[-1].bias.data[0] = 1e9

    still = {
        "epsilon_start": 0.6,
        "epsilon_end": 0.6,
        "noise_hold": 1,
        "hold_ratio": False,
        "capacity": 40_000,
        "lr": 1e-30,
    }
    watch = Watch(until_both_have_acted)
    rlcore.train("dqn", Named, steps=10**9, callbacks=[watch], **SHORT | still)
    batch = next(watch.buffer.epoch(10**6))
    batch = batch[batch.policy_version > 0]
    pids = (batch.obs[:, 0] / 1000).round()
    shares = [1.5 * (batch.action[pids == pid] != -1).mean() for pid in np.unique(pids)]
    np.testing.assert_allclose(sorted(shares), [0.36, 0.6], atol=0.06)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_killed_actor_is_replaced_and_costs_only_its_unfinished_chunk(name, caplog):
    before, killed_at = held_resources(), []

    def kill_and_await_the_replacement(ctx, watch):
        if not killed_at and ctx.steps > 500:
            os.kill(watch.gather._actors._members[0].process.pid, signal.SIGKILL)
            killed_at.append(ctx.steps)
        elif caplog.records and len(killed_at) == 1:
            os.kill(watch.gather._actors._members[1].process.pid, signal.SIGKILL)
            killed_at.append(ctx.steps)
        elif len(killed_at) == 2 and ctx.steps > killed_at[1] + 2000:
            ctx.finish()

    watch, own = (
        Watch(kill_and_await_the_replacement),
        SHORT if name == "dqn" else QUICK | {"horizon": 8, "epochs": 1},
    )
    rlcore.train(name, Numbered, callbacks=[watch], **own)
    assert [record.getMessage()[:29] for record in caplog.records] == [
        f"actor {i} was killed by SIGKILL" for i in (0, 1)
    ]
    if name == "dqn":
        assert envs_with_sound_steps(watch.buffer) >= 8
    del watch
    assert held_resources() == before


def test_an_actor_that_stays_stopped_is_replaced_even_with_half_a_rollout_sent(caplog, monkeypatch):
    monkeypatch.setattr(local, "_WATCH_SECONDS", 0.05)

    def stop_it(ctx, watch):
        (member,) = watch.gather._actors._members
        if member.life:
            ctx.finish()
        else:
            # The rollout is far larger than a socket holds, so by now it is in mid-send.
            member.connection.poll(60)
            os.kill(member.process.pid, signal.SIGSTOP)

    rlcore.train("ppo", Numbered, callbacks=[Watch(stop_it)], **QUICK | {"actors": 1, "epochs": 1})
    assert "actor 0 was stopped and not continued" in caplog.text


def test_a_silent_actor_is_named_and_the_others_carry_on(caplog, monkeypatch, tmp_path):
    monkeypatch.setattr(gather, "_LONG_WAIT_SECONDS", 0.5)

    def until_named_once_under_way(ctx, watch):
        if not (tmp_path / "hung").exists():
            caplog.clear()
        elif "has sent nothing for" in caplog.text and ctx.updates:
            ctx.finish()

    rlcore.train(
        "dqn",
        lambda: Faulty("hang", once=tmp_path / "hung", length=9),
        steps=10**9,
        eval_env=Counter(),
        callbacks=[Watch(until_named_once_under_way)],
        **SHORT,
    )


def test_an_envs_error_in_an_actor_ends_the_run_with_its_traceback():
    with pytest.raises(
        rlcore.EnvError, match=r"(?s)actor \d: env 0: .*the simulator broke.*_maybe_fail"
    ):
        rlcore.train("dqn", lambda: Faulty("raise"), **SHORT)


def test_an_actor_that_keeps_crashing_ends_the_run():
    with pytest.raises(
        rlcore.Error, match="actor 0 exited with status 3, and has now been lost 5 times"
    ):
        rlcore.train("dqn", lambda: Faulty("exit"), **SHORT | {"actors": 1})


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_run_with_actors_resumes(name, tmp_path):
    own = SHORT if name == "dqn" else QUICK | {"horizon": 16, "epochs": 1}
    first = rlcore.train(name, Numbered, steps=1000, run_dir=tmp_path, **own)
    watch = Watch()
    second = rlcore.train(
        name, Numbered, steps=2000, run_dir=tmp_path, resume=True, quiet=True, callbacks=[watch]
    )
    assert second.history[: len(first.history)] == first.history
    assert 2000 <= second.steps < 2300
    if name == "dqn":
        assert envs_with_sound_steps(watch.buffer) >= 8
        assert len(watch.buffer) >= second.steps
    with pytest.raises(ValueError, match="actors is 3, but the run being resumed has 2"):
        rlcore.train(name, Numbered, run_dir=tmp_path, resume=True, actors=3)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_actors_end_with_their_learner(number, start_script, tmp_path):
    process = start_script(
        """
        import rlcore
        from tests.distributed.checks import Watch

        def report(ctx, watch):
            if ctx.updates and not hasattr(watch, "said"):
                watch.said = print(*(m.process.pid for m in watch.gather._actors._members))

        options = {"steps": 10**9, "run_dir": "run", "callbacks": [Watch(report)]}
        rlcore.train("dqn", "CartPole-v1", actors=2, **options)
        """
    )
    pids = process.stdout.readline().split()
    os.killpg(process.pid, number)
    # The pipes close once every actor has gone.
    _, err = process.communicate(timeout=60)
    assert len(pids) == 2
    assert err.count("Traceback") == (number == signal.SIGINT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": Match(), "actors": 1}, "must be an id or a factory"),
        ({"env": Match, "ray": "auto"}, "how many actors"),
        ({"env": Match, "ray": "local", "actors": 1}, "would start a cluster"),
    ],
)
def test_what_actors_cannot_do_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        rlcore.train("dqn", **options, quiet=True)


def test_a_reader_never_sees_half_of_two_versions(make):
    policy = rlcore.DQN(make("CartPole-v1").spec).policy.requires_grad_(False)
    shared = SharedWeights.for_policy(policy)
    weights = pack(policy, 0)
    if not (writer := os.fork()):
        while True:
            weights = weights._replace(version=weights.version + 1)
            weights.data[:] = weights.version % 256
            shared.post(weights)
            time.sleep(0)
    try:
        for _ in range(500):
            while (news := shared.news()) is None:
                pass
            assert (news.data == news.version % 256).all()
    finally:
        os.kill(writer, signal.SIGKILL)
        os.waitpid(writer, 0)

    other = rlcore.DQN(policy.spec).policy
    assert shared.post(pack(policy, 7)), "a killed process still holds the lock"
    unpack(SharedWeights(os.dup(shared.descriptor)).news(), other)
    torch.testing.assert_close(list(other.parameters()), list(policy.parameters()), rtol=0, atol=0)


class SlowToClose(Counter):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.stepped = folder, False

    def step(self, action):
        self.stepped = True
        return super().step(action)

    def close(self):
        if self.stepped:
            time.sleep(1.5)
            Path(self.folder, str(os.getpid())).touch()


def test_an_actors_envs_get_the_time_that_they_need_to_close(tmp_path, monkeypatch):
    monkeypatch.setattr("rlcore.distributed.local._REACTION_SECONDS", 1)
    options = {"num_envs": 1, "steps": 200, "eval_env": Counter(), "quiet": True, "workers": 0}
    rlcore.train("ppo", SlowToClose, env_kwargs={"folder": str(tmp_path)}, actors=1, **options)
    assert len({path.name for path in tmp_path.iterdir()} - {str(os.getpid())}) == 1

import json
import types

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlcore
from rlcore import loop
from tests.collect.test_collector import StepCounter
from tests.toys import Counter


def once(stages, ctx=None):
    return loop.run([*stages, lambda ctx: ctx.finish()], ctx or loop.OnlineContext())


def warming(make, **options):
    envs = make(Counter, 2, workers=0)
    buffer = rlcore.ReplayBuffer(
        99,
        envs.spec,
        fields={"warm_up": rlcore.Field(dtype=bool), "seen": rlcore.Field(default=-1)},
    )
    return buffer, loop.WarmUp(
        rlcore.Collector(StepCounter(), envs, buffer), tags={"warm_up": True}, **options
    )


@pytest.mark.parametrize(
    ("options", "steps", "seen"),
    [
        ({"steps": 4}, 4, {-1}),
        ({"episodes": 3}, 9, {-1}),
        ({"steps": 6, "random": False}, 6, {0, 1, 2}),
    ],
)
def test_a_warm_up_runs_once_with_its_tags_and_stays_out_of_the_curve(options, steps, seen, make):
    buffer, stage = warming(make, **options)
    log = loop.Log(quiet=True)
    ctx = once([log, stage, stage])
    batch = buffer.sample(200)
    assert (ctx.env_steps, len(buffer), set(batch.seen), set(batch.warm_up)) == (
        steps,
        steps,
        seen,
        {True},
    )
    assert (ctx.episodes, "return" in log.history[0]) == (0, False)


def test_a_warm_up_stores_only_what_its_function_returns(make):
    def doubled(episode):
        episode.reward = 2 * episode.reward
        return episode

    buffer, stage = warming(make, steps=7, process=doubled)
    assert (once([stage]).env_steps, len(buffer), set(buffer.sample(99).reward)) == (12, 12, {2})


@pytest.mark.parametrize(("shape", "halfway"), [("linear", 0.505), ("exponential", 0.1)])
def test_exploration_schedules(shape, halfway):
    policy = types.SimpleNamespace()
    stage = loop.Explore(policy, 1.0, 0.01, 100, shape)
    for steps, epsilon in ((0, 1), (50, halfway), (100, 0.01), (500, 0.01)):
        ctx = once([stage], loop.OnlineContext(env_steps=steps))
        assert policy.epsilon == ctx.exploration["epsilon"] == pytest.approx(epsilon)


def test_fetch_covers_each_epoch_and_resumes_within_one(tmp_path):
    def fetched(folder, stops):
        rows = []
        for stop in stops:
            stages = [
                loop.Checkpoint(folder, resume=True),
                loop.Fetch(rlcore.Batch(x=range(10)), 4, seed=0),
                lambda ctx: rows.extend(ctx.batch.x),
                stop,
            ]
            ctx = loop.run(stages, loop.OfflineContext())
        assert (ctx.epoch, ctx.rows) == (2, 20)
        return rows

    straight = fetched(tmp_path / "a", [loop.StopAtEpochs(2)])
    assert sorted(straight[:10]) == sorted(straight[10:]) == list(range(10))
    assert straight[:10] != straight[10:]
    assert (
        fetched(tmp_path / "b", [loop.StopAtSteps(4), loop.StopAtSteps(10), loop.StopAtEpochs(2)])
        == straight
    )


def test_accuracy_is_weighted_by_count():
    right = [(torch.eye(2)[[0] * 64], np.zeros(64, int))] * 2
    stage = loop.Validate(
        torch.nn.Identity(), [*right, (torch.eye(2)[[0] * 3], np.ones(3, int))], loop.Accuracy()
    )
    once([stage], loop.OfflineContext())
    assert stage.best == pytest.approx(128 / 131)


def test_metrics_compare_results_and_refuse_to_broadcast():
    error, accuracy = loop.MeanSquaredError(), loop.Accuracy()
    assert error.score(torch.tensor([1.0, 3.0]), torch.tensor([0.0, 0.0])) == 5
    assert [
        error.better(1, 2),
        accuracy.better(1, 2),
        error.better(9, None),
        error.better(np.nan, None),
    ] == [True, False, True, False]
    with pytest.raises(ValueError, match=r"shape \(2,\), but the outputs \(2, 1\)"):
        error.score(torch.zeros(2, 1), torch.zeros(2))


@pytest.mark.parametrize(
    ("options", "epochs", "kept"), [({"patience": 2}, 5, 1), ({"stop_at": 4}, 2, 2), ({}, 6, 0.5)]
)
def test_validation_keeps_the_best_weights_and_can_stop_the_run(options, epochs, kept):
    model = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)

    def epoch(ctx):
        model.weight.fill_([3, 2, 1, 5, 4, 0.5][ctx.epoch])
        ctx.epoch = ctx.rows = ctx.epoch + 1

    stage = loop.Validate(
        model, [(torch.ones(1, 1), torch.zeros(1, 1))], loop.MeanSquaredError(), **options
    )
    ctx = loop.run([epoch, stage, loop.StopAtEpochs(6)], loop.OfflineContext())
    assert (ctx.epoch, model.weight.item(), stage.best) == (epochs, kept, kept**2)


def test_the_history_the_file_and_tensorboard_agree(tmp_path):
    run = rlcore.train(
        "ppo", "CartPole-v1", steps=6000, run_dir=tmp_path, tensorboard=True, quiet=True
    )
    assert [
        json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()
    ] == run.history
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("evaluation")
    assert [(e.step, e.value) for e in events] == [
        (h["steps"], pytest.approx(h["evaluation"])) for h in run.history if "evaluation" in h
    ]
    last = run.history[-1]
    assert (
        last["seconds"]
        == run.seconds
        == pytest.approx(sum(last[f"{part}_seconds"] for part in ("envs", "policy", "learner")))
    )


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_the_display_shows_a_title_as_text_with_the_speed_and_the_shares(
    terminal, monkeypatch, capsys
):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    ctx = loop.OnlineContext(env_steps=5000, seconds_in={"envs": 1, "policy": 1, "learner": 2})
    once([loop.Log(steps=10_000, title="[red]env[/] :smile:")], ctx)
    err = capsys.readouterr().err
    assert "[red]env[/] :smile:" in err
    assert "1,250 steps/s  envs 25%  policy 25%  learner 50%" in err
    assert ("\x1b[" in err) == (terminal == "1")

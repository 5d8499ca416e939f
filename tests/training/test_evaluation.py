"""Evaluation is bounded, visible and true."""

import functools
import json

import gymnasium
import numpy as np
import pytest

import rlcore
from rlcore import loop
from rlcore.collect.evaluation import evaluate_within
from tests.toys import Counter, Lives, zeros
from tests.training.helpers import Cue, Doubled, score, train


def evaluations(run):
    return [each["evaluation"] for each in run.history if "evaluation" in each]


@pytest.mark.parametrize("every", [None, 0])
def test_an_episode_that_never_ends_is_cut_and_named(every, caplog):
    run = train(env_kwargs={"length": -1}, steps=1500, eval_every=every, gamma=0.5)
    assert (run.score, run.evaluation.cut, run.evaluation.steps) == (5000, 4, 20_000)
    assert run.history[-1].get("evaluation_steps", 0) == (10_000 if every is None else 0)
    assert "4 of 4 episodes of evaluation had not ended after 5,000 steps" in caplog.text


def test_cliff_walking_is_scored():
    run = train("CliffWalking-v1", steps=200)
    assert run.evaluation.cut == len(run.evaluation.returns) > 0


def test_long_episodes_are_not_cut_once_they_are_known_to_end():
    options = {"num_envs": 1, "horizon": 1000, "epochs": 1, "eval_every": 0}
    seen = train(env_kwargs={"length": 6000}, steps=6000, **options)
    limit = [lambda env: gymnasium.wrappers.TimeLimit(env, 7000)]
    declared = train(env_kwargs={"length": -1}, wrappers=limit, steps=1, **options)
    chosen = train(env_kwargs={"length": -1}, eval_max_length=30, steps=1, **options)
    assert [set(run.evaluation.lengths) for run in (seen, declared, chosen)] == [
        {6000},
        {7000},
        {30},
    ]
    assert (seen.evaluation.cut, declared.evaluation.cut, chosen.evaluation.cut) == (0, 0, 100)


def test_evaluation_keeps_to_its_budget_and_is_shown(capsys):
    options = {"horizon": 2500, "epochs": 1, "batch_size": 10_000, "quiet": False}
    run = train(env_kwargs={"length": 1000}, steps=400_000, **options)
    spent = run.history[-1]["evaluation_steps"]
    assert (spent, len(evaluations(run)), len(run.evaluation.returns)) == (30_000, 6, 20)
    assert "and 30,000 steps of evaluation" in capsys.readouterr().err


def test_a_long_evaluation_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr("rlcore.loop.display._PLAIN_LINE_SECONDS", 0)
    train(env_kwargs={"length": 1000}, steps=1, quiet=False)
    assert "evaluating: 1,000 steps" in capsys.readouterr().err


def test_rounds_give_short_episodes_no_more_weight_than_long_ones(make):
    envs = make(Counter, workers=0, env_kwargs=[{"length": 1}, {"length": 100}])
    result = evaluate_within(zeros, envs, 100, max_length=200, budget=1000, unit=2)
    assert result.mean == 50.5
    assert 800 < result.steps <= 1000


def test_lives_are_not_taken_for_episodes(make):
    envs = make(Lives, 2, workers=0)
    assert set(evaluate_within(zeros, envs, 20, max_length=99, budget=999).returns) == {60}


@pytest.mark.parametrize("bonuses", [[0] * 20 + [1] * 20, [0, 1] * 128, [0, 0, 0, 2]])
@pytest.mark.parametrize("given", ["keywords", "attributes", "eval_env"])
def test_every_env_counts_alike(given, bonuses, make):
    kwargs = [{"pay": 0, "bonus": bonus * (given != "attributes")} for bonus in bonuses]
    envs, judge = (make(Cue, workers=0, env_kwargs=kwargs) for _ in range(2))
    if given == "attributes":
        envs.set_attr("bonus", max(bonuses), np.flatnonzero(bonuses))
    run = train(envs, steps=1, horizon=10, eval_env=judge if given == "eval_env" else None)
    assert (evaluations(run), run.score, run.history[-1]["return"]) == ([5], 5, 5)


def test_evaluate_spreads_few_episodes_over_the_whole_pool(make):
    envs = make(Cue, workers=0, env_kwargs=[{"pay": 0, "bonus": i >= 20} for i in range(40)])
    assert rlcore.evaluate(None, envs, 20).mean == 5


@pytest.mark.parametrize("how", ["set_attr", "set_flip", "set_wrapper_attr"])
def test_evaluation_follows_a_curriculum(how, make_python, tmp_path, command):
    envs = make_python(Cue, 4)

    def curriculum(ctx):
        if ctx.steps == 800:
            envs.set_attr("pay", 0.5)
            setter = envs.set_attr if how == "set_attr" else functools.partial(envs.call, how)
            setter(True) if how == "set_flip" else setter("flip", True)

    run = train(envs, tmp_path, 2500, eval_every=400, entropy_weight=0.2, callbacks=curriculum)
    assert (max(evaluations(run)), run.score) == (10, 5)
    assert score(run.policy, flip=True) == score(rlcore.load(tmp_path), flip=True) == 10
    line = f"eval {tmp_path} --env tests.training.helpers:Cue --workers 0 --json"
    assert json.loads(command(line))["score"] == 5


def test_a_change_after_the_last_evaluation_counts(make):
    envs = make("Pendulum-v1", 4)
    envs.set_attr("g", 1.0)
    run = train(envs, eval_every=100, callbacks=lambda c: c.steps == 800 and envs.set_attr("g", 10))
    on_earth = rlcore.evaluate(run.policy, make("Pendulum-v1", 100), seed=0)
    assert run.score == pytest.approx(on_earth.mean, abs=5 * on_earth.standard_error)


def test_envs_that_come_to_differ_are_all_evaluated(make):
    envs = make(Cue, 4, workers=0, env_kwargs={"pay": 0})
    raise_one = lambda ctx: ctx.steps == 200 and envs.set_attr("bonus", 2, [3])  # noqa: E731
    assert evaluations(train(envs, steps=400, eval_every=200, callbacks=raise_one)) == [0, 5]


def test_a_hand_written_loop_follows_its_evaluation_pool(make):
    judge, results = make(Cue, 2, workers=0, env_kwargs={"pay": 0, "bonus": 1}), []
    policy = rlcore.PPO(judge.spec).policy

    def step(ctx):
        ctx.env_steps += 1
        judge.set_attr("bonus", 1 / ctx.env_steps)
        yield
        results.append(ctx.best_evaluation.mean)

    loop.run(
        [step, loop.Evaluate(policy, judge, every=1), loop.StopAtSteps(2)], loop.OnlineContext()
    )
    assert results == [10, 5]


def test_an_env_that_collects_is_refused_for_evaluation(make):
    env, vector = Cue(), gymnasium.vector.SyncVectorEnv([Cue], autoreset_mode="SameStep")
    pool = make(env)
    pairs = [(env, env), (env, Doubled(env)), (pool, pool), (pool, env), (pool, [Cue(), env])]
    for collects, evaluates in [*pairs, (vector, vector), (vector, vector.envs[0])]:
        with pytest.raises(ValueError, match="eval_env is an env that also collects"):
            rlcore.train("ppo", collects, eval_env=evaluates)


class Coin(Cue):
    def step(self, action):
        obs, _, ended, cut, info = super().step(action)
        return obs, float(ended and self.bit), ended, cut, info


def test_two_lucky_episodes_do_not_stop_a_run():
    options = {"env_kwargs": {"length": 2000}, "horizon": 500, "epochs": 1, "eval_every": 2000}
    run = train(Coin, steps=16_000, stop_at=0.9, **options)
    assert run.steps == 16_000
    assert run.history[-1]["evaluation_steps"] > 8 * 4000


def test_a_change_that_actors_would_miss_is_refused(make):
    envs = make(Cue, 4, workers=0)
    with pytest.raises(rlcore.Error, match="the actors have envs of their own"):
        train(envs, actors=1, callbacks=lambda ctx: envs.set_attr("pay", 2))

import json
import shutil
import tomllib
from pathlib import Path

import pytest
from optuna.trial import TrialState

import rlcore
from rlcore.configs import CONFIGS
from rlcore.experiments import RunResult, Score, tuning
from rlcore.experiments.definition import Definition
from rlcore.experiments.search_space import search_space
from rlcore.experiments.study import Study
from rlcore.training.record import RunRecord
from tests.experiments.helpers import SMALL, SMALL_FLAGS, stamps
from tests.toys import Faulty
from tests.training.helpers import Cue

pytestmark = pytest.mark.usefixtures("here")

# In so few steps, only the larger rate learns.
RATES = {"lr": [1e-6, 0.05]}
QUICK = SMALL | {"workers": 0, "jobs": 1, "eval_episodes": 10, "env_kwargs": {"length": 4}}


def test_the_winner_is_scored_on_fresh_seeds_and_laggards_are_pruned(tmp_path):
    options = QUICK | {"steps": 600, "eval_every": 100, "horizon": 5, "epochs": 1}
    space = {"lr": [1e-6, 0.03], "max_grad_norm": [1e-12, 0.5]}
    tuned = rlcore.tune(
        "ppo", Cue, space=space, trials=10, finalists=4, seeds=3, run_dir=tmp_path, **options
    )
    assert tuned.score.iqm == 4
    assert tuned.settings.items() >= {"steps": 600, "hidden": (8,)}.items()
    searched, fresh = (
        {RunRecord.read(each).seed for each in tmp_path.glob(pattern)}
        for pattern in ("trial-*", "final/*/seed-*")
    )
    assert (len(searched), len(fresh), searched & fresh) == (10, 3, set())
    pruned = tuned.study.get_trials(states=[TrialState.PRUNED])
    runs = {run.folder.name: run for run in rlcore.report(tmp_path).runs}
    assert pruned
    assert {len(group.runs) for group in rlcore.report(tmp_path).groups} == {1, 3}
    assert all(runs[f"trial-{each.number}"].status == "pruned" for each in pruned)
    assert all(runs[f"trial-{each.number}"].steps < 600 for each in pruned)


def test_a_lucky_trial_does_not_win(monkeypatch):
    def tell(self, job, result, real=Study.tell):
        object.__setattr__(result, "score", 100.0 if job.settings["lr"] < 1e-3 else result.score)
        real(self, job, result)

    monkeypatch.setattr(Study, "tell", tell)
    tuned = rlcore.tune("ppo", Cue, space=RATES, trials=4, seeds=3, **QUICK)
    assert tuned.study.best_params == {"lr": 1e-6}
    assert (tuned.settings["lr"], tuned.score.iqm) == (0.05, 4)


@pytest.mark.parametrize(
    ("defaults", "trial", "winner"),
    [
        ([-136, -145, -117, -110, -116], [-130, -111, -122, -107, -137], "defaults"),
        ([0, 0, 100, 100, 100], [99, 98, 99, 97, 99], "trial 0"),
        ([10, 11, 12, 13, 14], [5, 20, 30, 40, 50], "trial 0"),
        ([5, 5], [5, 5], "defaults"),
    ],
)
def test_the_defaults_give_way_only_to_a_trial_that_is_clearly_ahead(defaults, trial, winner):
    given = {"defaults": defaults, "trial 0": trial}
    results = {name: [RunResult(0, None, "finished", s) for s in given[name]] for name in given}
    scores = {name: Score.of(each) for name, each in given.items()}
    assert tuning._winner(results, scores, may_keep_defaults=True) == winner


def test_the_winner_is_from_a_space_that_was_given_even_if_the_defaults_do_better():
    options = QUICK | {"lr": 0.05, "trials": 1, "seeds": 3}
    tuned = rlcore.tune("ppo", Cue, space={"max_grad_norm": [1e-12]}, **options)
    assert tuned.settings["max_grad_norm"] == 1e-12
    assert tuned.score.iqm < tuned.default_score.iqm


def test_a_study_that_was_cut_short_repeats_no_finished_run(tmp_path, monkeypatch):
    def tune(**more):
        options = QUICK | {"trials": 3, "seeds": 1, "finalists": 1, "run_dir": tmp_path}
        return rlcore.tune("ppo", Cue, **{"space": RATES} | options | more)

    def tell(self, job, result, real=Study.tell):
        if job.name == "trial 1":
            raise KeyboardInterrupt
        real(self, job, result)

    with monkeypatch.context() as patch:
        patch.setattr(Study, "tell", tell)
        with pytest.raises(KeyboardInterrupt):
            tune()
    with open(tmp_path / "study.log", "ab") as file:
        file.write(b'{"op_code": 5, "wor')
    before = stamps(tmp_path / "trial-0") | stamps(tmp_path / "trial-1")
    tuned = tune()
    assert [trial.state for trial in tuned.study.trials] == [TrialState.COMPLETE] * 3
    assert stamps(tmp_path).items() >= before.items()

    for folder in tmp_path.glob("trial-*"):
        shutil.rmtree(folder)
    before = stamps(tmp_path / "final")
    assert tune().settings == tuned.settings
    assert (stamps(tmp_path / "final"), list(tmp_path.glob("trial-*"))) == (before, [])
    with pytest.raises(ValueError, match="the space of lr is"):
        tune(space={"lr": [0.1]})


def test_an_env_that_always_fails_ends_the_search():
    options = SMALL | {"workers": 0, "env_kwargs": {"fault": "raise"}}
    with pytest.raises(rlcore.Error, match=r"no trial finished.*the simulator broke"):
        rlcore.tune("ppo", Faulty, space=RATES, **options)


def test_the_command_writes_a_config_that_train_takes(command):
    Path("space.toml").write_text("\ufefflr = {low = 0.01, high = 0.1, log = true}\r\n")
    task = """Pendulum-v1 --env-kwargs {"g":2} --target-kl None"""
    line = f"tune ppo {task} {SMALL_FLAGS} --space space.toml --trials 2 --seeds 1 --finalists 1"
    Path("best.toml").write_text("mine")
    with pytest.raises(SystemExit, match="was not written by rlcore tune"):
        command(line)
    summary = json.loads(command(f"{line} --out found.toml --json"))
    written = tomllib.loads(Path("found.toml").read_text())
    assert (written["learner"], written["env"], written["steps"]) == ("ppo", "Pendulum-v1", 300)
    command("train --config found.toml --run-dir run")
    record = RunRecord.read("run")
    assert (
        record.config.items()
        >= {k: v for k, v in summary["settings"].items() if k != "steps"}.items()
    )
    assert (record.steps, record.settings["env_kwargs['g']"]) == (300, "2")


@pytest.mark.parametrize("learner", CONFIGS)
def test_each_learner_has_a_space_without_what_was_given(learner):
    space = search_space(None, Definition(learner, "CartPole-v1", {"batch_size": 32}))
    assert "lr" in space
    assert "batch_size" not in space


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({}, "is empty"),
        ({"learning_rate": [0.1]}, "rlcore calls it 'lr'"),
        ({"lr": 0.1}, "expected a list of values"),
        ({"lr": {"low": 0.1, "high": 0.01}}, "the high end of lr"),
        ({"lr": {"low": 0.1, "high": 1, "logs": True}}, "did you mean 'log'"),
        ({"lam": {"low": 0, "high": 1, "log": True}}, "on a log scale"),
        ({"gamma": [0.9, 2]}, "gamma is 2"),
        ({"epochs": [1, 2]}, "epochs is given, but is also in the search space"),
    ],
)
def test_a_wrong_space_is_refused_before_any_run(space, message):
    with pytest.raises(ValueError, match=message):
        rlcore.tune("ppo", "CartPole-v1", space=space, epochs=2)


def test_a_range_is_whole_only_for_a_setting_that_is():
    ranges = {"lam": {"low": 0, "high": 1}, "epochs": {"low": 1, "high": 9}}
    space = search_space(ranges, Definition("ppo", "CartPole-v1", {}))
    settings = next(Study(space, 0, None).jobs(1)).settings
    assert (type(settings["lam"]), type(settings["epochs"])) == (float, int)

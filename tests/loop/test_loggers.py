import threading

import pytest

from tests.training.helpers import train


class Keeper:
    def __init__(self):
        self.runs, self.records, self.endings = [], [], []

    def start(self, run):
        self.runs.append(run)

    def log(self, metrics, step):
        self.records.append(metrics | {"steps": step})

    def finish(self, status):
        self.endings.append(status)


def test_a_logger_gets_every_record_and_the_score_and_knows_a_resumed_run(tmp_path):
    run = train(folder=tmp_path, steps=200, loggers=[keeper := Keeper()])
    assert keeper.records == [*run.history, {"score": run.score, "steps": 200}]
    assert keeper.runs[0].config.items() >= {"learner": "ppo", "lr": 0.02, "seed": 0}.items()
    with pytest.raises(ZeroDivisionError):
        train(folder=tmp_path, steps=400, loggers=keeper, callbacks=lambda ctx: 1 / 0)
    train(steps=100, loggers=[keeper])
    assert keeper.endings == ["finished", "failed", "finished"]
    assert keeper.runs[0].id == keeper.runs[1].id != keeper.runs[2].id


def test_loggers_that_fail_or_hang_cost_the_run_and_the_others_nothing(caplog):
    class Failing:
        def log(self, metrics, step):
            metrics.clear()
            raise ConnectionError("no route")

    class Hanging:
        patience = 0.05

        def log(self, metrics, step):
            release.wait()

    release, keeper = threading.Event(), Keeper()
    try:
        run = train(steps=300, loggers=[Hanging(), Failing(), keeper])
    finally:
        release.set()
    assert run.score == train(steps=300).score
    assert keeper.records[:-1] == run.history
    assert caplog.text.count("the logger Failing failed") == 1
    assert "the logger Hanging is too slow" in caplog.text


def test_a_wrong_logger_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ValueError, match="did you mean 'wandb'"):
        train(folder=tmp_path, loggers=["wanb"])
    with pytest.raises(TypeError, match=r"log\(metrics, step\)"):
        train(folder=tmp_path, loggers=[print])
    assert not list(tmp_path.iterdir())


def test_the_real_clients_keep_one_run_across_a_resume(run_privately):
    result = run_privately("""
        import json, os, pathlib
        os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
        os.environ |= {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db", "DO_NOT_TRACK": "true"}
        import mlflow
        from tests.training.helpers import Doubled, train

        both = ["wandb", "mlflow"]
        for steps in (200, 400):
            run = train(folder="run", steps=steps, loggers=both, wrappers=[Doubled])
        client = mlflow.MlflowClient()
        (kept,) = client.search_runs([client.get_experiment_by_name("rlcore").experiment_id])
        assert (kept.info.status, kept.data.params["lr"]) == ("FINISHED", "0.02")
        scores = client.get_metric_history(kept.info.run_id, "score")
        assert [each.step for each in scores] == [200, 400] and scores[-1].value == run.score

        files = sorted(pathlib.Path("run/wandb").glob("offline-run-*/*.wandb"))
        assert len({file.name for file in files}) == 1
        assert all(word in files[-1].read_bytes() for word in (b"policy_loss", b"score", b"gamma"))
    """)
    assert "the logger" not in result.stderr

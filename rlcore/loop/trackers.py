"""The loggers for Weights & Biases and MLflow. Each client's environment variables set it up."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator
from typing import Any

from rlcore.errors import require_extra

_PROJECT = "rlcore"
# Seconds for one call. These clients start a service or create a database in their first.
_PATIENCE = 20.0


class WandbLogger:
    patience = _PATIENCE

    def __init__(self) -> None:
        self._wandb = require_extra("wandb", "wandb")

    def start(self, run: Any) -> None:
        self._run = self._wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            id=run.id,
            name=os.environ.get("WANDB_NAME", run.name),
            config=run.config,
            dir=os.environ.get("WANDB_DIR", run.folder),
            resume="allow",
            allow_val_change=True,
            reinit="create_new",
            # Otherwise it takes over standard error, where the progress is drawn.
            settings=self._wandb.Settings(console="off", quiet=True),
        )
        # Its own step may never go back, as a run's does when it resumes after a kill.
        self._run.define_metric("*", step_metric="steps")

    def log(self, metrics: dict[str, float], step: int) -> None:
        self._run.log(metrics | {"steps": step})

    def finish(self, status: str) -> None:
        self._run.finish(exit_code=int(status != "finished"))


class MlflowLogger:
    patience = _PATIENCE

    def __init__(self) -> None:
        self._mlflow = require_extra("mlflow", "mlflow")

    def start(self, run: Any) -> None:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        with _one_at_a_time():
            self._client = client = self._mlflow.MlflowClient()
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
        if earlier := client.search_runs([experiment], f"tags.rlcore_id = '{run.id}'"):
            self._id = earlier[0].info.run_id
            client.update_run(self._id, "RUNNING")
            return
        tags = {"rlcore_id": run.id}
        self._id = client.create_run(experiment, tags=tags, run_name=run.name).info.run_id
        param = self._mlflow.entities.Param
        params = [param(_as_key(key), str(value)) for key, value in run.config.items()]
        client.log_batch(self._id, params=params)

    def log(self, metrics: dict[str, float], step: int) -> None:
        metric, now = self._mlflow.entities.Metric, int(1000 * time.time())
        batch = [metric(_as_key(name), value, now, step) for name, value in metrics.items()]
        self._client.log_batch(self._id, batch)

    def finish(self, status: str) -> None:
        self._client.set_terminated(self._id, "KILLED" if status == "stopped" else status.upper())


TRACKERS = {"wandb": WandbLogger, "mlflow": MlflowLogger}


def _as_key(name: str) -> str:
    """MLflow refuses a whole batch for one name with another character."""
    return re.sub(r"[^\w\-. /]", "_", name)


@contextlib.contextmanager
def _one_at_a_time() -> Iterator[None]:
    """Seeds start together, and MLflow's creation of its store is not safe against that."""
    descriptor = os.open(os.curdir, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)

"""What `train` and `resume` share: running, and reporting the result."""

import contextlib
import dataclasses
import json
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import rlcore
from rlcore.base import importing
from rlcore.base.formatting import rounded
from rlcore.checkpoints.folder import RECORD
from rlcore.cli.common import as_flag, counted, stdout_kept_clear
from rlcore.cli.saved_run import EnvFlags, named_opponent
from rlcore.errors import Error
from rlcore.training.record import RunRecord


@dataclasses.dataclass(kw_only=True)
class Options(EnvFlags):
    steps: int | None = None
    """Stop once this many transitions are in; by default the preset's, or a million."""
    stop_at: float | None = None
    """Stop once an evaluation's mean return is above this by two standard errors."""
    data: Path | None = None
    """Train offline on this .npz, HDF5 or replay file, or Minari folder; the env evaluates."""
    demos: Path | None = None
    """Steps to mix into a replay learner's batches, in any form that --data takes."""
    opponent: str | None = None
    """Whom evaluation plays in a PettingZoo env: random, a run's folder or module:function."""
    actors: int | None = None
    """Processes that collect, each from num_envs envs, while this one learns."""
    ray: str | None = None
    """Run the actors, seeds or trials on the Ray cluster at this address."""
    eval_env: str | None = None
    """The env to evaluate on; by default, copies of the training env."""
    info_keys: tuple[str, ...] | None = None
    """Keys of the env's info whose means at episode ends are logged and evaluated."""
    step_timeout: float | None = None
    """Seconds after which one env's step or reset counts as hung."""
    restarts: int | None = None
    """How many times each worker may be rebuilt after it fails."""
    device: str | None = None
    """Where the networks run: cpu, cuda, cuda:N or auto; by default cpu, or as a run last did."""
    threads: int | None = None
    """The most threads to compute on; by default the usable cores."""
    tensorboard: bool = False
    """Log to TensorBoard too, in the run's folder."""
    loggers: tuple[Literal["wandb", "mlflow"], ...] = ()
    """Log to Weights & Biases or MLflow too."""
    quiet: bool = False
    """Show no progress."""
    json: bool = False
    """Print only a JSON summary on standard output."""


_PASSED_ON = (
    *("steps", "stop_at", "demos", "actors", "ray", "info_keys", "step_timeout", "restarts"),
    *("device", "threads", "quiet", "tensorboard", "loggers", "accept_changes"),
)


def arguments(options: Options, env: str) -> dict[str, Any]:
    """The flags as keywords of `rlcore.train`."""
    if options.data and options.eval_env:
        raise ValueError("--eval-env is given, but with --data the env itself only evaluates")
    source, eval_env = (options.data, env) if options.data else (env, options.eval_env)
    found = {name: getattr(options, name) for name in _PASSED_ON} | options.make_options()
    return found | {
        "env": source,
        "eval_env": eval_env,
        "opponent": named_opponent(options.opponent),
    }


@contextlib.contextmanager
def saying_how_to_go_on(run_dir: Path | None) -> Iterator[None]:
    """Around an experiment."""
    try:
        yield
    except KeyboardInterrupt:
        if run_dir:
            print("to carry on, run the same command again", file=sys.stderr)
        raise


def launch(options: Options, learner: str, env: str, run_dir: Path | None, **more: Any) -> None:
    """`more` is for `rlcore.train`."""
    more |= arguments(options, env)
    with stdout_kept_clear():
        with importing.for_good():
            train = rlcore.train
        try:
            run = train(learner, run_dir=run_dir, **more)
        except KeyboardInterrupt:
            if run_dir and (run_dir / RECORD).exists():
                print(f"to carry on: {_resuming(options, env, run_dir)}", file=sys.stderr)
            raise
    from rlcore.compute import ranks

    # Every rank has the same result, and the first reports it.
    if ranks.launched() and os.environ["RANK"] != "0":
        return
    if run.evaluation is None:
        raise Error(f"the run ended after {run.steps:,} steps, without a score")
    if options.json:
        print(json.dumps({"score": run.score, "steps": run.steps, "seconds": run.seconds}))
    else:
        print(
            f"score {rounded(run.evaluation.mean)} over {counted(run.evaluation)}, "
            f"after {run.steps:,} steps in {rounded(run.seconds)} s"
        )


def _resuming(options: Options, env: str, run_dir: Path) -> str:
    saved = RunRecord.read(run_dir).env
    words = [] if saved and saved.registered_id else ["--env", env]
    for name in ("wrappers", "eval_env", "data", "demos", "opponent", "ray", "loggers"):
        if value := getattr(options, name):
            words += [as_flag(name), *(value if isinstance(value, tuple) else [str(value)])]
    return shlex.join(["rlcore", "resume", str(run_dir), *words])

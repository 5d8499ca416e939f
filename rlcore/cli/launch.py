"""What `train` and `resume` share: running, and reporting the result."""

import dataclasses
import gc
import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

import gymnasium

import rlcore
from rlcore import runs
from rlcore.cli.common import rounded, stdout_kept_clear
from rlcore.configs import Config
from rlcore.envs import Pool
from rlcore.envs.making import make_for_training
from rlcore.evaluation import PYTHON_EVAL_ENVS, SCORE_EPISODES


@dataclasses.dataclass
class Options:
    steps: int | None = None
    """Stop once this many transitions are in; by default the preset's, or a million."""
    stop_at: float | None = None
    """Stop once an evaluation is clearly at this score."""
    data: Path | None = None
    """Train offline on this .npz file, saved buffer or Minari folder; the env only evaluates."""
    demos: Path | None = None
    """For r2d3: an expert's steps, in any of those forms."""
    actors: int | None = None
    """Processes that collect, each from num_envs envs, while this one learns."""
    ray: str | None = None
    """Run the actors on the Ray cluster at this address."""
    workers: int | None = None
    """Processes for Python envs, or threads for native ones; by default the usable cores."""
    device: str = "cpu"
    """Where the networks run: cpu, cuda, cuda:N or auto."""
    threads: int | None = None
    """The most threads to compute on; by default the usable cores."""
    tensorboard: bool = False
    """Also log to TensorBoard, in the run's folder."""
    quiet: bool = False
    """Show no progress."""
    json: bool = False
    """Print only a JSON summary on standard output."""


def launch(
    options: Options,
    *,
    learner: str,
    env: str,
    env_kwargs: dict[str, Any],
    config: Config,
    seed: int,
    **more: Any,
) -> None:
    """`more` is for `rlcore.train`."""
    passed = {
        name: getattr(options, name)
        for name in (
            "steps",
            "stop_at",
            "device",
            "threads",
            "quiet",
            "tensorboard",
            "demos",
            "actors",
            "ray",
        )
    }
    count = PYTHON_EVAL_ENVS if options.data else config.num_envs
    with (
        stdout_kept_clear(),
        make_for_training(
            env, count, seed=seed, workers=options.workers, env_kwargs=env_kwargs
        ) as envs,
    ):
        source: Any = envs
        envs._belongs_to_run = True
        if options.data:
            source, more["eval_env"] = _dataset(options.data, learner, config, envs), envs
        train = rlcore.train
        # What torch's import made stays to the end, so the garbage collector need not go over it.
        gc.freeze()
        try:
            run = train(learner, source, seed=seed, **passed, **more)
        except KeyboardInterrupt:
            if more["run_dir"] and (more["run_dir"] / runs.RECORD).exists():
                print(f"to carry on: {_resuming(options, env, more['run_dir'])}", file=sys.stderr)
            raise
    from rlcore import ranks

    # Every rank has the same result, and the first reports it.
    if ranks.launched() and os.environ["RANK"] != "0":
        return
    if options.json:
        print(json.dumps({"score": run.score, "steps": run.steps, "seconds": run.seconds}))
    else:
        print(
            f"score {rounded(run.score or 0)} over {SCORE_EPISODES} episodes, "
            f"after {run.steps:,} steps in {rounded(run.seconds)} s"
        )


def _resuming(options: Options, env: str, run_dir: Path) -> str:
    again = {"--env": None if env in gymnasium.registry else env}
    again |= {f"--{name}": getattr(options, name) for name in ("data", "demos", "ray")}
    flags = [str(word) for flag, value in again.items() if value for word in (flag, value)]
    return shlex.join(["rlcore", "resume", str(run_dir), *flags])


def _dataset(path: Path, learner: str, config: Config, envs: Pool) -> rlcore.ReplayBuffer:
    from rlcore.training.feeding import dataset_settings

    agent = rlcore.learners.LEARNERS[learner](envs.spec, config)
    return rlcore.datasets.from_file(path, envs.spec, **dataset_settings(agent, envs))

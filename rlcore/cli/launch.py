"""What `train` and `resume` share: running, and reporting the result."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import rlcore
from rlcore.cli.common import stdout_kept_clear
from rlcore.configs import Config
from rlcore.envs import Pool
from rlcore.envs.making import make_for_training

_PYTHON_EVAL_ENVS = 10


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
    """For the kernels, by default the usable cores. torch has one unless this is given."""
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
    count = _PYTHON_EVAL_ENVS if options.data else config.num_envs
    with (
        stdout_kept_clear(),
        make_for_training(
            env, count, seed=seed, workers=options.workers, env_kwargs=env_kwargs
        ) as envs,
    ):
        source: Any = envs
        if options.data:
            source, more["eval_env"] = _dataset(options.data, learner, config, envs), envs
        run = rlcore.train(learner, source, seed=seed, **passed, **more)
    # Under torchrun every rank has the same result, and the first reports it.
    if os.environ.get("RANK", "0") != "0" and "TORCHELASTIC_RUN_ID" in os.environ:
        return
    if options.json:
        print(json.dumps({"score": run.score, "steps": run.steps, "seconds": run.seconds}))
    else:
        print(
            f"score {run.score:.1f} over 100 episodes, "
            f"after {run.steps:,} steps in {run.seconds:.1f} s"
        )


def _dataset(path: Path, learner: str, config: Config, envs: Pool) -> rlcore.ReplayBuffer:
    from rlcore.training.feeding import dataset_settings

    agent = rlcore.learners.LEARNERS[learner](envs.spec, config)
    return rlcore.datasets.from_file(path, envs.spec, **dataset_settings(agent, envs))

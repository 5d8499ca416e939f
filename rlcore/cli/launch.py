"""What `train` and `resume` share: running, and reporting the result."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import rlcore
from rlcore.cli.common import stdout_kept_clear
from rlcore.configs import Config

_PYTHON_EVAL_ENVS = 10


@dataclasses.dataclass
class Options:
    steps: int | None = None
    """Stop once this many transitions are in; by default the preset's, or a million."""
    stop_at: float | None = None
    """Stop once an evaluation is clearly at this score."""
    data: Path | None = None
    """Train offline on this .npz file or saved buffer, and only evaluate on the env."""
    workers: int | None = None
    """Processes for Python envs, or threads for native ones; by default the usable cores."""
    device: str = "cpu"
    """Where the networks run."""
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
        for name in ("steps", "stop_at", "device", "threads", "quiet", "tensorboard")
    }
    count = _PYTHON_EVAL_ENVS if options.data else config.num_envs
    with (
        stdout_kept_clear(),
        rlcore.make(env, count, seed=seed, workers=options.workers, env_kwargs=env_kwargs) as envs,
    ):
        source: Any = envs
        if options.data:
            returns = {"gamma": config.gamma, "n_step": getattr(config, "n_step", 1)}
            source, more["eval_env"] = (
                rlcore.datasets.from_file(options.data, envs.spec, **returns),
                envs,
            )
        run = rlcore.train(learner, source, seed=seed, **passed, **more)
    if options.json:
        print(json.dumps({"score": run.score, "steps": run.steps, "seconds": run.seconds}))
    else:
        print(
            f"score {run.score:.1f} over 100 episodes, "
            f"after {run.steps:,} steps in {run.seconds:.1f} s"
        )

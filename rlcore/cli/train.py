"""`rlcore train`."""

import dataclasses
import json
from typing import Any

import tyro

from rlcore.cli.common import json_object, stdout_kept_clear
from rlcore.envs import make
from rlcore.presets import preset


@dataclasses.dataclass
class Arguments:
    """Train a learner on an env. `rlcore train LEARNER ENV --help` adds that learner's settings."""

    learner: tyro.conf.Positional[str]
    """ppo or dqn."""
    env: tyro.conf.Positional[str]
    """A Gymnasium id, or module:factory."""
    steps: int | None = None
    """The most transitions to collect; by default the preset's, or a million."""
    stop_at: float | None = None
    """Stop once an evaluation is clearly at this score."""
    seed: int = 0
    """Covers envs, exploration, sampling and weights."""
    workers: int | None = None
    """Processes for Python envs, or threads for native ones; by default the usable cores."""
    env_kwargs: str = "{}"
    """Keywords for the env, as a JSON object."""
    device: str = "cpu"
    """Where the networks run."""
    threads: int = 1
    """For torch."""
    quiet: tyro.conf.FlagCreatePairsOff[bool] = False
    """Show no progress."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print only a JSON summary on standard output."""


def main(args: list[str]) -> None:
    named = args[:2]
    if len(named) < 2 or any(word.startswith("-") for word in named):
        tyro.cli(Arguments, args=args, prog="rlcore train")
        raise ValueError("the learner and the env come first: rlcore train LEARNER ENV [flags]")

    from rlcore import training

    kind = training.learner_class(named[0])
    tuned = preset(named[0], training.env_name(named[1]))
    tuned.pop("steps", None)
    defaults = dataclasses.field(default=kind.Config(**tuned))
    both = dataclasses.make_dataclass(
        "Train", [("settings", kind.Config, defaults)], bases=(Arguments,)
    )
    parsed: Any = tyro.cli(
        both,
        args=args,
        prog="rlcore train",
        description=f"Train {kind.__name__}.",
        config=(tyro.conf.OmitArgPrefixes,),
    )

    kwargs = json_object("--env-kwargs", parsed.env_kwargs)
    with (
        stdout_kept_clear(),
        make(
            parsed.env,
            parsed.settings.num_envs,
            seed=parsed.seed,
            workers=parsed.workers,
            env_kwargs=kwargs,
        ) as envs,
    ):
        options = {
            name: getattr(parsed, name)
            for name in ("steps", "seed", "stop_at", "device", "threads", "quiet")
        }
        run = training.train(kind, envs, **options, **vars(parsed.settings))
    if parsed.json:
        print(json.dumps({"score": run.score, "steps": run.steps, "seconds": run.seconds}))
    else:
        print(
            f"score {run.score:.1f} over 100 episodes, "
            f"after {run.steps:,} steps in {run.seconds:.1f} s"
        )

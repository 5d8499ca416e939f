"""`rlcore tune`."""

import dataclasses
import json
import shlex
from pathlib import Path
from typing import Any

import rlcore
from rlcore.base import files
from rlcore.cli import launch, learner_flags
from rlcore.cli.common import stdout_kept_clear
from rlcore.errors import Error, require_extra

_HEADER = "# Written by rlcore tune."
_OF_THE_TASK = (
    *("stop_at", "data", "demos", "init", "opponent", "actors", "eval_env"),
    *("env_kwargs", "wrappers", "info_keys", "step_timeout", "restarts"),
)


@dataclasses.dataclass(kw_only=True)
class Arguments(learner_flags.NewRun):
    """Search for a learner's settings: rlcore tune LEARNER ENV [flags].

    It takes the flags of `rlcore train`, and a setting that is given is not searched.
    """

    trials: int = 50
    """How many settings to try, each in one run. Those that lag are cut short."""
    space: Path | None = None
    """A TOML file in place of the learner's search space: a list or a range for each setting."""
    finalists: int = 3
    """How many of the best trials run again, beside the defaults, before one is chosen."""
    seeds: int = 5
    """How many fresh seeds each of those gets."""
    out: Path | None = None
    """The config to write, for `rlcore train --config`; by default best.toml, in any --run-dir."""


def main(args: list[str]) -> None:
    parsed, learner, env, settings = learner_flags.read(Arguments, args, "tune")
    toml = require_extra("tomli_w", "tune")
    out = parsed.out or Path(parsed.run_dir or "", "best.toml")
    if out.exists() and (text := out.read_bytes()) and not text.startswith(_HEADER.encode()):
        raise Error(f"{out} was not written by rlcore tune; move it, or choose another --out")
    own = {
        name: getattr(parsed, name) for name in ("trials", "space", "finalists", "seeds", "jobs")
    }
    own |= {"seed": parsed.seed or 0, "run_dir": parsed.run_dir, "init": parsed.init}
    with stdout_kept_clear(), launch.saying_how_to_go_on(parsed.run_dir):
        tuned = rlcore.tune(learner, **launch.arguments(parsed, env), **own, **settings)

    task = {name: value for name in _OF_THE_TASK if (value := getattr(parsed, name)) is not None}
    config = {"learner": learner, "env": env} | task | tuned.settings
    verdict = f"score {tuned.score} over {parsed.seeds} fresh seeds"
    if tuned.trial is None:
        verdict += "; no trial clearly beat the defaults"
    elif tuned.default_score:
        verdict += f"; the defaults score {tuned.default_score}"
    body = toml.dumps({name: _for_toml(value) for name, value in config.items()})
    if parsed.json:
        defaults = tuned.default_score and tuned.default_score.iqm
        summary = {"score": tuned.score.iqm, "low": tuned.score.low, "high": tuned.score.high}
        print(json.dumps(summary | {"default_score": defaults, "settings": tuned.settings}))
    else:
        # Before the file is written, so that a failure there loses nothing.
        print(f"{body}\n{verdict}")
    with files.replacing(out) as file:
        file.write(f"{_HEADER} It has a {verdict}.\n{body}".encode())
    if not parsed.json:
        print(f"to train with it: {shlex.join(['rlcore', 'train', '--config', str(out)])}")


def _for_toml(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value.absolute())
    return "None" if value is None else value

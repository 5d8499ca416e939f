"""The learner, env, flags and config file that `train` and `tune` take."""

import dataclasses
import inspect
import json
from pathlib import Path
from typing import Any

from rlcore.base import checks, files
from rlcore.cli import launch
from rlcore.cli.common import as_flag, parse
from rlcore.configs import CONFIGS
from rlcore.configs.hints import hint
from rlcore.presets import preset


@dataclasses.dataclass(kw_only=True)
class NewRun(launch.Options):
    seed: int | None = None
    """Seed for envs, exploration, sampling and weights; by default 0."""
    run_dir: Path | None = None
    """Folder for checkpoints, metrics and the policy; without it nothing is written."""
    resume: bool = False
    """Carry on the run in --run-dir, or start it if there is none."""
    init: Path | None = None
    """A run's folder or a policy's file, whose weights and network sizes to start with."""
    jobs: int | None = None
    """How many seeds or trials run at a time; by default one for each core."""
    config: Path | None = None
    """A TOML file with learner, env and any of these flags, which the command line overrides."""


def read(kind: type[NewRun], args: list[str], command: str) -> tuple[Any, str, str, dict[str, Any]]:
    """The command's own flags, the learner, the env, and the settings that were asked for."""
    words = args[: next((i for i, word in enumerate(args) if word.startswith("-")), len(args))]
    flags = args[len(words) :]
    written = _read_config(flags)
    named = dict(zip(("learner", "env"), words, strict=False))
    learner, env = ({name: written.pop(name, None) for name in ("learner", "env")} | named).values()
    if learner is None or len(words) > 2:
        parse(kind, [flag for flag in flags if flag in ("-h", "--help")], command)
        if learner is None and any(flag.startswith("--config") for flag in flags):
            raise ValueError('the config file has no learner; add a line such as learner = "ppo"')
        raise ValueError(
            f"expected rlcore {command} LEARNER ENV [flags], with the learner and env first"
        )
    learner = str(learner).lower()
    checks.one_of("learner", learner, CONFIGS)

    own = [field.name for field in dataclasses.fields(kind)]
    fields = [field.name for field in dataclasses.fields(CONFIGS[learner])]
    for name in written:
        checks.one_of("setting", name, [*own, *fields], hint(name, fields))
    tuned = {name: value for name, value in preset(learner, str(env)).items() if name != "steps"}
    # TOML has no null, so a file spells it as a flag does.
    from_file: dict[str, Any] = {
        n: None if written[n] == "None" else written[n] for n in fields if n in written
    }
    defaults = CONFIGS[learner](**tuned | from_file)
    both = dataclasses.make_dataclass(
        "Train", [("settings", type(defaults), defaults)], bases=(kind,), kw_only=True
    )
    # The file's flags go first, so that tyro checks them and those given later win.
    flags = [
        word for name in own if name in written for word in _as_words(kind, name, written[name])
    ] + flags
    parsed: Any = parse(
        both,
        flags,
        f"{command} {learner} ENV",
        f"{inspect.getdoc(kind)}\n\n{CONFIGS[learner].__doc__}",
    )
    if not isinstance(env, str):
        raise ValueError(f"expected an env after the learner: rlcore {command} LEARNER ENV [flags]")

    # Only what was asked for, so that a resumed run keeps the rest as it was saved.
    asked = {
        word[2:].partition("=")[0].replace("-", "_").removeprefix("no_")
        for word in flags
        if word.startswith("--")
    }
    settings = {
        name: getattr(parsed.settings, name)
        for name in fields
        if name in asked or name in from_file
    }
    return parsed, learner, env, settings


def _read_config(flags: list[str]) -> dict[str, Any]:
    words = [
        part
        for flag in flags
        for part in (flag.split("=", 1) if flag.startswith("--config=") else [flag])
    ]
    if "--config" not in words[:-1]:
        return {}
    return files.read_toml(words[words.index("--config") + 1])


def _as_words(kind: type, name: str, value: Any) -> list[str]:
    flag = as_flag(name)
    if isinstance(value, bool):
        if not isinstance(getattr(kind, name), bool):
            raise TypeError(f"{name} is {str(value).lower()}, but it is not a switch")
        return [flag] * value
    if isinstance(value, list):
        return [flag, *map(str, value)]
    try:
        return [f"{flag}={json.dumps(value) if isinstance(value, dict) else value}"]
    except TypeError as error:
        raise TypeError(f"{name} has a date or time; put it in quotes") from error

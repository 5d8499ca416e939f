"""`rlcore train`."""

import dataclasses
import inspect
import json
import tomllib
from pathlib import Path
from typing import Any

from rlcore.base import checks
from rlcore.checkpoints.folder import RECORD
from rlcore.cli import launch
from rlcore.cli.common import as_flag, parse
from rlcore.configs import CONFIGS
from rlcore.configs.hints import hint
from rlcore.presets import preset

_LARGEST_CONFIG_BYTES = 2**20


@dataclasses.dataclass(kw_only=True)
class Arguments(launch.Options):
    """Train a learner on an env: rlcore train LEARNER ENV [flags], or rlcore train --config FILE.

    LEARNER is ppo, dqn, r2d2, r2d3, sac, td3, td3vae, bc or iql, and `rlcore train LEARNER --help`
    adds its settings. ENV is a Gymnasium id, module:factory, or a C++ file.
    """

    seed: int | None = None
    """Seed for envs, exploration, sampling and weights; by default 0."""
    run_dir: Path | None = None
    """Folder for checkpoints, metrics and the policy; without it nothing is written."""
    resume: bool = False
    """Carry on the run in --run-dir, or start it if there is none."""
    init: Path | None = None
    """A run's folder or a policy's file, whose weights and network sizes to start with."""
    config: Path | None = None
    """A TOML file with learner, env and any of these flags, which the command line overrides."""


def main(args: list[str]) -> None:
    words = args[: next((i for i, word in enumerate(args) if word.startswith("-")), len(args))]
    flags = args[len(words) :]
    written = _read_config(flags)
    named = dict(zip(("learner", "env"), words, strict=False))
    learner, env = ({name: written.pop(name, None) for name in ("learner", "env")} | named).values()
    if learner is None or len(words) > 2:
        parse(Arguments, [flag for flag in flags if flag in ("-h", "--help")], "train")
        if learner is None and any(flag.startswith("--config") for flag in flags):
            raise ValueError('the config file has no learner; add a line such as learner = "ppo"')
        raise ValueError(
            "expected rlcore train LEARNER ENV [flags], with the learner and env first"
        )
    learner = str(learner).lower()
    checks.one_of("learner", learner, CONFIGS)

    own = [field.name for field in dataclasses.fields(Arguments)]
    fields = [field.name for field in dataclasses.fields(CONFIGS[learner])]
    for name in written:
        checks.one_of("setting", name, [*own, *fields], hint(name, fields))
    tuned = {name: value for name, value in preset(learner, str(env)).items() if name != "steps"}
    from_file = {name: written[name] for name in fields if name in written}
    defaults = CONFIGS[learner](**tuned | from_file)
    both = dataclasses.make_dataclass(
        "Train", [("settings", type(defaults), defaults)], bases=(Arguments,), kw_only=True
    )
    # The file's flags go first, so that tyro checks them and those given later win.
    flags = [
        word for name in own if name in written for word in _as_words(name, written[name])
    ] + flags
    parsed: Any = parse(
        both,
        flags,
        f"train {learner} ENV",
        f"{inspect.getdoc(Arguments)}\n\n{CONFIGS[learner].__doc__}",
    )
    if not isinstance(env, str):
        raise ValueError("expected an env after the learner: rlcore train LEARNER ENV [flags]")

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
    resuming = parsed.resume and parsed.run_dir and (parsed.run_dir / RECORD).exists()
    seed = 0 if parsed.seed is None and not resuming else parsed.seed
    settings |= {"seed": seed, "resume": parsed.resume, "init": parsed.init}
    launch.launch(parsed, learner, env, parsed.run_dir, **settings)


def _read_config(flags: list[str]) -> dict[str, Any]:
    words = [
        part
        for flag in flags
        for part in (flag.split("=", 1) if flag.startswith("--config=") else [flag])
    ]
    if "--config" not in words[:-1]:
        return {}
    path = Path(words[words.index("--config") + 1]).expanduser()
    with open(path, "rb") as file:
        content = file.read(_LARGEST_CONFIG_BYTES + 1)
    if len(content) > _LARGEST_CONFIG_BYTES:
        raise ValueError(f"{path} is larger than 1 MiB, which no config file needs to be")
    try:
        table = tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from error
    settings = {name.replace("-", "_"): value for name, value in table.items()}
    if len(settings) < len(table):
        raise ValueError(f"{path} gives a setting twice, with - and with _")
    return settings


def _as_words(name: str, value: Any) -> list[str]:
    flag = as_flag(name)
    if isinstance(value, bool):
        if not isinstance(getattr(Arguments, name), bool):
            raise TypeError(f"{name} is {str(value).lower()}, but it is not a switch")
        return [flag] * value
    if isinstance(value, list):
        return [flag, *map(str, value)]
    try:
        return [f"{flag}={json.dumps(value) if isinstance(value, dict) else value}"]
    except TypeError as error:
        raise TypeError(f"{name} has a date or time; put it in quotes") from error

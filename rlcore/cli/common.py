"""What several commands share."""

import contextlib
import dataclasses
import importlib
import json
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import gymnasium
import tyro

import rlcore
from rlcore import checks, runs
from rlcore.configs import CONFIGS
from rlcore.envs import Pool
from rlcore.envs.making import make_for_training
from rlcore.errors import missing_extra

_T = TypeVar("_T")


def json_object(flag: str, text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ValueError(f"""{flag} is {text!r}, expected a JSON object such as '{{"g": 9.8}}'""")
    return value


@contextlib.contextmanager
def stdout_kept_clear() -> Iterator[None]:
    """Send to standard error whatever envs print, from Python, C or a worker."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def parse(kind: type[_T], args: list[str], command: str, description: str | None = None) -> _T:
    """tyro's parsing, after a one-line answer to any flag that does not exist."""
    known = {"--help", *_flags(kind)}
    for word in args:
        if word.startswith("--"):
            checks.one_of("flag", word.partition("=")[0].replace("_", "-"), known)
    return tyro.cli(
        kind,
        args=args,
        prog=f"rlcore {command}",
        description=description,
        config=(tyro.conf.OmitArgPrefixes,),
    )


def _flags(kind: Any) -> Iterator[str]:
    for field in dataclasses.fields(kind):
        name = field.name.replace("_", "-")
        yield from _flags(field.type) if dataclasses.is_dataclass(field.type) else [f"--{name}"]
        if field.type is bool:
            yield f"--no-{name}"


def rounded(number: float) -> str:
    """To a tenth, and to three digits where that is finer."""
    return f"{number:.1f}" if abs(number) >= 10 else f"{number:.3g}"


def require_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(error.name, extra) from error


def stock_record(run_dir: Path) -> runs.RunRecord:
    """The record of a run whose learner the command line can build."""
    record = runs.RunRecord.read(run_dir)
    if record.learner not in CONFIGS:
        raise ValueError(
            f"{run_dir} was trained with your own {record.learner}, "
            "so it can be used only from Python: rlcore.load(path, learner=...)"
        )
    return record


def env_kwargs(text: str | None, saved: runs.RunRecord | None) -> dict[str, Any]:
    """Those given on the command line, or else the run's own."""
    return (
        json_object("--env-kwargs", text) if text is not None else saved.env_kwargs if saved else {}
    )


@dataclasses.dataclass
class SavedRun:
    run_dir: tyro.conf.Positional[Path]
    """The run's folder."""
    env: str | None = None
    """An id, module:factory or C++ file. Needed unless Gymnasium knows the run's env."""

    env_kwargs: str | None = None
    """Keywords for the env, as a JSON object; by default the run's."""

    def record(self) -> runs.RunRecord:
        return stock_record(self.run_dir)

    def env_and_kwargs(self) -> tuple[str, dict[str, Any]]:
        """A file never decides what is imported, so only an id in the registry is taken from it."""
        record = self.record()
        if missing := self._missing(record):
            needs = " and ".join(missing)
            raise ValueError(
                f"{self.run_dir} needs {needs} passed again: {' '.join(missing.values())}"
            )
        env = self.env or record.env_source or ""
        return env, env_kwargs(self.env_kwargs, record)

    def _missing(self, record: runs.RunRecord) -> dict[str, str]:
        """What must be given again and has not been, with the flag for each."""
        if self.env is not None or record.env_source in gymnasium.registry:
            return {}
        return {f"its env ({record.env})": f"--env {shlex.quote(record.env_source or 'ENV')}"}

    def make(self, num_envs: int, workers: int | None = None, **more_kwargs: Any) -> Pool:
        env, kwargs = self.env_and_kwargs()
        return make_for_training(env, num_envs, workers=workers, env_kwargs=kwargs | more_kwargs)

    def policy(self, envs: Pool) -> Any:
        policy = rlcore.load(self.run_dir)
        policy.spec.require_same_spaces(envs.spec, "the env")
        return policy

"""A run's folder: who may write to it, and the record of what the run is."""

import contextlib
import dataclasses
import fcntl
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlcore import files, migrations
from rlcore.errors import Error

RECORD, METRICS, POLICY = "run.json", "metrics.jsonl", "policy.safetensors"

# A POSIX lock does not keep its own process out, and closing any descriptor of the file drops it.
_held: set[Path] = set()


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """The resolved settings of a run."""

    learner: str
    env: str
    env_source: str | None
    """What `make` takes, with `env_kwargs`, if the env can be built from text."""
    env_kwargs: dict[str, Any]
    spec: dict[str, Any]
    offline: bool
    config: dict[str, Any]
    seed: int
    steps: int
    stop_at: float | None
    threads: int | None
    tensorboard: bool
    actors: int = 0
    on_ray: bool = False
    ranks: int = 1
    dataset_steps: int | None = None

    def write(self, folder: Path) -> None:
        with files.replacing(folder / RECORD) as file:
            file.write(
                json.dumps({"version": migrations.VERSION, **vars(self)}, indent=2).encode() + b"\n"
            )

    @classmethod
    def read(cls, folder: files.PathLike) -> "RunRecord":
        path = Path(folder, RECORD)
        if not path.is_file():
            raise Error(f"{folder} holds no run: it has no {RECORD}")
        with files.reading(path):
            content = json.loads(path.read_bytes())
            return cls(**migrations.migrated(path, "record", content.pop("version"), content))


@contextlib.contextmanager
def locked(folder: files.PathLike) -> Iterator[Path]:
    """Hold a run's folder, which is made if need be. The lock ends with this process.

    It is a POSIX lock, which unlike flock is not kept alive by forked children.
    """
    path = Path(folder).resolve()
    path.mkdir(parents=True, exist_ok=True)
    in_use = Error(f"{folder} is in use by a run that is still going")
    if path in _held:
        raise in_use
    with open(path / ".lock", "a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise in_use from None
        _held.add(path)
        try:
            yield path
        finally:
            _held.discard(path)


def is_held(folder: Path) -> bool:
    """Whether this process holds the folder's lock."""
    return folder.resolve() in _held


def checkpoints(folder: Path) -> list[Path]:
    """The complete checkpoints, oldest first."""
    found = [path for path in folder.glob("checkpoint-*") if path.name[11:].isdigit()]
    return sorted(found, key=checkpoint_number)


def checkpoint_number(path: Path) -> int:
    return int(path.name[11:])


def refuse_to_overwrite(folder: Path) -> None:
    if checkpoints(folder) or any((folder / name).exists() for name in (RECORD, METRICS, POLICY)):
        raise Error(f"{folder} already holds a run; resume it, or choose another folder")


def read_metrics(path: Path) -> list[dict[str, float]]:
    """The records of a metrics file, less a last line that is still being written."""
    with files.reading(path):
        return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]

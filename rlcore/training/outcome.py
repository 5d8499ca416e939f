"""How a run ended, kept as outcome.json. A run that is going, or was stopped, has none."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from rlcore.base import files
from rlcore.checkpoints import migrations
from rlcore.checkpoints.folder import OUTCOME


@dataclasses.dataclass(frozen=True)
class Outcome:
    status: Literal["finished", "failed", "pruned"]
    steps: int = 0
    seconds: float = 0.0
    score: float | None = None
    error: str | None = None

    def write(self, folder: Path) -> None:
        content = {"version": migrations.VERSION} | dataclasses.asdict(self)
        with files.replacing(folder / OUTCOME) as file:
            file.write(json.dumps(content, indent=2).encode() + b"\n")

    @classmethod
    def read(cls, folder: Path) -> "Outcome | None":
        if not (path := folder / OUTCOME).exists():
            return None
        with files.reading(path):
            content = json.loads(path.read_bytes())
            files.require_version(path, content.pop("version"), migrations.VERSION)
            return cls(**content)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


class KeepOutcome:
    """A stage that drops the earlier outcome once a run has been accepted, and writes the next."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._accepted = folder, False

    def __call__(self, ctx: object) -> None:
        pass

    @contextlib.contextmanager
    def running(self, ctx: object, stages: object) -> Iterator[None]:
        if self._folder:
            (self._folder / OUTCOME).unlink(missing_ok=True)
        self._accepted = True
        yield

    def write(self, outcome: Outcome) -> None:
        if self._folder and self._accepted:
            outcome.write(self._folder)

"""A run's folder: the names in it, and who may write to it."""

import contextlib
import fcntl
import json
from collections.abc import Iterator
from pathlib import Path

from rlcore.base import files
from rlcore.errors import Error

RECORD, METRICS, POLICY = "run.json", "metrics.jsonl", "policy.safetensors"
OUTCOME, EXPERIMENT, STUDY = "outcome.json", "experiment.json", "study.log"

# A POSIX lock does not keep its own process out, and closing any descriptor of the file drops it.
_held: dict[Path, object] = {}


def folder_of(run_dir: files.PathLike | None) -> Path | None:
    if run_dir == "":
        raise ValueError("run_dir is empty, expected a folder's name or None")
    return None if run_dir is None else files.absolute(run_dir)


@contextlib.contextmanager
def locked(folder: files.PathLike) -> Iterator[Path]:
    """Hold a run's folder, which is made if need be. The lock ends with this process.

    It is a POSIX lock, which unlike flock is not kept alive by forked children.
    """
    path, claim = files.absolute(folder), object()
    lock, in_use = path / ".lock", Error(f"{folder} is in use by a run that is still going")
    if _held.setdefault(path, claim) is not claim:
        raise in_use
    with contextlib.ExitStack() as stack:
        stack.callback(_held.pop, path)
        path.mkdir(parents=True, exist_ok=True)
        is_new, file = not lock.exists(), stack.enter_context(open(lock, "ab"))
        try:
            with files.where_supported():
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise in_use from None
        if not files.is_at(file, lock):
            raise in_use
        try:
            yield path
        except BaseException:
            # So that a refusal leaves the folder as it was.
            if is_new:
                lock.unlink(missing_ok=True)
            raise


def is_held(folder: Path) -> bool:
    """Whether this process holds the folder's lock."""
    return folder.resolve() in _held


def numbered(folder: Path) -> dict[int, Path]:
    """Whatever is named as a checkpoint is, whoever made it."""
    names = {path.name.removeprefix("checkpoint-"): path for path in folder.glob("checkpoint-*")}
    return {int(n): path for n, path in names.items() if n.isdecimal() and n == str(int(n))}


def a_run_inside(folder: Path) -> str:
    """Advice for one who named an experiment's folder in place of a run's."""
    inside = min(folder.glob(f"*/{RECORD}"), default=None)
    return f"; name one inside it, such as {inside.parent.name}" if inside else ""


def refuse_to_overwrite(folder: Path) -> None:
    if (folder / EXPERIMENT).exists() and a_run_inside(folder):
        raise Error(f"{folder} holds several runs; give --seeds again, or choose another folder")
    if numbered(folder) or any((folder / name).exists() for name in (RECORD, METRICS, POLICY)):
        raise Error(f"{folder} already holds a run; resume it, or choose another folder")


def read_metrics(
    path: Path, count: int | None = None, having: str | None = None
) -> tuple[list[dict[str, float]], int]:
    """The first `count` records of a metrics file, and how many bytes they take.

    A last line that is still being written is left out, as are most that lack the name `having`.
    """
    records: list[dict[str, float]] = []
    size, wanted = 0, json.dumps(having).encode() if having else b""
    with files.reading(path), open(path, "rb") as file:
        for line in file:
            if len(records) == count or not line.rstrip(b" ").endswith((b"\n", b"}")):
                break
            size += len(line)
            if wanted in line and line.strip():
                records.append(dict(json.loads(line)))
    return records, size


def last_metrics(path: Path) -> dict[str, float]:
    """The steps and seconds of the last whole record, without parsing those before it."""
    lines = path.read_bytes().splitlines() if path.exists() else []
    last = next((line for line in reversed(lines) if line.rstrip().endswith(b"}")), None)
    with files.reading(path):
        return {name: float(json.loads(last)[name]) if last else 0 for name in ("steps", "seconds")}

"""The checkpoints in one folder: which to resume from, adding one, and removing the one before."""

import contextlib
import dataclasses
import itertools
import shutil
from pathlib import Path
from typing import Any

from rlcore.base import files
from rlcore.checkpoints import serialization
from rlcore.checkpoints.folder import METRICS, POLICY, numbered
from rlcore.compute import ranks
from rlcore.errors import Error

_STATE = "state.safetensors"
# The first draft is there from the start of a run until it becomes a checkpoint, which tells a run
# that was killed before then from one whose checkpoint has been deleted.
_FIRST_DRAFT, _DRAFT = "checkpoint-first.partial", "checkpoint.partial"


@dataclasses.dataclass(frozen=True)
class _Stored:
    path: Path
    is_original: bool
    """The checkpoint is under the number that it was written with, and so is no user's copy."""
    updates: int
    mark: int
    """When its state's inode last changed, which no copy can take over."""
    buffers: tuple[Path, ...]
    replaces: dict[int, int]
    """The number and mark of those that were to be removed once it was written."""

    def remove(self) -> None:
        """Delete the files that rlcore wrote here, and nothing through a link."""
        state = self.path / _STATE
        with contextlib.suppress(OSError):
            if self.is_original and not self.path.is_symlink() and _mark(state) == self.mark:
                for file in (state, *self.buffers):
                    if not file.is_symlink():
                        file.unlink(missing_ok=True)
                self.path.rmdir()


class CheckpointStore:
    """Under several ranks, each has a folder of its own and all make each call together."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._number = folder, -1
        self._superseded: dict[int, _Stored] = {}

    def newest(self) -> dict[str, Any] | None:
        """The state to resume from, or None if the run has yet to start. It changes nothing."""
        found, damage = {}, None
        for number, path in numbered(self._folder).items():
            try:
                if (path / _STATE).exists():
                    found[number] = _inspect(path, number)
            except Error as error:
                damage = error
        common = set.intersection(*ranks.gathered(set(found)))
        if damage and not any(found[number].is_original for number in common):
            raise damage
        originals = {number: each for number, each in found.items() if each.is_original}
        if not common:
            self._require_unstarted(bool(found))
            self._superseded = originals
            return None
        copy = max(common, key=lambda number: (found[number].updates, -number))
        self._number = ranks.gathered(max(common & originals.keys(), default=copy))[0]
        replaced = found[self._number].replaces
        # Besides this one: any whose removal a kill cut short, or that not every rank got to write.
        self._superseded = {
            number: each
            for number, each in originals.items()
            if number >= self._number or replaced.get(number) == each.mark
        }
        return serialization.read(found[self._number].path / _STATE, "checkpoint")

    def start(self) -> None:
        """Call before anything else of a run is written."""
        if self._number < 0:
            (self._folder / _FIRST_DRAFT).mkdir(exist_ok=True)

    def write(self, state: dict[str, Any]) -> None:
        """Add a checkpoint, and only then remove the one before."""
        taken = set().union(*ranks.gathered(set(numbered(self._folder))))
        number = next(n for n in itertools.count(self._number + 1) if n not in taken)
        replaces = {each: stored.mark for each, stored in self._superseded.items()}
        data, buffers = serialization.serialize(
            "checkpoint", state | {"number": number, "replaces": replaces}
        )
        draft = self._folder / (_FIRST_DRAFT if self._number < 0 else _DRAFT)
        path, names = self._folder / f"checkpoint-{number}", []
        try:
            for leftover in draft.glob("*"):
                leftover.unlink()
            with files.replacing(draft / _STATE) as file:
                file.write(data)
            for index, buffer in enumerate(buffers):
                names.append(f"{index}.replay")
                buffer.save(draft / names[-1])
            mark = _mark(draft / _STATE)
            draft.rename(path)
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            self.start()
            kept = f"; checkpoint-{self._number} is whole" if self._number >= 0 else ""
            raise Error(
                f"could not write a checkpoint in {self._folder}: {error.strerror}{kept}"
            ) from error
        files.sync_folder(self._folder)
        written = _Stored(path, True, 0, mark, tuple(path / name for name in names), replaces)
        older, self._superseded, self._number = self._superseded, {number: written}, number
        # Every rank has the new one before any gives up the old.
        ranks.anywhere(True)
        for stored in older.values():
            stored.remove()

    def _require_unstarted(self, has_checkpoints: bool) -> None:
        written = (self._folder / name for name in (POLICY, METRICS))
        unstarted, has_work, uneven = ranks.anywhere(
            (self._folder / _FIRST_DRAFT).exists(),
            any(path.exists() and path.stat().st_size for path in written),
            has_checkpoints,
        )
        if uneven and not unstarted:
            raise Error(f"the ranks have no checkpoint in common; this one is in {self._folder}")
        if has_work and not unstarted:
            raise Error(
                f"{self._folder} holds a run, but no checkpoint to resume it from. To go on from "
                "its policy, start a run in another folder and pass this one as init= or --init"
            )


def _mark(path: Path) -> int:
    return path.lstat().st_ctime_ns


def _inspect(path: Path, number: int) -> _Stored:
    buffers: list[Path] = []
    state = serialization.read(path / _STATE, "checkpoint", buffers)
    return _Stored(
        path,
        state["number"] == number,
        state["context"]["updates"],
        _mark(path / _STATE),
        tuple(buffers),
        state["replaces"],
    )

"""`report`: what stored runs scored, by the settings that differ."""

import dataclasses
import math

from rlcore.base import files
from rlcore.base.files import PathLike
from rlcore.errors import Error
from rlcore.experiments import tables
from rlcore.experiments.groups import Group, StoredRun, find_runs, grouped


@dataclasses.dataclass(frozen=True)
class Report:
    """Printing it gives the table."""

    groups: list[Group]
    """By env, and then from the best score down."""
    runs: list[StoredRun] = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return tables.as_text(self.groups, self._troubled)

    def write_csv(self, path: PathLike) -> None:
        """Write a row for each group, with a column for each setting that differs."""
        members = {run.folder for group in self.groups for run in group.runs}
        _write(path, tables.as_csv(self.groups, [r for r in self.runs if r.folder not in members]))

    def write_html(self, path: PathLike) -> None:
        """Write a page that needs no other file, with the curves of each env's best groups."""
        from rlcore.experiments.page import as_html

        _write(path, as_html(self.groups, self._troubled))

    @property
    def _troubled(self) -> list[StoredRun]:
        return [run for run in self.runs if run.status not in ("finished", "pruned")]


def report(*folders: PathLike) -> Report:
    """Read the runs in these folders, at any depth, and group those that differ only in seed."""
    if not folders:
        raise ValueError("expected at least one folder")
    if not (runs := find_runs(folders)):
        raise Error(f"there is no run in {' or '.join(map(str, folders))}")

    def order(group: Group) -> tuple[str, float]:
        return group.env, -group.score.iqm if group.score else math.inf

    return Report(sorted(grouped(runs), key=order), runs)


def _write(path: PathLike, text: str) -> None:
    with files.replacing(path) as file:
        file.write(text.encode())

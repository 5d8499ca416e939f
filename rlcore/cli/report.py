"""`rlcore report`."""

import dataclasses
import sys
from pathlib import Path

import tyro

import rlcore
from rlcore.cli.common import parse


@dataclasses.dataclass
class Arguments:
    """Compare runs. Those that differ only in their seed become one row."""

    folders: tyro.conf.Positional[tuple[Path, ...]]
    """Folders that hold runs, at any depth."""
    csv: Path | None = None
    """Also write the table to this CSV file."""
    html: Path | None = None
    """Also write a page with the table and the learning curves to this file."""


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "report")
    report = rlcore.report(*parsed.folders)
    for path, write in ((parsed.csv, report.write_csv), (parsed.html, report.write_html)):
        if path:
            write(path)
            print(f"wrote {path}", file=sys.stderr)
    print(report)

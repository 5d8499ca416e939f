"""A report's rows, for a terminal and as CSV. In both, a user's text stays text."""

import collections
import csv
import io
import re

from rich.cells import cell_len

from rlcore.base.formatting import rounded
from rlcore.experiments.groups import Group, StoredRun

HEADINGS = ("learner", "env", "runs", "score", "95% interval", "steps", "seconds", "settings")
NUMERIC = (3, 4, 5, 6)

_STATUSES = ("finished", "unfinished", "failed", "pruned", "unreadable")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?")
_MOST_LISTED = 20


def printable(text: str) -> str:
    """With an escape in place of each control character, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def row(group: Group) -> list[str]:
    counts, score = collections.Counter(run.status for run in group.runs), group.score
    runs = [f"{counts[status]} {status}" for status in _STATUSES if counts[status]]
    cells = [
        group.learner,
        group.env,
        str(len(group.runs)) if counts.keys() == {"finished"} else ", ".join(runs),
        rounded(score.iqm) if score else "",
        score.interval if score else "",
        "" if group.steps is None else f"{group.steps:,}",
        "" if group.seconds is None else rounded(group.seconds),
        group.differences,
    ]
    return list(map(printable, cells))


def trouble(run: StoredRun) -> str:
    """A line on a run that has not finished."""
    reached = f" at {run.steps:,} steps" if run.steps else ""
    reason = ": " + run.error.partition("\n")[0] if run.error else ""
    return printable(f"{run.folder}: {run.status}{reached}{reason}")


def as_text(groups: list[Group], troubled: list[StoredRun]) -> str:
    rows = list(map(row, groups))
    shown = [at for at in range(len(HEADINGS)) if any(cells[at] for cells in rows)]
    rows.insert(0, list(HEADINGS))
    widths = {at: max(cell_len(cells[at]) for cells in rows) for at in shown}

    def padded(text: str, at: int) -> str:
        room = " " * (widths[at] - cell_len(text))
        return room + text if at in NUMERIC else text + room

    lines = ["  ".join(padded(cells[at], at) for at in shown).rstrip() for cells in rows]
    lines += [""] * bool(troubled) + list(map(trouble, troubled[:_MOST_LISTED]))
    if len(troubled) > _MOST_LISTED:
        lines.append(f"and {len(troubled) - _MOST_LISTED} more, which the HTML page lists")
    return "\n".join(lines).lstrip("\n")


def as_csv(groups: list[Group], ungrouped: list[StoredRun]) -> str:
    fixed = ["learner", "env", "runs", *_STATUSES, "iqm", "low", "high", "steps", "seconds"]
    names = list(dict.fromkeys(name for group in groups for name in group.settings))
    rows: list[list[object]] = [[*fixed, *(f"{n} (setting)" if n in fixed else n for n in names)]]
    for group in groups + [Group("", str(run.folder), {}, [run]) for run in ungrouped]:
        counts, score = collections.Counter(run.status for run in group.runs), group.score
        cells: list[object] = [group.learner, group.env, len(group.runs)]
        cells += [counts[status] for status in _STATUSES]
        cells += [score.iqm, score.low, score.high] if score else [None] * 3
        rows.append([*cells, group.steps, group.seconds, *map(group.settings.get, names)])
    # All text is quoted, or a spreadsheet that splits at semicolons would find cells inside it.
    csv.writer(file := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows(
        map(_no_formula, cells) for cells in rows
    )
    return file.getvalue()


def _no_formula(cell: object) -> object:
    if not isinstance(cell, str) or _NUMBER.fullmatch(cell):
        return cell
    return re.sub(r"(^|;)(?=\s*[=+\-@])", r"\1'", printable(cell))

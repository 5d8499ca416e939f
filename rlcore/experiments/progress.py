"""Shows an experiment's progress on standard error."""

import sys
import time

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlcore.base.formatting import rounded
from rlcore.experiments.jobs import Progress
from rlcore.experiments.tables import printable

_LIVE_SECONDS, _PLAIN_LINE_SECONDS = 0.25, 5.0
_RUNS_SHOWN = 4


class ProgressDisplay:
    """Two live lines on a terminal, and a plain line every few seconds anywhere else."""

    def __init__(self, quiet: bool) -> None:
        self._console, self._live = Console(stderr=True, quiet=quiet), None
        self._due = time.monotonic() + _PLAIN_LINE_SECONDS
        if not quiet and self._console.is_interactive:
            redirect = sys.stdout.isatty()
            self._due = 0.0
            self._live = Live(
                console=self._console, auto_refresh=False, transient=True, redirect_stdout=redirect
            )
            self._live.start()

    def say(self, line: str) -> None:
        self._console.print(Text(printable(line)), soft_wrap=True)

    def show(self, what: str, done: int, total: int, going: dict[str, Progress]) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (_LIVE_SECONDS if self._live else _PLAIN_LINE_SECONDS)
        count, runs = f"{done} of {total} {what}", []
        for name, run in list(going.items())[:_RUNS_SHOWN]:
            best = "" if run.best is None else f", evaluation {rounded(run.best)}"
            runs.append(f"{name} at {run.share:.0%}{best}")
        runs += [f"and {len(going) - len(runs)} more"] * (len(going) > len(runs))
        if self._live is None:
            self.say("; ".join([count, *runs]))
            return
        row, share = Table.grid(padding=(0, 2)), done + sum(run.share for run in going.values())
        row.add_row(ProgressBar(total, share, 20), f"{share / total:4.0%}", count)
        self._live.update(Group(row, Text("; ".join(runs), "dim", no_wrap=True)), refresh=True)

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()

"""Shows a run's progress on standard error."""

import sys
import time
from typing import Self, TypeAlias

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

Record: TypeAlias = dict[str, float]

_LIVE_SECONDS, _PLAIN_LINE_SECONDS = 0.5, 5.0


class Display:
    """Two live lines on a terminal, and a plain line every few seconds anywhere else."""

    def __init__(self, steps: int | None, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet)
        self._steps, self._scores, self._next_line = steps, Record(), 0.0
        self._live, self._row, self._shown_at = None, Table.grid(), time.monotonic()
        if not quiet and self._console.is_interactive:
            # Redrawn on request: a drawing thread would keep taking the interpreter from the run.
            self._live = Live(
                console=self._console, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
            )

    def say(self, line: str) -> None:
        if line:
            self._console.print(Text(line), soft_wrap=True)

    def show(self, record: Record, scores: Record) -> None:
        self._scores |= scores
        seconds = max(record["seconds"], 1e-9)
        results = {
            name: record[name] for name in ("return", "epoch") if name in record
        } | self._scores
        figures = "  ".join(
            [
                f"{record['steps']:,} steps",
                *(f"{name} {value:.4g}" for name, value in results.items()),
            ]
        )
        shares = "  ".join(
            f"{part} {record[f'{part}_seconds'] / seconds:.0%}"
            for part in ("envs", "policy", "learner")
        )
        speed = f"{record['steps'] / seconds:,.0f} steps/s  {shares}"
        if "evaluation_steps" in record:
            speed += f"  and {record['evaluation_steps']:,} steps of evaluation"
        self._shown_at = time.monotonic()
        if self._live is not None:
            row = Table.grid(padding=(0, 2))
            done = f"{min(record['steps'] / self._steps, 1):4.0%}" if self._steps else ""
            row.add_row(ProgressBar(self._steps, record["steps"], 20), done, Text(figures))
            self._row = row
            self._live.update(Group(row, Text(speed, "dim")), refresh=True)
        elif time.monotonic() >= self._next_line or "evaluation" in scores:
            self._next_line = time.monotonic() + _PLAIN_LINE_SECONDS
            self.say(f"{figures}  {speed}")

    def show_evaluation(self, steps: int) -> None:
        """Show the progress of an evaluation that has kept the display waiting."""
        live = self._live if self._live and self._live.is_started else None
        if time.monotonic() < self._shown_at + (_LIVE_SECONDS if live else _PLAIN_LINE_SECONDS):
            return
        line, self._shown_at = f"evaluating: {steps:,} steps", time.monotonic()
        if live:
            live.update(Group(self._row, Text(line, "dim")), refresh=True)
        else:
            self.say(line)

    def __enter__(self) -> Self:
        if self._live is not None:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live is not None:
            self._live.stop()

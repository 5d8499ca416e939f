"""Shows a run's progress on standard error."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from rlcore.loop.logging import Record

_PLAIN_LINE_SECONDS = 5.0


class Display:
    """A live bar on a terminal, and plain lines anywhere else."""

    def __init__(self, steps: int, quiet: bool) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False
        )
        self._live = not quiet and self._console.is_interactive
        columns = (
            BarColumn(20),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
        )
        # Redrawn on each record: a drawing thread would keep taking the interpreter from the run.
        self._progress = Progress(
            *columns,
            console=self._console,
            auto_refresh=False,
            disable=not self._live,
            redirect_stdout=self._console.file.isatty() and Console().is_terminal,
        )
        self._task = self._progress.add_task("", total=steps)
        self._evaluation: float | None = None
        self._next_line = 0.0

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    def __call__(self, record: Record) -> None:
        self._evaluation = record.get("evaluation", self._evaluation)
        parts = [
            f"{record['steps']:,} steps",
            f"{record['steps'] / max(record['seconds'], 1e-9):,.0f}/s",
        ]
        if "return" in record:
            parts.append(f"return {record['return']:.1f}")
        if self._evaluation is not None:
            parts.append(f"eval {self._evaluation:.1f}")
        if self._live:
            self._progress.update(
                self._task, completed=record["steps"], description="  ".join(parts), refresh=True
            )
        elif "evaluation" in record or time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _PLAIN_LINE_SECONDS
            self.say("  ".join(parts))

    def __enter__(self) -> Self:
        if self._live:
            self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._progress.stop()

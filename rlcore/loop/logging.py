"""The stage that records a run's progress."""

import contextlib
import json
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from rlcore.base import files
from rlcore.base.files import PathLike
from rlcore.checkpoints.folder import METRICS, is_held, read_metrics, refuse_to_overwrite
from rlcore.errors import Error, missing_extra
from rlcore.loop.context import Context, OfflineContext, OnlineContext
from rlcore.loop.display import Display, Record
from rlcore.loop.loggers import Logger, Loggers

_RECENT_EPISODES = 100
_LOOK_SECONDS = 0.25
# Records are at least this share of the run so far apart, so that a long run's stay few.
_RECORD_GAP = 0.002


class _RecentMean:
    """Over the last 100 episodes or more: those of one iteration stay or go together."""

    def __init__(self) -> None:
        self.groups: deque[tuple[float, int]] = deque()
        self.count = 0

    def add(self, total: float, count: int) -> None:
        self.groups.append((total, count))
        self.count += count
        while self.count - self.groups[0][1] >= _RECENT_EPISODES:
            self.count -= self.groups.popleft()[1]

    def mean(self) -> float:
        return math.fsum(total for total, _ in self.groups) / self.count


class Log:
    """Shows progress, and keeps records in `history`. Put it before the stages that it watches.

    Four times a second it reads the metrics from their device, and stops the run if one is not
    finite. With a `folder`, records also go to metrics.jsonl there, and on request to TensorBoard.

    Args:
        steps: The length of the run, for the progress bar.
        title: The first line shown.
        status: Gives a further line, which is shown whenever it has changed.
        loggers: Where records also go: "wandb", "mlflow" or a `Logger` of your own.
    """

    def __init__(
        self,
        folder: PathLike | None = None,
        *,
        steps: int | None = None,
        title: str = "",
        status: Callable[[], str] = str,
        quiet: bool = False,
        tensorboard: bool = False,
        loggers: Sequence[str | Logger] | Loggers = (),
    ) -> None:
        if tensorboard and folder is None:
            raise ValueError("tensorboard needs a folder to write to, such as run_dir")
        self.history: list[Record] = []
        self._folder = None if folder is None else files.absolute(folder)
        self._display, self._title, self._tensorboard = Display(steps, quiet), title, tensorboard
        self._status, self._status_shown = status, ""
        self._loggers = loggers if isinstance(loggers, Loggers) else Loggers(loggers, title, {})
        self._sinks: list[Callable[[Record], None]] = []
        self._returns, self._info = _RecentMean(), defaultdict[str, _RecentMean](_RecentMean)
        self._unread: list[tuple[int, dict[str, torch.Tensor]]] = []
        self._unrecorded: dict[str, list[float]] = defaultdict(list)
        self._next_look, self._exploration = 0.0, Record()
        self._resumed_records: int | None = None

    def __call__(self, ctx: Context) -> Iterator[None]:
        try:
            yield
        finally:
            # Also when a later stage fails, which it may do because of these very updates.
            first = ctx.updates - len(ctx.results) + 1
            self._unread += [
                (number, result.metrics) for number, result in enumerate(ctx.results, first)
            ]
        stats = getattr(ctx, "stats", None)
        if stats is not None and len(stats.returns):
            self._returns.add(float(stats.returns.sum()), len(stats.returns))
            for key, values in stats.final_values().items() if stats.info else ():
                self._info[key].add(float(values.sum()), len(values))
        if ctx.scores or ctx.finished or time.monotonic() >= self._next_look:
            self._look(ctx)

    @contextlib.contextmanager
    def running(self, ctx: Context, stages: object) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            self._sinks = self._open_files(stack, self._folder, ctx.steps) if self._folder else []
            stack.enter_context(self._loggers).start(self._folder)
            self._sinks.append(self._loggers.log)
            stack.enter_context(self._display)
            self._display.say(
                self._title + (f", resumed at {ctx.steps:,} steps" if ctx.steps else "")
            )
            try:
                yield
            except Exception:
                self._read_metrics()
                raise
            self._loggers.was_stopped = ctx.interrupted

    def record(self, ctx: Context) -> None:
        """Log scores that were taken outside any iteration."""
        if ctx.scores:
            self._look(ctx)

    def evaluating(self, steps: int) -> None:
        """Show that an evaluation is under way, and has taken this many steps."""
        self._display.show_evaluation(steps)

    def state_dict(self) -> dict[str, Any]:
        # So that no checkpoint follows a loss that is not finite.
        self._read_metrics()
        return self.position()

    def position(self) -> dict[str, Any]:
        """The state dict, without a look at the metrics that are still unread."""
        return {
            "returns": list(self._returns.groups),
            "info": {key: list(recent.groups) for key, recent in self._info.items()},
            "records": len(self.history),
            "exploration": self._exploration,
            "logged_as": self._loggers.id,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for total, count in state["returns"]:
            self._returns.add(total, count)
        for key, groups in state.get("info", {}).items():
            for total, count in groups:
                self._info[key].add(total, count)
        self._resumed_records, self._exploration = state["records"], state["exploration"]
        self._loggers.id = state.get("logged_as") or self._loggers.id

    def _open_files(
        self, stack: contextlib.ExitStack, folder: Path, steps: int
    ) -> list[Callable[[Record], None]]:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / METRICS
        file = stack.enter_context(open(path, "ab", buffering=0))  # noqa: SIM115
        if self._resumed_records is None and file.tell() and not is_held(folder):
            refuse_to_overwrite(folder)
        # What was logged after the checkpoint is about to be run again.
        self.history, size = read_metrics(path, self._resumed_records or 0)
        file.truncate(size)
        if size and not path.read_bytes().endswith(b"\n"):
            file.write(b"\n")

        def append(record: Record) -> None:
            try:
                file.write(json.dumps(record).encode() + b"\n")
            except OSError as error:
                raise Error(f"could not write {path}: {error.strerror}") from error

        return [append, _tensorboard(stack, folder, steps)] if self._tensorboard else [append]

    def _read_metrics(self) -> None:
        flat = [(at, name, value) for at, each in self._unread for name, value in each.items()]
        values = torch.stack([value.float() for _, _, value in flat]).tolist() if flat else []
        for (number, name, _), value in zip(flat, values, strict=True):
            if not math.isfinite(value):
                raise Error(f"training diverged: {name} is {value} at update {number}")
            self._unrecorded[name].append(value)
        self._unread.clear()

    def _look(self, ctx: Context) -> None:
        self._read_metrics()
        if (status := self._status()) != self._status_shown:
            self._display.say(status)
            self._status_shown = status
        self._next_look = time.monotonic() + _LOOK_SECONDS
        record: Record = {"steps": ctx.steps, "updates": ctx.updates, "seconds": ctx.seconds}
        record |= {f"{part}_seconds": seconds for part, seconds in ctx.seconds_in.items()}
        if isinstance(ctx, OnlineContext):
            # The evaluation at a run's end belongs to no iteration, and so has none of its own.
            self._exploration = ctx.exploration or self._exploration
            record |= {"episodes": ctx.episodes, **self._exploration}
        if isinstance(ctx, OfflineContext):
            record["epoch"] = ctx.epoch
        if self._returns.count:
            record["return"] = self._returns.mean()
        if ctx.evaluation_steps:
            record["evaluation_steps"] = ctx.evaluation_steps
        scores = {name: float(score) for name, score in ctx.scores.items()}
        info = {key: recent.mean() for key, recent in self._info.items()}
        self._display.show(record, info | scores)
        soon = self.history and ctx.seconds < self.history[-1]["seconds"] * (1 + _RECORD_GAP)
        if soon and not (scores or ctx.finished):
            return
        means = {name: math.fsum(values) / len(values) for name, values in self._unrecorded.items()}
        for name, value in (*scores.items(), *means.items(), *info.items()):
            record[f"{name} (metric)" if name in record else name] = value
        self._unrecorded.clear()
        self.history.append(record)
        for sink in self._sinks:
            sink(record)


def _tensorboard(stack: contextlib.ExitStack, folder: Path, steps: int) -> Callable[[Record], None]:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise missing_extra("TensorBoard", "tensorboard") from error
    writer = stack.enter_context(SummaryWriter(str(folder / "tensorboard"), purge_step=steps + 1))

    def write(record: Record) -> None:
        for name in record.keys() - {"steps"}:
            writer.add_scalar(name, record[name], record["steps"])

    return write

"""The stage that records a run's progress."""

import contextlib
import json
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from rlcore import runs
from rlcore.errors import Error, missing_extra
from rlcore.files import PathLike
from rlcore.loop.context import Context, OfflineContext, OnlineContext
from rlcore.loop.display import Display, Record

_RECENT_EPISODES = 100
_LOOK_SECONDS = 0.25
# Records are at least this share of the run so far apart, so that a long run's stay few.
_RECORD_GAP = 0.002


class Log:
    """Shows progress, and keeps records in `history`. Put it before the stages that it watches.

    Four times a second it reads the metrics from their device, and stops the run if one is not
    finite. With a `folder`, records also go to metrics.jsonl there, and on request to TensorBoard.

    Args:
        steps: The length of the run, for the progress bar.
        title: The first line shown.
        status: Gives a further line, which is shown whenever it has changed.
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
    ) -> None:
        if tensorboard and folder is None:
            raise ValueError("tensorboard needs a folder to write to, such as run_dir")
        self.history: list[Record] = []
        self._folder = None if folder is None else Path(folder).resolve()
        self._display, self._title, self._tensorboard = Display(steps, quiet), title, tensorboard
        self._status, self._status_shown = status, ""
        self._sinks: list[Callable[[Record], None]] = []
        self._returns: deque[float] = deque(maxlen=_RECENT_EPISODES)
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
            self._returns.extend(stats.returns[-_RECENT_EPISODES:].tolist())
        if ctx.scores or ctx.finished or time.monotonic() >= self._next_look:
            self._look(ctx)

    @contextlib.contextmanager
    def running(self, ctx: Context, stages: object) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            self._sinks = self._open_files(stack, self._folder, ctx.steps) if self._folder else []
            stack.enter_context(self._display)
            self._display.say(
                self._title + (f", resumed at {ctx.steps:,} steps" if ctx.steps else "")
            )
            try:
                yield
            except Exception:
                self._read_metrics()
                raise
            if ctx.scores and not ctx.interrupted:
                self._look(ctx)

    def state_dict(self) -> dict[str, Any]:
        # So that no checkpoint follows a loss that is not finite.
        self._read_metrics()
        return {
            "returns": list(self._returns),
            "records": len(self.history),
            "exploration": self._exploration,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._returns.extend(state["returns"])
        self._resumed_records, self._exploration = state["records"], state.get("exploration", {})

    def _open_files(
        self, stack: contextlib.ExitStack, folder: Path, steps: int
    ) -> list[Callable[[Record], None]]:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / runs.METRICS
        file = stack.enter_context(open(path, "ab", buffering=0))  # noqa: SIM115
        if self._resumed_records is None and file.tell() and not runs.is_held(folder):
            runs.refuse_to_overwrite(folder)
        # What was logged after the checkpoint is about to be run again.
        kept = path.read_bytes().split(b"\n")[:-1][: self._resumed_records or 0]
        file.truncate(sum(len(line) + 1 for line in kept))
        self.history = runs.read_metrics(path)

        def append(record: Record) -> None:
            try:
                file.write(json.dumps(record).encode() + b"\n")
            except OSError as error:
                raise Error(f"could not write {path}: {error.strerror}") from error

        return [append, _tensorboard(stack, folder, steps)] if self._tensorboard else [append]

    def _read_metrics(self) -> None:
        unread, self._unread = self._unread, []
        flat = [
            (number, name, value) for number, metrics in unread for name, value in metrics.items()
        ]
        values = torch.stack([value.float() for _, _, value in flat]).tolist() if flat else []
        for (number, name, _), value in zip(flat, values, strict=True):
            if not math.isfinite(value):
                raise Error(f"training diverged: {name} is {value} at update {number}")
            self._unrecorded[name].append(value)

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
        if self._returns:
            record["return"] = math.fsum(self._returns) / len(self._returns)
        scores = {name: float(score) for name, score in ctx.scores.items()}
        self._display.show(record, scores)
        soon = self.history and ctx.seconds < self.history[-1]["seconds"] * (1 + _RECORD_GAP)
        if soon and not (scores or ctx.finished):
            return
        means = {name: math.fsum(values) / len(values) for name, values in self._unrecorded.items()}
        for name, value in (*scores.items(), *means.items()):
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

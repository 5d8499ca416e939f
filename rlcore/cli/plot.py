"""`rlcore plot`."""

import dataclasses
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro

from rlcore.base import checks
from rlcore.checkpoints.folder import METRICS, read_metrics
from rlcore.cli.common import parse, require_extra
from rlcore.training.record import RunRecord

_POINTS = 400


@dataclasses.dataclass
class Arguments:
    """Draw learning curves. Runs that differ only in their seed become a mean and its range."""

    run_dirs: tyro.conf.Positional[tuple[Path, ...]]
    """The runs' folders."""
    x: Literal["steps", "seconds"] = "steps"
    """The horizontal axis. Seconds are those spent collecting and learning."""
    y: str = "evaluation"
    """The vertical axis: any name in metrics.jsonl, such as return."""
    out: Path = Path("curves.png")
    """The picture to write: .png, .svg or .pdf."""


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "plot")
    if not parsed.run_dirs:
        raise ValueError("expected the folder of at least one run")
    figure = draw(parsed.run_dirs, parsed.x, parsed.y)
    parsed.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(parsed.out, dpi=150)
    print(f"wrote {parsed.out}")


def draw(folders: tuple[Path, ...], x: str, y: str) -> Any:
    figure = require_extra("matplotlib.figure", "plot").Figure((7, 4.2), layout="constrained")
    axes = figure.subplots()
    groups: dict[str, list[np.ndarray]] = defaultdict(list)
    for folder in {folder.resolve(): folder for folder in folders}.values():
        record, (history, _) = RunRecord.read(folder), read_metrics(folder / METRICS)
        checks.one_of(f"metric in {folder}:", y, {name for entry in history for name in entry})
        env = record.env
        named = {"learner": record.learner, "env": env.name if env else "a dataset"}
        alike = record.settings | named | ({"factory": env.factory} if env else {})
        curve = np.array([(entry[x], entry[y]) for entry in history if y in entry]).T
        groups[json.dumps(alike, sort_keys=True)].append(curve)

    lines = []
    for curves in groups.values():
        grid, values = _on_one_grid(curves)
        mean, low, high = (each(values, 0) for each in (np.nanmean, np.nanmin, np.nanmax))
        (line,) = axes.plot(
            grid, mean, marker="o" if all(c.shape[1] == 1 for c in curves) else None
        )
        axes.fill_between(grid, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        lines.append(line)

    settings = [json.loads(key) for key in groups]
    labels = [
        _label(own, settings, len(curves))
        for own, curves in zip(settings, groups.values(), strict=True)
    ]
    texts = [
        *axes.legend(lines, labels, frameon=False).get_texts(),
        axes.set_xlabel(x),
        axes.set_ylabel(y),
    ]
    for text in texts:
        text.set_parse_math(False)
    axes.xaxis.set_major_formatter(
        require_extra("matplotlib.ticker", "plot").EngFormatter(sep="") if x == "steps" else "{x:g}"
    )
    axes.set_xlim(left=0)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _on_one_grid(curves: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """[curves, points], with NaN before a curve begins and after it ends."""
    ends = np.array([curve[0, [0, -1]] for curve in curves])
    grid = np.union1d(np.linspace(ends.min(), ends.max(), _POINTS), ends)
    values = np.array([np.interp(grid, x, y, np.nan, np.nan) for x, y in curves])
    covered = ~np.isnan(values).all(0)
    return grid[covered], values[:, covered]


def _label(own: dict[str, Any], everyone: list[dict[str, Any]], seeds: int) -> str:
    """Names the settings that tell this group from others of the same learner and env."""
    rivals = [
        other
        for other in everyone
        if (other["learner"], other["env"]) == (own["learner"], own["env"])
    ]
    differing = [
        f"{_short(name)}={value}"
        for name, value in own.items()
        if any(r.get(name) != value for r in rivals)
    ]
    return ", ".join(
        [f"{own['learner']} on {own['env']}", *differing, f"{seeds} seed{'s' * (seeds > 1)}"]
    )


def _short(name: str) -> str:
    """The keyword or attribute alone, out of env_kwargs['g'] or the attribute 'g'."""
    return re.sub(r"(env_kwargs\[|the attribute )'(.*)'\]?", r"\2", name).removeprefix("env's ")

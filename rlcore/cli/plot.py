"""`rlcore plot`."""

import dataclasses
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro

from rlcore import checks, runs
from rlcore.cli.common import parse, require_extra

_POINTS = 400


@dataclasses.dataclass
class Arguments:
    """Draw learning curves. Runs that differ only in their seed become a mean and its range."""

    run_dirs: tyro.conf.Positional[tuple[Path, ...]]
    """The runs' folders."""
    x: Literal["steps", "seconds"] = "steps"
    """Seconds are those spent collecting and learning."""
    y: str = "evaluation"
    """Any name in metrics.jsonl, such as return."""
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
    for folder in folders:
        record, history = runs.RunRecord.read(folder), runs.read_metrics(folder / runs.METRICS)
        checks.one_of(f"metric in {folder}:", y, {name for entry in history for name in entry})
        alike = {"learner": record.learner, "env": record.env, **record.env_kwargs, **record.config}
        groups[json.dumps(alike)].append(np.array([(e[x], e[y]) for e in history if y in e]).T)

    lines = []
    for curves in groups.values():
        # A run that stopped early, as at a score, keeps its last value, so that the mean stays one
        # of all the seeds.
        grid = np.linspace(min(c[0, 0] for c in curves), max(c[0, -1] for c in curves), _POINTS)
        values = np.array([np.interp(grid, *curve) for curve in curves])
        (line,) = axes.plot(grid, values.mean(0), marker="o" if grid[0] == grid[-1] else None)
        axes.fill_between(
            grid, values.min(0), values.max(0), color=line.get_color(), alpha=0.2, linewidth=0
        )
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


def _label(own: dict[str, Any], everyone: list[dict[str, Any]], seeds: int) -> str:
    """Names the settings that tell this group from others of the same learner and env."""
    rivals = [
        other
        for other in everyone
        if (other["learner"], other["env"]) == (own["learner"], own["env"])
    ]
    differing = [
        f"{name}={value}"
        for name, value in own.items()
        if any(r.get(name) != value for r in rivals)
    ]
    return ", ".join(
        [f"{own['learner']} on {own['env']}", *differing, f"{seeds} seed{'s' * (seeds > 1)}"]
    )

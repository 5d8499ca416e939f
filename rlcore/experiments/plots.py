"""Learning curves as a Matplotlib figure."""

import textwrap
from collections.abc import Iterable
from typing import Any

from rlcore.base import checks
from rlcore.base.files import PathLike
from rlcore.checkpoints.folder import METRICS, read_metrics
from rlcore.errors import Error, require_extra
from rlcore.experiments.groups import find_runs, grouped
from rlcore.experiments.statistics import mean_and_range

_LABEL_WIDTH, _LINE_INCHES = 80, 0.16


def draw(folders: Iterable[PathLike], x: str, y: str) -> Any:
    figure = require_extra("matplotlib.figure", "plot").Figure((7, 4.2), layout="constrained")
    axes, lines, labels = figure.subplots(), [], []
    runs = find_runs(folders := list(folders))
    for run in runs:
        if run.status == "unreadable":
            raise Error(run.error)
    if not (groups := grouped(runs, by_length=False)):
        raise Error(f"{' or '.join(map(str, folders))} holds no run")
    for group in groups:
        curves = [curve for run in group.runs if (curve := run.curve(x, y)).size]
        if not curves:
            if finished := group.finished:
                history, _ = read_metrics(finished[0].folder / METRICS)
                known = {name for entry in history for name in entry}
                checks.one_of(f"metric in {finished[0].folder}:", y, known)
            continue
        grid, mean, low, high = mean_and_range(curves)
        (line,) = axes.plot(
            grid, mean, marker="o" if all(c.shape[1] == 1 for c in curves) else None
        )
        axes.fill_between(grid, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        lines.append(line)
        seeds = f"{len(curves)} seed{'s' * (len(curves) > 1)}"
        words = f"{group.learner} on {group.env}", group.differences, seeds
        labels.append(textwrap.fill(", ".join(filter(None, words)), _LABEL_WIDTH))
    if not lines:
        raise Error(f"none of the runs has logged {y!r} yet")

    # Below the axes, since tuned settings make labels that would hide the curves.
    figure.set_figheight(4 + _LINE_INCHES * sum(label.count("\n") + 1.3 for label in labels))
    offset = require_extra("matplotlib.transforms", "plot").ScaledTranslation
    below = {"loc": "upper left", "bbox_to_anchor": (0, 0), "borderaxespad": 0, "borderpad": 0}
    below["bbox_transform"] = axes.transAxes + offset(0, -0.6, figure.dpi_scale_trans)
    texts = [
        *axes.legend(lines, labels, frameon=False, fontsize=9, **below).get_texts(),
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

"""A report as one HTML page, which loads nothing and runs no script."""

import collections
import dataclasses
import math
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from rlcore.errors import Error
from rlcore.experiments import tables
from rlcore.experiments.groups import Group, StoredRun
from rlcore.experiments.statistics import mean_and_range

# As many as the page has colours for. More could not be told apart.
_MOST_CURVES = 8
_POINTS, _TICKS = 80, 5


@dataclasses.dataclass(frozen=True)
class _Axis:
    """Has round numbers as its ticks, and places a value as a percentage of its length."""

    ticks: list[float]
    end: float

    @classmethod
    def over(cls, low: float, high: float) -> "_Axis":
        rough = (high - low or abs(high) or 1) / _TICKS
        unit = 10.0 ** math.floor(math.log10(rough))
        gap = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough)
        first, last = math.floor(low / gap), math.ceil(high / gap)
        ticks = [gap * n for n in range(first - (first == last), last + 1 + (first == last))]
        # A run ends just past a round number, which should not cost a whole gap.
        if len(ticks) > 3 and high - ticks[-2] < gap / 2:
            return cls(ticks[:-1], high)
        return cls(ticks, ticks[-1])

    def place(self, values: Any) -> Any:
        return 100 * (values - self.ticks[0]) / (self.end - self.ticks[0])

    def marks(self) -> list[tuple[float, str]]:
        return [(round(self.place(tick), 2), _short(tick)) for tick in self.ticks]


def as_html(groups: list[Group], troubled: list[StoredRun]) -> str:
    by_env = collections.defaultdict[str, list[Group]](list)
    for group in groups:
        by_env[group.env].append(group)
    source = (resources.files(__package__) / "page.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    return template.render(
        sections=[_section(env, own) for env, own in by_env.items()],
        headings=tables.HEADINGS,
        numeric=tables.NUMERIC,
        troubles=list(map(tables.trouble, troubled)),
    )


def _section(env: str, groups: list[Group]) -> dict[str, Any]:
    """An env's groups, best first, and the curves of the first few."""
    bands = {at: _band(group) for at, group in enumerate(groups[:_MOST_CURVES])}
    drawn = {at: band for at, band in bands.items() if band is not None}
    section = {"env": tables.printable(env), "rows": list(map(tables.row, groups)), "curves": {}}
    if not drawn:
        return section
    every = np.concatenate(list(drawn.values()), 1)
    across, up = _Axis.over(0, every[0].max()), _Axis.over(every[2].min(), every[3].max())

    def points(x: NDArray[Any], y: NDArray[Any]) -> str:
        places = zip(across.place(x), 100 - up.place(y), strict=True)
        return " ".join(f"{left:.2f},{top:.2f}" for left, top in places)

    curves = {
        # The last point is repeated, so that a curve of one point is drawn as a dot.
        at: (
            f"{points(x, mean)} {points(x[-1:], mean[-1:])}",
            f"{points(x, low)} {points(x[::-1], high[::-1])}",
        )
        for at, (x, mean, low, high) in drawn.items()
    }
    return section | {"curves": curves, "across": across.marks(), "up": up.marks()}


def _band(group: Group) -> NDArray[Any] | None:
    curves = []
    for run in group.runs:
        try:
            curves.append(run.curve())
        except (Error, OSError):
            # Its score is in another file, and is still in the table.
            continue
    curves = [curve for curve in curves if curve.size]
    return mean_and_range(curves, _POINTS) if curves else None


def _short(number: float) -> str:
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(number) >= unit:
            return f"{number / (1e3 if suffix == 'k' else unit):g}{suffix}"
    return f"{number:g}"

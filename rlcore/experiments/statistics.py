"""Scores and learning curves over seeds."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlcore.base.formatting import rounded

_RESAMPLES, _POINTS = 2000, 400


@dataclasses.dataclass(frozen=True)
class Score:
    """The interquartile mean of several runs' scores, and its 95% bootstrap interval."""

    iqm: float
    low: float | None
    """The interval's lower end. A single run has no interval."""
    high: float | None

    @classmethod
    def of(cls, scores: Sequence[float]) -> "Score":
        middle = float(interquartile_mean(scores))
        if len(scores) < 2:
            return cls(middle, None, None)
        # It takes most of a second to import.
        from scipy import stats

        low, high = stats.bootstrap(
            (np.sort(scores),),
            interquartile_mean,
            n_resamples=_RESAMPLES,
            method="percentile",
            rng=np.random.default_rng(0),
        ).confidence_interval
        return cls(middle, float(low), float(high))

    def is_above(self, other: "Score") -> bool:
        """Whether it is higher, and one of the two lies outside the other's interval."""
        if self.low is None or other.high is None:
            return self.iqm > other.iqm
        return self.iqm > other.iqm and (self.iqm > other.high or self.low > other.iqm)

    @property
    def interval(self) -> str:
        if self.low is None or self.high is None:
            return ""
        return f"{rounded(self.low)} to {rounded(self.high)}"

    def __str__(self) -> str:
        return rounded(self.iqm) + (f" ({self.interval})" if self.interval else "")


def interquartile_mean(values: ArrayLike, axis: int = -1) -> Any:
    """The mean without the lowest and the highest quarter, each rounded down to whole values."""
    ordered = np.moveaxis(np.sort(values, axis), axis, -1)
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(-1)


def mean_and_range(curves: Sequence[NDArray[Any]], points: int = _POINTS) -> NDArray[Any]:
    """[4, points]: x, and the mean, least and greatest y of the curves [2, n] that reach it."""
    ends = np.array([curve[0, [0, -1]] for curve in curves])
    grid = np.union1d(np.linspace(ends.min(), ends.max(), points), ends)
    values = np.array([np.interp(grid, x, y, np.nan, np.nan) for x, y in curves])
    covered = ~np.isnan(values).all(0)
    spread = (each(values[:, covered], 0) for each in (np.nanmean, np.nanmin, np.nanmax))
    return np.array([grid[covered], *spread])

"""The spaces of a dataset that comes without any."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rlcore.data.nest import Nest
from rlcore.data.spec import Space

# Rounding errors that call for float64: as a share of a feature's range, and in its own units.
_SHARE_OF_RANGE, _PART_OF_A_UNIT = 1e-5, 0.25


def space_of(column: Nest, is_action: bool) -> Space:
    """A space that holds every row of a column of observations or actions."""
    if isinstance(column, dict):
        return spaces.Dict({key: space_of(part, is_action) for key, part in column.items()})
    if isinstance(column, tuple):
        return spaces.Tuple([space_of(part, is_action) for part in column])
    shape, dtype, single = column.shape[1:], column.dtype, math.prod(column.shape[1:]) == 1
    if dtype.kind != "f" and single and is_action:
        low = min(int(column.min()), 0)
        return spaces.Discrete(int(column.max()) - low + 1, start=low)
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return spaces.Box(low, high, shape, dtype.name)
    real = np.float64 if _needs_float64(column) else np.float32
    if not is_action:
        return spaces.Box(-np.inf, np.inf, shape, real)
    if single and (column == np.round(column)).all():
        raise ValueError(
            "actions are whole numbers saved as floats, which may be discrete or not; pass a spec"
        )
    reach = np.abs(column).max(0, where=np.isfinite(column), initial=1).astype(real)
    return spaces.Box(-reach.reshape(shape or (1,)), reach.reshape(shape or (1,)), dtype=real)


def _needs_float64(column: NDArray[Any]) -> bool:
    """Whether float32 would blur a feature, as it does small steps far from 0."""
    if column.dtype.itemsize <= 4:
        return False
    finite = np.isfinite(column)
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.abs(column - column.astype(np.float32)).max(0, where=finite, initial=0)
        spread = column.max(0, where=finite, initial=-np.inf)
        spread -= column.min(0, where=finite, initial=np.inf)
    blurred = (spread > 0) & (error > _SHARE_OF_RANGE * spread)
    return bool((blurred | (error > _PART_OF_A_UNIT)).any())

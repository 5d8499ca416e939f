"""What a collector counts."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True, eq=False)
class Stats:
    """The steps that one call took, and an entry for each episode that it finished."""

    steps: int
    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    info: dict[str, NDArray[Any]]
    """Each of the pool's `info_keys` on the episode's last step, with its mask."""
    policy_seconds: float
    """How much of the call went to choosing actions."""

    def final_values(self) -> dict[str, NDArray[np.float64]]:
        """For each of the `info_keys` that is one number, its finite values at episode ends."""
        numbers = (key for key, each in self.info.items() if each.ndim == 1)
        given = {k: self.info[k][self.info[f"_{k}"]] for k in numbers if f"_{k}" in self.info}
        finite = {key: each[np.isfinite(each)].astype(np.float64) for key, each in given.items()}
        return {key: values for key, values in finite.items() if len(values)}

import numpy as np
from gymnasium import spaces

import rlcore

SCALARS = rlcore.Spec(spaces.Box(0, 2**40, (), np.int64), spaces.Discrete(5))


def add(buffer, obs, next_obs, reward=1, terminated=False, truncated=False, **more):
    buffer.add(
        obs=obs,
        action=0,
        reward=reward,
        terminated=terminated,
        truncated=truncated,
        next_obs=next_obs,
        **more,
    )


def rows_by_obs(buffer):
    """Every row that a small buffer gives."""
    batch = buffer.sample(2000)
    return {
        int(obs): batch[row]
        for obs, row in zip(*np.unique(batch.obs, return_index=True), strict=True)
    }

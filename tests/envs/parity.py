"""Steps a native pool beside Python envs, and requires the same of both."""

import gymnasium
import numpy as np

import rlcore
from rlcore.data.nest import leaves

SEEDS = [0, 1, 2**64 - 1]


def require_same_steps(ours, theirs, steps, tolerance=0.0):
    """Returns the number of terminations and of truncations."""
    assert (ours.native, theirs.native, ours.spec) == (True, False, theirs.spec)
    assert ours.time_limit == theirs.time_limit
    found, expected = (
        vars(rlcore.Collector(None, envs, seed=0).rollout(steps)) for envs in (ours, theirs)
    )
    assert found.keys() == expected.keys()
    for name in found:
        for one, other in zip(leaves(found[name]), leaves(expected[name]), strict=True):
            assert one.dtype == other.dtype
            slack = max(tolerance, 2e-6) if name == "reward" else tolerance
            np.testing.assert_allclose(one, other, rtol=slack, atol=slack, err_msg=name)
    return found["terminated"].sum(), found["truncated"].sum()


def require_twin(name, kwargs, steps, tolerance=0.0, **options):
    options |= {"seed": SEEDS, "env_kwargs": kwargs}
    with (
        rlcore.make(name, len(SEEDS), native=True, workers=2, **options) as ours,
        rlcore.make(name, len(SEEDS), native=False, workers=0, **options) as theirs,
    ):
        first = gymnasium.make(name, **kwargs[0] if isinstance(kwargs, list) else kwargs)
        np.testing.assert_allclose(ours.reset().obs[0], first.reset(seed=0)[0], atol=tolerance)
        theirs.reset()
        return require_same_steps(ours, theirs, steps, tolerance)

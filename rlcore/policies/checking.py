"""Holds what a policy is given to the checks that a pool's observations pass."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from rlcore import _core
from rlcore.compute.guards import Unwatched
from rlcore.compute.switch import is_tracing
from rlcore.data.nest import Nest, leaves, map_leaves
from rlcore.data.spec import Space, Spec, obs_layout
from rlcore.nets.preprocessor import Preprocessor


class ObsCheck(Unwatched):
    """Raises ValueError for NaN, a discrete value out of range, or a wrong shape or type."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._layout = spec, obs_layout(spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return ObsCheck, (self._spec,)

    def __call__(self, obs: Nest, rows: int, inputs: Preprocessor) -> None:
        """`obs` is a nest of arrays or tensors, each with this many rows."""
        if isinstance(obs, dict | tuple | Tensor):
            # Keys that the policy does not read are no concern of it.
            obs = map_leaves(lambda _, leaf: leaf, inputs.spaces, obs)
            if isinstance(first := next(leaves(obs)), Tensor):
                if not _has_values(first) or _passes_on_device(inputs, obs):
                    return
                obs = map_leaves(_on_host, obs)
        _core.check_rows(self._layout, obs, rows)
        inputs.check(obs)


def _has_values(tensor: Tensor) -> bool:
    """Whether a tensor can be read, as it cannot in a trace, a transform or a CUDA capture."""
    return not (
        is_tracing()
        or tensor.is_meta
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def _passes_on_device(inputs: Preprocessor, obs: Nest) -> bool:
    """Spares a GPU the download of Box leaves, which may be large images."""

    def passes(space: Space, leaf: Tensor) -> bool:
        return isinstance(space, spaces.Box) and not leaf.is_cpu and not leaf.isnan().any()

    return not inputs.checks_on_host and all(leaves(map_leaves(passes, inputs.spaces, obs)))


def _on_host(leaf: Tensor) -> Any:
    return (leaf.float() if leaf.dtype is torch.bfloat16 else leaf).numpy(force=True)

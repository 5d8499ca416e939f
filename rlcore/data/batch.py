"""Named arrays that share their leading axes."""

import math
from collections.abc import ItemsView, KeysView, Mapping
from typing import Any, Self

import numpy as np

from rlcore.data.nest import Nest, leaves, map_leaves, take

RESUMED_STATE = "resumed_state"
"""The field of a multi-agent rollout that has the policy's state before each step."""


class Batch:
    """Named arrays, or nests of them, that all start with the axes `shape`.

    `batch.obs` and `batch["obs"]` read a field; any other index applies to the leading axes of
    every field. `shape` defaults to the first axis alone.
    """

    __slots__ = ("__dict__", "shape")
    shape: tuple[int, ...]

    def __init__(
        self,
        fields: Mapping[str, Nest] | None = None,
        /,
        *,
        shape: tuple[int, ...] | None = None,
        **named: Nest,
    ) -> None:
        for name, value in {**(fields or {}), **named}.items():
            if hasattr(type(self), name):
                raise ValueError(f"a Batch field cannot be called {name!r}")
            value = map_leaves(lambda x: x if hasattr(x, "shape") else np.asarray(x), value)
            for leaf in leaves(value):
                shape = tuple(leaf.shape[:1] if shape is None else shape)
                if tuple(leaf.shape[: len(shape)]) != shape:
                    raise ValueError(
                        f"{name} has shape {tuple(leaf.shape)}, expected it to start with {shape}"
                    )
            vars(self)[name] = value
        self.shape = (0,) if shape is None else shape

    @classmethod
    def unchecked(cls, fields: dict[str, Nest], shape: tuple[int, ...]) -> Self:
        """Adopt fields that are known to start with `shape`."""
        batch = cls.__new__(cls)
        batch.__dict__ = fields
        batch.shape = shape
        return batch

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the batch has no field {name!r}, only {', '.join(vars(self))}")

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return vars(self)[index]
        # Indexing an array of the leading shape alone refuses an index that reaches past it.
        shape = np.broadcast_to(False, self.shape)[index].shape
        parts = index if isinstance(index, tuple) else (index,)
        if any(part is Ellipsis for part in parts):
            raise IndexError("a Batch cannot be indexed with ..., since its fields differ in rank")
        return self._like(take(vars(self), index), shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single row has no length")
        return self.shape[0]

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def keys(self) -> KeysView[str]:
        return vars(self).keys()

    def items(self) -> ItemsView[str, Nest]:
        return vars(self).items()

    def flatten(self) -> "Batch":
        """Merge the leading axes into one."""
        rows, depth = math.prod(self.shape), len(self.shape)
        merged = map_leaves(lambda x: x.reshape(rows, *x.shape[depth:]), vars(self))
        return self._like(merged, (rows,))

    def _like(self, fields: dict[str, Nest], shape: tuple[int, ...]) -> "Batch":
        return (Recorded if isinstance(self, Recorded) else Batch).unchecked(fields, shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(vars(self))}, shape={self.shape})"


class Recorded(Batch):
    """Steps from a collector. Beyond the transitions, replay keeps only what it declares."""

    __slots__ = ()


class Rollout(Recorded):
    """Steps shaped [T, N], with the policy's `state` [N] as it was for the first of them."""

    __slots__ = ("breaks", "state")
    state: Nest
    breaks: Any
    """The flat indices of the steps that the next row does not follow, if a learner sets them."""


class Sample(Batch):
    """Rows drawn from replay, with the `gamma` that their rewards and discounts hold."""

    __slots__ = ("gamma", "n_step_and_burn_in")
    gamma: float
    n_step_and_burn_in: tuple[int, int]
    """The buffer's n_step and longest burn-in, which cannot be told from the arrays."""

    def _like(self, fields: dict[str, Nest], shape: tuple[int, ...]) -> "Sample":
        sample = Sample.unchecked(fields, shape)
        sample.gamma, sample.n_step_and_burn_in = self.gamma, self.n_step_and_burn_in
        return sample

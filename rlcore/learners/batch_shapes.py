"""The names, shapes and dtypes of a batch's fields."""

import contextlib
from typing import Any

from rlcore import _core
from rlcore.data.batch import Batch, Rollout
from rlcore.data.nest import Nest, map_leaves

_KEPT = 64


class BatchSignatures:
    """A set of batch signatures: field names, shapes and dtypes. A copy of it starts empty."""

    def __init__(self) -> None:
        self._all: list[Any] = []
        # The latest, in the form that is quickest to compare.
        self._latest: _core.Signature | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchSignatures, ()

    def has(self, batch: Batch) -> bool:
        if self._latest is not None and self._latest.match(_contents(batch)) is not None:
            return True
        if found := _form(batch) in self._all:
            self._expect(batch)
        return found

    def add(self, batch: Batch) -> None:
        self._all = [_form(batch), *self._all[: _KEPT - 1]]
        self._expect(batch)

    def _expect(self, batch: Batch) -> None:
        # A signature takes only arrays.
        with contextlib.suppress(TypeError):
            self._latest = _core.Signature(_contents(batch))


def check_shapes(batch: Batch, row_shapes: dict[str, Nest], *, flat: bool) -> None:
    """Raise ValueError unless the batch has rows, and those of each named field have its shape.

    Shapes are lists, in the field's nesting. The rows of a `flat` batch lie along one axis.
    """
    if not batch.shape or 0 in batch.shape:
        raise ValueError(f"the batch has shape {batch.shape}, expected at least one row")
    leading = batch.shape[:1] if flat else batch.shape
    for name in (name for name in row_shapes if name in batch):
        expected = map_leaves(lambda row: [*leading, *row], row_shapes[name])
        came = map_leaves(lambda leaf: list(getattr(leaf, "shape", ())), batch[name])
        if came != expected:
            came, expected = (map_leaves(tuple, each) for each in (came, expected))
            raise ValueError(f"{name} has shape {came}, expected {expected}")


def _contents(batch: Batch) -> Nest:
    return vars(batch), getattr(batch, "state", None) if isinstance(batch, Rollout) else None


def _form(batch: Batch) -> Any:
    def describe(leaf: Any) -> list[Any]:
        return [type(leaf), getattr(leaf, "shape", None), getattr(leaf, "dtype", None)]

    return batch.shape, map_leaves(describe, _contents(batch))

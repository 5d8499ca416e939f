"""Takes a batch through a learner's `prepare`, `step` and `observe`, captured for its device."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlcore import compute
from rlcore.compute.cpu.execution import joined
from rlcore.compute.guards import Unwatched
from rlcore.data.batch import Batch, Rollout
from rlcore.data.nest import Nest, leaves, map_leaves
from rlcore.learners.batch_shapes import BatchSignatures
from rlcore.learners.optimizers import Optimizers
from rlcore.learners.rebinding import ModuleTracker
from rlcore.policies import NetworkPolicy

_BY_FIRST_AXIS = slice(1), slice(1), None, None


@dataclass(frozen=True)
class Update:
    """What one gradient step or one call of `update` gives, as tensors on the learner's device."""

    metrics: dict[str, Tensor]
    priorities: Tensor | None = None
    """One per row of the batch, from learners that train on replay."""


class Trainable(nn.Module):
    """The part of a learner that an update runs. `Learner` describes each method."""

    config: Any
    policy: NetworkPolicy
    device: torch.device
    generator: torch.Generator
    in_minibatches: bool
    updater: "UpdateRunner"

    def prepare(self, batch: Batch) -> Mapping[str, Nest]:
        raise NotImplementedError

    def step(self, batch: Batch) -> Update:
        raise NotImplementedError

    def observe(self, batch: Batch) -> None:
        raise NotImplementedError


class UpdateRunner(Unwatched):
    """A learner's count of updates, and the captures of each part of one."""

    def __init__(self) -> None:
        self.count = 0
        self.optimizers: Optimizers | None = None
        """The learner's optimisers, or None if its attributes have changed since the last look."""
        self.tracker: ModuleTracker | None = None
        """The tracker of the learner's modules, once the learner has been built."""
        self.accepted = BatchSignatures()
        """The forms of the batches that have been learned from."""
        self._whole = compute.OnCpu(_update, gradients=True, collective=True, refresh=_refresh)
        self._prepare = compute.OnCpu(_prepare, collective=True, refresh=_refresh)
        self._step = compute.OnCpu(_step_on_rows, gradients=True, collective=True)
        self._observe = compute.OnCpu(_observe, collective=True)
        self._graphs = compute.OnCuda(_update, gradients=True, collective=True, refresh=_refresh)

    @property
    def statuses(self) -> dict[str, str]:
        """How each part last ran."""
        parts = {"update": self._whole, "preparation": self._prepare, "step": self._step}
        parts |= {"statistics": self._observe}
        found = {name: part.status for name, part in parts.items() if part.status}
        return found | ({"update": self._graphs.status} if self._graphs.status else {})

    def is_multiple(self, period: int, offset: int) -> bool:
        return (self.count - offset) % period == 0

    def refresh(self, learner: Trainable) -> None:
        """Bring the optimisers and targets up to date with the learner's modules."""
        if self.tracker is not None:
            self.tracker.refresh(learner)

    def __call__(self, learner: Trainable, batch: Batch) -> Update:
        self.count += 1
        try:
            return self._run(learner, batch)
        except Exception:
            self.count -= 1
            raise

    def _run(self, learner: Trainable, batch: Batch) -> Update:
        bf16, state, breaks = learner.config.bf16, None, None
        if isinstance(batch, Rollout):
            state, breaks = getattr(batch, "state", None), getattr(batch, "breaks", None)
        # An array with no items tells the traced code the batch's shape.
        given = vars(batch), state, breaks, _marker(batch.shape)
        if self._graphs.suits(learner, learner.device):
            return Update(
                *self._graphs(learner, given, learner.device, bf16, learner.config.capture)
            )
        rows = _rows(learner, batch.shape)
        if not (learner.in_minibatches and self._whole.usable()):
            return Update(*self._whole(learner, given, rows, bf16))
        table = map_leaves(_array, self._prepare(learner, given, rows, bf16))
        metrics = [
            self._step.each(learner, table, indices, bf16)
            for indices in _minibatches(learner, _orders(learner, table).numpy(), batch.shape)
        ]
        self._observe(learner, given, rows, bf16)
        return Update(_means(metrics))


def _refresh(learner: Trainable) -> None:
    tracker = learner.updater.tracker
    assert tracker is not None
    tracker.refresh(learner)
    tracker.require_trainable(learner)


@functools.lru_cache(16)
def _marker(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    return np.empty((*shape, 0), np.uint8)


def _rows(learner: Trainable, shape: tuple[int, ...]) -> tuple[slice | None, ...]:
    """The axes that are a batch's rows: a rollout's envs with a memory, and else all its steps."""
    if len(shape) == 1:
        return _BY_FIRST_AXIS
    return slice(1, 2) if learner.policy.recurrent else slice(len(shape)), slice(1), None, None


def _array(tensor: Tensor) -> Any:
    return tensor if tensor.dtype is torch.bfloat16 else np.ascontiguousarray(tensor.numpy())


def _orders(learner: Trainable, table: Nest) -> Tensor:
    """[epochs, rows]: a shuffle for each."""
    count, epochs = len(next(leaves(table))), range(getattr(learner.config, "epochs", 1))
    return torch.stack([torch.randperm(count, generator=learner.generator) for _ in epochs])


def _minibatches(learner: Trainable, orders: Any, shape: tuple[int, ...]) -> Iterator[Any]:
    """Tables of indices, each row of which is a minibatch of about `batch_size` steps."""
    count = orders.shape[1]
    size = min(max(learner.config.batch_size * count // math.prod(shape), 1), count)
    whole = count // size * size
    if whole == count:
        yield orders.reshape(-1, size)
    for order in orders if whole < count else ():
        yield order[:whole].reshape(-1, size)
        yield order[None, whole:]


def _means(metrics: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    every = metrics[0] if len(metrics) == 1 else joined(metrics)
    return {name: values.mean(0) for name, values in every.items()}


# The functions below are what is traced. All that they are given is tensors.


def _batch(fields: dict[str, Nest], state: Nest, breaks: Tensor | None, marker: Tensor) -> Batch:
    batch = Rollout.unchecked(dict(fields), tuple(marker.shape[:-1]))
    batch.state, batch.breaks = state, breaks
    return batch if batch.shape[1:] else Batch.unchecked(vars(batch), batch.shape)


@contextlib.contextmanager
def _training(learner: Trainable) -> Iterator[None]:
    learner.train()
    try:
        yield
    finally:
        learner.eval()


def _step(learner: Trainable, batch: Batch) -> tuple[dict[str, Tensor], Tensor | None]:
    with _training(learner):
        update = learner.step(batch)
    if not isinstance(update, Update):
        raise TypeError(f"{type(learner).__name__}.step returned {update!r}, expected an Update")
    metrics = {name: _reported(value, learner) for name, value in update.metrics.items()}
    return metrics, None if update.priorities is None else _reported(update.priorities, learner)


def _reported(value: Any, learner: Trainable) -> Tensor:
    tensor = (
        value.detach()
        if isinstance(value, Tensor)
        else torch.full((), value, device=learner.device)
    )
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _observe(learner: Trainable, *given: Any) -> tuple[()]:
    with torch.no_grad():
        learner.observe(_batch(*given))
    return ()


def _prepare(learner: Trainable, *given: Any) -> dict[str, Nest]:
    with torch.no_grad(), _training(learner):
        return dict(Batch(learner.prepare(_batch(*given))).items())


def _step_on_rows(learner: Trainable, table: Nest, chosen: Tensor) -> dict[str, Tensor]:
    rows = map_leaves(lambda column: column.index_select(0, chosen), table)
    return _step(learner, Batch.unchecked(rows, (len(chosen),)))[0]


def _update(learner: Trainable, *given: Any) -> Nest:
    """A whole update. If it has minibatches, a CPU captures its parts and repeats the step."""
    if not learner.in_minibatches:
        _observe(learner, *given)
        return _step(learner, _batch(*given))
    table = _prepare(learner, *given)
    shapes = map_leaves(lambda column: range(len(column)), table)
    orders = compute.drawn(lambda: _orders(learner, shapes), learner.generator, learner.device)
    metrics = [
        {name: value[None] for name, value in _step_on_rows(learner, table, chosen).items()}
        for indices in _minibatches(learner, orders, tuple(given[-1].shape[:-1]))
        for chosen in indices
    ]
    _observe(learner, *given)
    return _means(metrics), None

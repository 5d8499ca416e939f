"""The arguments that turn on a buffer's features."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from rlcore.base import checks
from rlcore.data import masks
from rlcore.data.nest import Nest, leaves, map_leaves
from rlcore.data.spec import Spec


@dataclass(frozen=True)
class Prioritized:
    """Draw rows in proportion to (priority + eps)^alpha, with weights (N P)^-beta.

    Weights are divided by the largest in the batch, or with `normalize="buffer"` by the largest
    that any stored row would get. A new row has the largest priority seen so far, at first 1.
    With `beta_steps`, beta moves linearly to `beta_end` as that many steps are added.
    """

    alpha: float = 0.6
    beta: float = 0.4
    eps: float = 1e-6
    normalize: Literal["batch", "buffer"] = "batch"
    beta_steps: int | None = None
    beta_end: float = 1.0

    def __post_init__(self) -> None:
        checks.fields(self, checks.fraction, "alpha", "beta", "beta_end")
        checks.fields(self, lambda name, value: checks.number(name, value, 1e-30, 1e30), "eps")
        checks.one_of("normalize", self.normalize, ("batch", "buffer"))
        if self.beta_steps is not None:
            checks.fields(self, checks.integer, "beta_steps")


@dataclass(frozen=True, eq=False)
class Sequences:
    """Sample `length` steps at a time, after up to `burn_in` earlier ones.

    One starts every `stride` steps of an episode, by default `length`. `state` is a policy's
    `initial_state(1)`: it declares the recurrent state, and stands in where none is given.
    """

    length: int
    burn_in: int = 0
    stride: int | None = None
    state: Nest = None

    def __post_init__(self) -> None:
        length = checks.integer("length", self.length, 1, 2**20)
        stride = length if self.stride is None else checks.integer("stride", self.stride, 1, length)
        burn_in = checks.integer("burn_in", self.burn_in, 0, 2**20)
        state = None if self.state is None else map_leaves(np.array, self.state)
        if state is not None and any(leaf.shape[:1] != (1,) for leaf in leaves(state)):
            raise ValueError("state must have one row in every array, as initial_state(1) has")
        vars(self).update(length=length, stride=stride, burn_in=burn_in, state=state)


@dataclass(frozen=True, eq=False)
class Field:
    """An extra value for each step. Steps that are given none have `default`."""

    shape: tuple[int, ...] = ()
    dtype: DTypeLike = np.float32
    default: Any = 0

    def __post_init__(self) -> None:
        if not isinstance(self.shape, tuple | list):
            raise TypeError(f"shape is {self.shape!r}, expected a tuple such as (4,) or ()")
        shape = tuple(checks.integer("shape", extent) for extent in self.shape)
        dtype = np.dtype(self.dtype)
        if dtype.kind not in "biuf":
            raise TypeError(f"dtype is {dtype}, expected a bool, an integer or a float")
        default = np.array(self.default).astype(dtype)
        if dtype.kind != "f" and not np.array_equal(default, self.default):
            raise ValueError(f"default is {self.default!r}, which {dtype} cannot hold")
        if default.shape not in ((), shape):
            raise ValueError(f"default has shape {default.shape}, expected () or {shape}")
        vars(self).update(shape=shape, dtype=dtype, default=np.broadcast_to(default, shape).copy())


def mask_fields(spec: Spec) -> dict[str, Field]:
    """Where replay keeps the action masks that an env gives in its info."""
    if not (width := masks.width(spec.action_space)) or masks.in_observation(spec):
        return {}
    return dict.fromkeys((masks.KEY, masks.NEXT_KEY), Field((width,), np.int8, 1))


@dataclass(frozen=True)
class RateLimit:
    """Makes writers and samplers in different threads or processes wait for each other.

    After `warm_up` added steps, `samples_per_insert` steps are sampled for each one added. Writers
    may be `slack` steps ahead of that. A wait longer than `timeout` seconds raises Error.
    """

    samples_per_insert: float
    warm_up: int = 1000
    slack: int = 1000
    timeout: float = 60.0

    def __post_init__(self) -> None:
        checks.fields(self, checks.positive, "samples_per_insert", "timeout")
        checks.fields(self, checks.count, "warm_up", "slack")

"""The terms in which a MuJoCo task is described. src/envs/mujoco.h says what each means."""

import dataclasses
import enum
import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True)
class Span:
    at: int
    count: int


class Kind(enum.IntEnum):
    PLAIN, SINE, COSINE, DIFFERENCE = range(4)


@dataclasses.dataclass(frozen=True)
class Reading:
    span: Span
    low: float = -math.inf
    high: float = math.inf
    kind: Kind = Kind.PLAIN
    other: int = 0


@dataclasses.dataclass(frozen=True)
class Bound:
    span: Span
    low: float = -math.inf
    high: float = math.inf
    closed: bool = False


@dataclasses.dataclass(frozen=True)
class Cost:
    reading: Reading
    weight: float
    least: float = -math.inf
    most: float = math.inf
    centre: float = 0
    root: bool = False


@dataclasses.dataclass(frozen=True)
class Goal:
    at: int
    x_low: float
    x_high: float
    y_low: float
    y_high: float
    least_norm: float = -math.inf
    most_norm: float = math.inf


@dataclasses.dataclass(kw_only=True)
class Task:
    position: Span
    velocity: Span
    control: Span
    frame_skip: int
    seconds: float
    first_position: list[float]
    first_velocity: list[float]
    position_noise: float
    velocity_noise: float
    observation: list[Reading] = dataclasses.field(default_factory=list)
    needs_contact_forces: bool = False
    draws_position: bool = True
    normal_velocity: bool = False
    goal: Sequence[Goal] = ()
    still_joints: int = 0
    health: Sequence[Bound] = ()
    ends_when_unhealthy: bool = True
    tracked: Sequence[tuple[int, float]] = ()
    tracked_divisor: float = 1
    speed_weight: float = 0
    position_weight: float = 0
    healthy_reward: float = 0
    action_weight: float = 0
    costs: Sequence[Cost] = ()

    @property
    def obs_size(self) -> int:
        return sum(reading.span.count for reading in self.observation)


class Spans:
    """Finds a slice of one of an mjData's arrays by its address, so that no layout is assumed."""

    def __init__(self, data: Any) -> None:
        self._origin = data.qpos.ctypes.data

    def __call__(self, view: NDArray[Any], count: int | None = None) -> Span:
        """With `count`, a model that has not that many there is refused."""
        if view.dtype != "f8" or not view.flags.c_contiguous or count not in (None, view.size):
            raise ValueError("the model lacks a part that the task reads")
        return Span(
            (view.ctypes.data - self._origin) // view.itemsize if view.size else 0, view.size
        )

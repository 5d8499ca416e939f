"""What the pool needs to know of a native env, wherever its code came from."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from rlcore import _core
from rlcore.base import checks
from rlcore.data.nest import Nest
from rlcore.data.spec import Space, leaf_spaces

VALUE = "value"
"""The one field of the record of a space, which holds the space's own array or record."""

_NO_INFO = np.dtype([])


@dataclasses.dataclass(frozen=True, kw_only=True)
class NativeEnv:
    """An env's spaces, its functions by address, and the sizes of what the pool keeps for it."""

    name: str
    observation_space: Space
    action_space: Space
    time_limit: int | None
    step: int
    reset: int
    step_nanoseconds: float
    draw: int = 0
    picture_shape: tuple[int, ...] = (0, 0, 3)
    state_size: int = 0
    object_bytes: int = 0
    obs_record: np.dtype[Any] | None = None
    """Where the env's own layout of a Dict differs from that of `record_of`."""
    info_record: np.dtype[Any] = _NO_INFO
    parameters: Mapping[str, float] = dataclasses.field(default_factory=dict)
    reset_options: Mapping[str, float] = dataclasses.field(default_factory=dict)
    tables: tuple[str, ...] = ()
    trusted: bool = False
    """Its results need no checks."""

    @classmethod
    def of(cls, kind: _core.EnvType, *, trusted: bool = False) -> Self:
        """From a C++ env's own description."""
        fields = kind.obs_fields
        return cls(
            name=kind.id,
            observation_space=_observation_space(kind),
            action_space=_action_space(kind),
            time_limit=kind.time_limit or None,
            step=kind.step,
            reset=kind.reset,
            step_nanoseconds=kind.step_nanoseconds,
            draw=kind.draw,
            picture_shape=(kind.picture_height, kind.picture_width, 3),
            state_size=kind.state_size,
            object_bytes=kind.object_bytes,
            obs_record=np.dtype([(VALUE, _struct(fields, kind.obs_bytes))]) if fields else None,
            info_record=_struct(kind.info_fields, kind.info_bytes),
            parameters=kind.parameters,
            reset_options=kind.reset_options,
            tables=tuple(kind.tables),
            trusted=trusted,
        )

    @property
    def picture_bytes(self) -> int:
        return math.prod(self.picture_shape)

    @property
    def record_bytes(self) -> int:
        return record_of(self.observation_space).itemsize + self.info_record.itemsize

    def layouts(self, info: Mapping[str, Space]) -> list[_core.RecordLayout]:
        """Those of the observation, the action, and these keys of the info."""
        fields: Any = self.info_record.fields
        wanted = []
        for key, space in info.items():
            if not fields:
                raise ValueError(f"info_keys has {key!r}, but {self.name} gives no info")
            checks.one_of(f"info key of {self.name}:", key, fields)
            if math.prod(space.shape or ()) != math.prod(shape := fields[key][0].shape):
                raise ValueError(
                    f"info[{key!r}] of {self.name} has shape {shape}, expected {space.shape}; "
                    "info_keys={name: space} declares a value's shape and dtype"
                )
            wanted.append(_part(f"info[{key!r}]", fields[key][0], fields[key][1], space))
        return [
            _layout("obs", self.observation_space, self.obs_record),
            _layout("action", self.action_space, None),
            _core.RecordLayout(self.info_record.itemsize if info else 0, wanted),
        ]


def record_of(space: Space) -> np.dtype[Any]:
    """One value of the space, laid out as C would. A Tuple's fields are f0, f1 and so on."""

    def dtype_of(nest: Nest) -> Any:
        if not isinstance(nest, dict | tuple):
            return np.dtype((nest.dtype, nest.shape))
        return np.dtype([(name, dtype_of(part)) for _, name, part in named(nest)], align=True)

    return np.dtype([(VALUE, dtype_of(leaf_spaces(space)))], align=True)


def named(nest: dict[str, Nest] | tuple[Nest, ...]) -> Iterator[tuple[Any, str, Nest]]:
    """Each part of a dict or a tuple, after its key and the name of its field in a record."""
    if isinstance(nest, dict):
        return ((key, key, part) for key, part in nest.items())
    return ((at, f"f{at}", part) for at, part in enumerate(nest))


def _layout(name: str, space: Space, record: np.dtype[Any] | None) -> _core.RecordLayout:
    def parts(path: str, nest: Nest, dtype: Any, offset: int) -> Iterator[tuple[Any, ...]]:
        if not isinstance(nest, dict | tuple):
            yield _part(path, dtype, offset, nest)
            return
        for key, field, part in named(nest):
            inner, at = dtype.fields[field][:2]
            yield from parts(f"{path}[{key!r}]", part, inner, offset + at)

    record = record_of(space) if record is None else record
    found = parts(name, leaf_spaces(space), record[VALUE], 0)
    return _core.RecordLayout(record.itemsize, list(found))


def _part(name: str, dtype: Any, offset: int, space: Any) -> tuple[Any, ...]:
    own, wanted = dtype.base, space.dtype
    if own.kind == "b" and wanted.itemsize == 1:
        own = wanted
    count = math.prod(dtype.shape)
    return name, offset, count, own.kind, own.itemsize, wanted.kind, wanted.itemsize


def _struct(fields: list[_core.EnvField], size: int) -> np.dtype[Any]:
    return np.dtype(
        {
            "names": [field.name for field in fields],
            "formats": [np.dtype((field.dtype, tuple(field.shape))) for field in fields],
            "offsets": [field.offset for field in fields],
            "itemsize": size,
        }
    )


def _observation_space(kind: _core.EnvType) -> Space:
    if kind.obs_fields:
        return spaces.Dict({field.name: _field_space(field) for field in kind.obs_fields})
    return _box(kind.obs_low, kind.obs_high, kind.obs_shape, "u1" if kind.obs_is_uint8 else "f4")


def _field_space(field: _core.EnvField) -> Space:
    shape, count = field.shape, field.high + 1
    if field.discrete:
        return spaces.MultiDiscrete(np.full(shape, count)) if shape else spaces.Discrete(int(count))
    if np.dtype(field.dtype) == np.bool_ and shape:
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    return _box([field.low], [field.high], shape, field.dtype)


def _box(low: list[float], high: list[float], shape: list[int], dtype: Any) -> Space:
    dtype = np.dtype(dtype)
    if dtype.kind != "f":
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        low, high = ([min(max(x, least), most) for x in bound] for bound in (low, high))
    first, last = (np.resize(np.array(bound, dtype), shape) for bound in (low, high))
    return spaces.Box(first, last, shape, dtype)


def _action_space(kind: _core.EnvType) -> Space:
    if kind.action_choices:
        return spaces.MultiDiscrete(kind.action_choices)
    if kind.discrete_actions:
        return spaces.Discrete(kind.discrete_actions)
    return _box(kind.action_low, kind.action_high, [len(kind.action_low)], "f4")

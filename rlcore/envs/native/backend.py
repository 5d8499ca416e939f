"""What every pool of native envs does, whatever their attributes mean."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlcore import _core
from rlcore.base import checks, resources, seeding
from rlcore.data import masks
from rlcore.data.spec import Space, Spec
from rlcore.data.step import step_format, with_mask_space
from rlcore.envs import access, action_masks
from rlcore.envs.backend import Backend
from rlcore.envs.native.description import NativeEnv

LONGEST_TIME_LIMIT = 2**31 - 1
_BYTES_PER_ENV, _COPIES_OF_OBS = 400, 6
_PROGRESS = ("state", "rng", "steps_left", "objects")


class NativeBackend(Backend):
    """There is an env for each of the `time_limits`."""

    core: _core.NativePool
    build: str | None = None
    """Differs between versions of an env that may lay their state out differently."""
    _largest_value = math.inf

    def __init__(
        self,
        kind: NativeEnv,
        time_limits: Sequence[int | None],
        info: Mapping[str, Space],
        workers: int,
    ) -> None:
        self._type, self._parameters, self.workers = kind, list(kind.parameters), workers
        self.time_limits, count = time_limits, len(time_limits)
        self.is_cheap = kind.step_nanoseconds <= _core.slow_step_nanoseconds
        self.spec = Spec(kind.observation_space, kind.action_space, count)
        each = _BYTES_PER_ENV + kind.object_bytes + _COPIES_OF_OBS * kind.record_bytes
        resources.require_memory(f"a pool of {count:,} envs", count * each)
        self.format = step_format(self.spec, info)
        layouts = kind.layouts(with_mask_space(info, kind.action_space))
        limits = [limit or 0 for limit in time_limits]
        self.core = _core.NativePool(kind, layouts, self.format, limits, workers)
        self._fallback_seeds = seeding.env_seeds(seeding.derive(None, "envs"), count)
        self._last_seeds = list(self._fallback_seeds)
        self._added: dict[tuple[int, str], Any] = {}

    def probe_mask(self, seeds: list[int | None]) -> action_masks.Shape:
        info = self._type.info_record
        return info[masks.KEY].shape if masks.KEY in (info.names or ()) else None

    def check_options(self, options: dict[str, Any]) -> None:
        for name, value in options.items():
            if not self._type.reset_options:
                raise ValueError(f"options has {name!r}, but {self._type.name} takes none")
            checks.one_of("reset option", name, self._type.reset_options)
            checks.number(f"options[{name!r}]", value, -self._largest_value, self._largest_value)

    def reset(self, seeds: dict[int, int | None], options: dict[str, Any] | None) -> None:
        chosen = [self._fallback_seeds[i] if seed is None else seed for i, seed in seeds.items()]
        values = [(options or {}).get(*default) for default in self._type.reset_options.items()]
        self.core.reset(list(seeds), chosen, values)
        for index, seed in zip(seeds, chosen, strict=True):
            self._fallback_seeds[index] = None
            if seed is not None:
                self._last_seeds[index] = seed

    def apply(self, ids: list[int], function: Callable[..., Any], *args: Any) -> list[Any]:
        name, reads = args[0], function in (access.get_attr, access.call_or_get)
        if reads and name == "np_random_seed":
            return [self._last_seeds[index] for index in ids]
        if reads and name == "np_random":
            return self._generators(ids)
        return [
            access.detached(self._added[index, name])
            if reads and (index, name) in self._added
            else self._apply_to(index, function, *args)
            for index in ids
        ]

    def add_attr(self, ids: list[int], name: str, value: Any) -> None:
        """The value is only kept, since no native env could read an attribute that it lacks."""
        self._added |= {(index, name): access.detached(value) for index in ids}

    def snapshot(self) -> dict[str, Any]:
        return dict(zip(_PROGRESS, self.core.snapshot(), strict=True)) | {"library": self.build}

    def restore(self, snapshot: dict[str, Any]) -> bool:
        if snapshot.get("library") != self.build:
            return False
        self.core.restore(*map(snapshot.get, _PROGRESS))
        return True

    @abstractmethod
    def _apply_to(self, index: int, function: Callable[..., Any], *args: Any) -> Any: ...

    def _generators(self, ids: list[int]) -> list[np.random.Generator]:
        """Copies of the envs' generators, as a worker would give."""
        words = self.snapshot()["rng"]
        return [
            generator_of(words[index], self._last_seeds[index])
            if self._fallback_seeds[index] is None
            else np.random.default_rng(self._last_seeds[index])
            for index in ids
        ]

    def _set_parameter(self, ids: list[int], name: str, value: Any) -> None:
        self.core.set_parameter(ids, self._parameters.index(name), [value] * len(ids))


def generator_of(words: Any, seed: int | None = 0) -> np.random.Generator:
    """NumPy's form of a native env's generator, which once had that seed."""
    generator = np.random.default_rng(seed)
    state_low, state_high, step_low, step_high = words.tolist()
    state = {"state": state_high << 64 | state_low, "inc": step_high << 64 | step_low}
    generator.bit_generator.state = {**generator.bit_generator.state, "state": state}
    return generator

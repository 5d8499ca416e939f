"""The one interface to a pool of envs."""

import collections
import contextlib
import dataclasses
import functools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias

from numpy.typing import NDArray

from rlcore import _core
from rlcore.base import checks, seeding
from rlcore.data import masks
from rlcore.data.agents import Agents, JointSpace
from rlcore.data.nest import Nest
from rlcore.data.step import Step, with_mask_space
from rlcore.envs import access, inspection, interpreter
from rlcore.envs.backend import Backend
from rlcore.envs.choosing import open_backend
from rlcore.envs.config import PoolConfig
from rlcore.envs.native.backend import NativeBackend
from rlcore.errors import EnvError, Error

Ids: TypeAlias = Sequence[int] | NDArray[Any] | None


def _seed_globals(env: object, seed: int) -> None:
    interpreter.seed_globals(seed)


class Pool:
    """Envs that step together. `rlcore.make` builds one; close it, or use it in a `with` block.

    Wherever a method takes `ids`, None means every env, and arrays have one row per id.
    """

    def __init__(self, config: PoolConfig, seed: seeding.Seed = None) -> None:
        seeds = seeding.env_seeds(seed, config.num_envs)
        backend = open_backend(config, seeds[0])
        self._close = weakref.finalize(self, backend.close)
        self._open: tuple[Backend, _core.Stepper] | None = (
            backend,
            _core.Stepper(backend.core, backend.format),
        )
        self._config, self._unused_seeds = config, seeds
        self.spec = backend.spec
        self.num_envs = backend.spec.num_envs
        self.native = isinstance(backend, NativeBackend)
        self.is_cheap = backend.is_cheap
        """An env's step costs a small part of what learning from it does."""
        self.workers = backend.workers
        joint = space if isinstance(space := self.spec.observation_space, JointSpace) else None
        self.agents = None if joint is None else Agents(self.spec)
        """The agents of a PettingZoo env, whose joint spaces `spec` has."""
        self.name = config.env.name if joint is None else joint.env_name
        """The env's id, or its own or its factory's name."""
        self.first_seed = seeds[0]
        """The seed of the first env, from which a collector derives its own."""
        self.info_spaces = with_mask_space(config.info, self.spec.action_space)
        """The space of each info value that travels."""
        self.attributes: dict[tuple[int, str], Any] = {}
        """The values that have been set, by each env's index and the attribute's name."""
        self.revision = 0
        """The number of calls that have set attributes."""
        self.collectors: weakref.WeakSet[Any] = weakref.WeakSet()
        """The open collectors that use this pool."""
        self.set_attributes(config.attributes)

    def reset(
        self, ids: Ids = None, *, seed: seeding.Seed = None, options: dict[str, Any] | None = None
    ) -> Step:
        """Start new episodes, dropping any steps of these envs that are in flight.

        The seed given to `make` applies at each env's first reset. One given here replaces it: a
        list has one entry per id, and an int gives each env what it would have had from `make`.
        """
        backend, stepper = self._parts()
        chosen = self._ids(ids)
        if len(chosen) != self.num_envs and not backend.core.steps_subsets:
            raise Error("a Gymnasium vector env resets all of its envs together; leave out ids")
        if options is not None:
            if not isinstance(options, dict):
                raise TypeError(f"options is {options!r}, expected a dict")
            backend.check_options(options)
        if seed is None or isinstance(seed, int) or getattr(seed, "ndim", None) == 0:
            by_env = self._unused_seeds if seed is None else seeding.env_seeds(seed, self.num_envs)
            seeds = {index: by_env[index] for index in chosen}
        else:
            seeds = dict(zip(chosen, seeding.env_seeds(seed, len(chosen)), strict=True))
        step = stepper.reset(chosen, lambda: backend.reset(seeds, options))
        for index in chosen:
            self._unused_seeds[index] = None
        return step

    def step(self, actions: Nest, ids: Ids = None, *, out: Step | None = None) -> Step:
        """Step the envs and wait for them. `out` is an earlier Step whose arrays are reused."""
        return (self._open or self._parts())[1].step(actions, ids, out)

    def send(self, actions: Nest, ids: Ids = None) -> None:
        """Start steps, whose results come from `recv`. Only envs in workers run meanwhile."""
        self.stepper.send(actions, ids)

    def recv(self, wait_num: int | None = None, timeout: float | None = None) -> Step:
        """The first `wait_num` sent steps to finish, by default all of them.

        After `timeout` seconds it returns those that have, which may be none.
        """
        count = (
            self.num_envs
            if wait_num is None
            else checks.integer("wait_num", wait_num, 1, self.num_envs)
        )
        seconds = math.inf if timeout is None else checks.number("timeout", timeout)
        return self.stepper.receive(count, seconds)

    def call(self, name: str, /, *args: Any, ids: Ids = None, **kwargs: Any) -> list[Any]:
        """Call a method of each env, or of the outermost wrapper that has it."""
        access.require_no_bypass(name)
        if self.native and name == "set_wrapper_attr":
            self.set_attr(args[0], args[1], ids)
            return [True] * len(self._ids(ids))
        if self.native or not self._config.factories:
            return self.apply(ids, access.call, name, args, kwargs)
        answers = self.apply(ids, inspection.call, name, args, kwargs)
        for index, (_, changed) in zip(self._ids(ids), answers, strict=True):
            self.attributes |= {(index, key): value for key, value in changed.items()}
            self.revision += bool(changed)
        return [result for result, _ in answers]

    def get_attr(self, name: str, ids: Ids = None) -> list[Any]:
        """An attribute of each env, or of the outermost wrapper that has it."""
        return self.apply(ids, access.get_attr, name)

    def set_attr(self, name: str, value: Any, ids: Ids = None) -> None:
        """Set an existing attribute of each env to the one value, which outlasts a restart."""
        backend, chosen = self.backend, self._ids(ids)
        backend.core.exclusively(lambda: backend.set_attr(chosen, name, value))
        self.attributes |= dict.fromkeys(((i, name) for i in chosen), access.detached(value))
        self.revision += 1

    def set_attributes(self, values: Mapping[tuple[int, str], Any]) -> None:
        """Set several attributes, given as `attributes` holds them."""
        sharing = collections.defaultdict(list)
        for (index, name), value in values.items():
            sharing[name, id(value)].append(index)
        for (name, _), ids in sharing.items():
            self.set_attr(name, values[ids[0], name], ids)

    def apply(self, ids: Ids, function: Callable[..., Any], *args: Any) -> list[Any]:
        """The result of `function(env, *args)` for each of these envs, wherever it lives."""
        backend, chosen = self.backend, self._ids(ids)
        return backend.core.exclusively(lambda: backend.apply(chosen, function, *args))

    def render(self, ids: Ids = None) -> list[Any]:
        """What each env's `render` returns. Native envs give RGB arrays."""
        return self.call("render", ids=ids)

    @property
    def restarts(self) -> int:
        """How many times a worker has been rebuilt."""
        return self.backend.restarts

    @property
    def config(self) -> PoolConfig:
        """The description of these envs, with their attributes as they are now."""
        return dataclasses.replace(self._config, attributes=dict(self.attributes))

    @property
    def backend(self) -> Backend:
        """The object that runs the envs."""
        return self._parts()[0]

    @property
    def stepper(self) -> _core.Stepper:
        """The extension's side of the pool, which a collector's loop steps."""
        return self._parts()[1]

    @functools.cached_property
    def time_limit(self) -> int | None:
        """The most steps in an episode, if every env declares that."""
        backend = self.backend
        if not self._config.factories:
            return None
        limits: Sequence[Any] = (
            backend.time_limits
            if isinstance(backend, NativeBackend)
            else self.apply(None, inspection.time_limit, "its limit")
        )
        return None if None in limits else max(limits)

    def close(self) -> None:
        """End the envs and their workers, without waiting for steps in flight. Safe to repeat."""
        self._open = None
        for collector in list(self.collectors):
            collector.close()
        self._close()

    def disown_envs(self) -> None:
        """Have `close` leave the envs open, for another pool to take over."""
        self._close.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        sizes = f"num_envs={self.num_envs}, workers={self.workers}"
        return f"Pool({self.name!r}, {sizes}, native={self.native})"

    def seed_next_reset(self, seed: int) -> None:
        """Seed the envs at their next reset, as if the pool had been made with this seed."""
        self._unused_seeds = seeding.env_seeds(seed, self.num_envs)
        self.first_seed = self._unused_seeds[0]
        if self.workers and not self.native:
            for index, own in enumerate(self._unused_seeds):
                self.apply([index], _seed_globals, own)

    @functools.cached_property
    def omits_action_masks(self) -> bool:
        """Whether the envs give an action mask outside their observation, and it does not travel.

        Finding out takes a reset and a few steps, so the pool must be reset afterwards.
        """
        count = masks.width(self.spec.action_space)
        if not count or masks.KEY in self.info_spaces or masks.in_observation(self.spec):
            return False
        if self.agents and self.agents.observe_their_masks:
            return False
        backend = self.backend
        if not self.native:
            # Before those steps can move any attribute that a run's record reads.
            with contextlib.suppress(Error):
                self.apply(
                    [0] if self._config.factories else None, inspection.as_built, "its record"
                )
        shape = backend.core.exclusively(lambda: backend.probe_mask(self._unused_seeds))
        if shape not in (None, (count,)):
            raise EnvError(
                f"env 0: its {masks.KEY} has shape {shape}, "
                f"expected a flag for each of {count} actions",
                0,
            )
        return shape is not None

    def _parts(self) -> tuple[Backend, _core.Stepper]:
        if self._open is None:
            raise Error("the pool is closed")
        return self._open

    def _ids(self, ids: Ids) -> list[int]:
        return list(range(self.num_envs)) if ids is None else _core.parse_ids(ids, self.num_envs)

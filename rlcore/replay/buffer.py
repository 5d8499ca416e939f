"""The replay buffer."""

import dataclasses
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing import reduction
from pathlib import Path
from typing import Any, Literal, NoReturn, Self, TypeAlias

import cloudpickle
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlcore import _core
from rlcore.base import checks, resources, seeding
from rlcore.base.files import PathLike
from rlcore.data.batch import Batch, Recorded, Sample
from rlcore.data.nest import Nest, leaves, map_leaves, take
from rlcore.data.spec import Spec
from rlcore.data.step import Step
from rlcore.replay import saving
from rlcore.replay.hindsight import Hindsight, Relabeller
from rlcore.replay.options import Field, Prioritized, RateLimit, Sequences
from rlcore.replay.settings import TRANSITION, BufferLayout, BufferSettings

Ids: TypeAlias = Sequence[int] | NDArray[Any] | None
Tags: TypeAlias = Mapping[str, ArrayLike] | None


class ReplayBuffer:
    """A ring of transitions that stores each observation once, and drops the oldest first.

    Each of `spec.num_envs` streams holds one env's steps in order. Threads may share a buffer, and
    passed as an argument to a `multiprocessing` process it is the same buffer there.

    Args:
        capacity: Slots over all streams. A transition takes one, and an episode's final
            observation one more.
        n_step: Samples are windows of this many steps, cut short at an episode's end and at a
            stream's newest step.
        sampler: None samples uniformly.
        sequences: Sample sequences in place of single steps.
        frame_stack: How many frames the first axis of an observation has, so that each is stored
            once; or that number for each stacked key of a Dict.
        fields: Extra values for each step, by name.
        hindsight: Relabel samples with goals that were achieved later in their episode.
        backing: A folder in which an unnamed file holds the buffer, which may then exceed memory.
    """

    _backing: Path | None = None

    def __init__(
        self,
        capacity: int,
        spec: Spec,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        sampler: Prioritized | None = None,
        sequences: Sequences | None = None,
        frame_stack: int | Mapping[str, int] = 1,
        fields: Mapping[str, Field] | None = None,
        rate_limit: RateLimit | None = None,
        hindsight: Hindsight | None = None,
        backing: PathLike | None = None,
        seed: int | None = None,
    ) -> None:
        settings = BufferSettings(
            capacity, spec, n_step, gamma, sampler, sequences, frame_stack, fields or {}, rate_limit
        )
        folder = None if backing is None else Path(backing).expanduser()
        self._set_hindsight(hindsight, settings)
        self._allocate(settings, folder, seeding.derive(seed, "replay"))

    def add(
        self,
        *,
        obs: Nest,
        action: Nest,
        reward: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        next_obs: Nest,
        ids: Ids = None,
        state: Nest = None,
        priorities: ArrayLike | None = None,
        tags: Tags = None,
        **fields: ArrayLike,
    ) -> None:
        """Append one step to each of the streams `ids`, by default all: a row each.

        A single stream's step may come without the leading axis. `next_obs` is the true successor,
        never the observation after a reset. An `obs` that is not the stream's last `next_obs`
        truncates its open episode. `state` is the recurrent state that the action was chosen from.
        A declared field is given a row at a time as a keyword, or for all rows in `tags`.
        """
        steps = (obs, action, reward, terminated, truncated, next_obs)
        if not (isinstance(reward, np.ndarray) and reward.ndim) and np.ndim(reward) == 0:
            steps, fields, state, priorities = map_leaves(
                _as_one_row, (steps, fields, state, priorities)
            )
        constants = self.field_constants(tags, fields, state)
        self.binding.add(steps, fields, constants, state, priorities, ids, None, None, None)

    def add_step(
        self,
        obs: Nest,
        action: Nest,
        step: Step,
        *,
        ids: Ids = None,
        state: Nest = None,
        priorities: ArrayLike | None = None,
        tags: Tags = None,
        **fields: ArrayLike,
    ) -> None:
        """Append what a pool returned for `action` in `obs`, to the streams `ids` or `step.ids`."""
        steps = (obs, action, step.reward, step.terminated, step.truncated, step.final_obs)
        streams, plain = step.ids if ids is None else ids, state is None and not (tags or fields)
        constants = self._defaults if plain else self.field_constants(tags, fields, state)
        cut, lost, after = step.after_reset, step.restarted, (step.obs, step.final_obs)
        self.binding.add(steps, fields, constants, state, priorities, streams, cut, lost, after)

    def add_episode(
        self,
        episode: Batch | Mapping[str, Nest],
        *,
        priorities: ArrayLike | None = None,
        tags: Tags = None,
    ) -> None:
        """Append consecutive steps, named as in `add`, leaving the streams' episodes open.

        The last step counts as truncated unless it terminated.
        """
        fields = dict(episode.items())
        if missing := [name for name in TRANSITION if name not in fields]:
            raise ValueError(f"episode lacks {', '.join(missing)}")
        steps, state = tuple(fields.pop(name) for name in TRANSITION), fields.pop("state", None)
        if isinstance(episode, Recorded):
            fields = {
                name: rows
                for name, rows in fields.items()
                if name in self.fields and name not in (tags or ())
            }
        self.binding.add_episodes(
            steps,
            fields,
            self.field_constants(tags, fields, state),
            state,
            priorities,
            len(steps[2]),
        )

    def sample(
        self,
        batch_size: int,
        *,
        recent: int | None = None,
        beta: float | None = None,
        out: Sample | None = None,
    ) -> Sample:
        """Draw with replacement, from only the `recent` newest steps if that is given.

        The batch has obs, action, reward (the window's discounted sum), next_obs, terminated,
        discount (gamma^m for m steps, or 0 after termination), weight, key and the declared fields.
        Sequences have a time axis; docs/replay.md gives their form. `beta` overrides the sampler's.
        `out` is an earlier sample of the same size, whose arrays are written over.
        """
        count = checks.integer("batch_size", batch_size, 1, 2**31 - 1)
        newest = (
            0 if recent is None else -(-checks.integer("recent", recent, 1, 2**62) // self._stride)
        )
        exponent = -1.0 if beta is None else checks.fraction("beta", beta)
        if out is not None and not isinstance(out, Sample):
            raise TypeError(f"out is {out!r}, expected an earlier sample")
        arrays = None if out is None else list(leaves(vars(out)))
        share = self._relabeller.share if self._relabeller else 0
        fields = self.binding.sample(count, newest, exponent, arrays, share)
        return self._as_sample(self._relabelled(fields) if share else fields, count)

    def update_priorities(self, keys: ArrayLike, priorities: ArrayLike) -> None:
        """Set the priorities, such as |TD error|, of sampled rows that are still stored."""
        self.binding.update_priorities(keys, priorities)

    def epoch(self, batch_size: int, *, seed: int | None = None) -> Iterator[Sample]:
        """Everything stored now, once each and shuffled, in batches as `sample` gives them.

        The last may be smaller. Weights are 1, and rows overwritten meanwhile are left out.
        """
        count = checks.integer("batch_size", batch_size)
        keys = self._core.keys()
        shuffling = self._core.draw() if seed is None else seeding.derive(seed, "epoch")
        rng = np.random.default_rng(shuffling)
        rng.shuffle(keys)
        for start in range(0, len(keys), count):
            share, goals = self._relabeller.share if self._relabeller else 0, rng.integers(2**63)
            fields, found = self.binding.read(keys[start : start + count], share, int(goals))
            fields = self._relabelled(fields) if share else fields
            if found:
                yield self._as_sample(take(fields, slice(found)), found)

    def episodes(self, *, partial: bool = False) -> Iterator[Batch]:
        """The whole episodes that are stored, oldest first, as `add_episode` takes them.

        With `partial`, also what there is of those that are open or partly overwritten.
        """
        for start, steps, whole in self._core.chains():
            if (whole or partial) and (found := self.binding.read_chain(start, steps)):
                fields, terminated = found
                last, obs = np.arange(steps) == steps - 1, fields["obs"]
                fields |= {
                    "obs": take(obs, slice(-1)),
                    "next_obs": map_leaves(lambda x: x[1:].copy(), obs),
                }
                yield Batch(fields, terminated=last & terminated, truncated=last & (not terminated))

    def clear(self) -> None:
        """Drop everything. Keys from before count as overwritten, and schedules start again."""
        self._core.clear()
        self._set_hindsight(self.hindsight, self.settings)

    def save(self, path: PathLike) -> None:
        """Write the buffer to one file, which replaces `path` only once it is complete."""
        saving.save(self.settings, self._core, self._relabeller, path)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        backing: PathLike | None = None,
        hindsight: Hindsight | Literal[False] | None = None,
    ) -> Self:
        """The buffer as it was saved: it goes on to give the same samples.

        A file holds no functions, so one saved with `hindsight` needs that again, or False.
        """
        with saving.opened(path) as saved:
            if saved.hindsight is not None and hindsight is None:
                raise ValueError(
                    f"{path} was saved with hindsight, whose functions no file holds; "
                    "pass hindsight=Hindsight(...) again, or hindsight=False for the real steps"
                )
            given: dict[str, Any] = {"hindsight": hindsight} if hindsight else {}
            buffer = cls(**vars(saved.settings), **given, backing=backing)
            saved.restore(buffer._core, buffer._relabeller)
        return buffer

    def __len__(self) -> int:
        """The number of transitions stored."""
        return self._core.counts().size

    @property
    def ready(self) -> bool:
        """Whether there is anything to sample: a step, or a sequence that is complete."""
        return self._core.counts().items > 0

    @property
    def nbytes(self) -> int:
        """The most memory that the buffer takes once it is full, however long its episodes are."""
        return BufferLayout(self.settings).shape.bytes_expected

    @property
    def interruptions(self) -> int:
        """How many episodes a reset, a restart or an `obs` that did not follow has truncated."""
        return self._core.counts().interruptions

    @property
    def dropped_updates(self) -> int:
        """How many priority updates came after their row had been overwritten."""
        return self._core.counts().dropped_updates

    @property
    def descriptor(self) -> int:
        """The file descriptor of the buffer's memory, for `from_descriptor` in another process."""
        return self._core.descriptor

    def counts(self) -> _core.BufferCounts:
        """The steps added and sampled so far, and the other counters, all of one moment."""
        return self._core.counts()

    def truncate(self, streams: Sequence[int]) -> None:
        """End these streams' open episodes."""
        self._core.truncate(streams)

    def step_keys(self) -> NDArray[np.int64]:
        """The key of every stored step, episode by episode, with a negative number after each."""
        return self._core.steps()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a ReplayBuffer can be passed to a multiprocessing process, "
            "or copied with save and load, but not pickled"
        )

    def __init_subclass__(cls) -> None:
        reduction.register(cls, _share)

    @classmethod
    def from_descriptor(
        cls, settings: BufferSettings, descriptor: int, hindsight: Hindsight | None = None
    ) -> Self:
        """The buffer in another process's shared memory. It takes over the descriptor."""
        buffer: Self = cls.__new__(cls)
        try:
            buffer._set_hindsight(hindsight, settings)
            buffer._attach(BufferLayout(settings), _core.Memory.EXISTING, descriptor, 0)
        finally:
            os.close(descriptor)
        return buffer

    def viewed_as(self, spec: Spec) -> Self:
        """This buffer's memory under another spec, whose rows have the same bytes."""
        settings = dataclasses.replace(self.settings, spec=spec)
        return self.from_descriptor(settings, os.dup(self._core.descriptor), self.hindsight)

    def empty_like(self, spec: Spec) -> Self:
        """A new buffer for another spec, with this one's settings, backing and seed."""
        buffer: Self = type(self).__new__(type(self))
        settings = dataclasses.replace(self.settings, spec=spec)
        buffer._set_hindsight(self.hindsight, settings)
        buffer._allocate(settings, self._backing, self._core.counts().seed)
        return buffer

    def restore(self, path: PathLike) -> None:
        """Take over the contents of a file that a buffer with the same settings saved."""
        with saving.opened(path) as saved:
            if saving.describe(saved.settings) != saving.describe(self.settings):
                raise ValueError(
                    f"{path} holds a buffer with other settings than this one; "
                    "a run resumes with the settings and the demonstrations that it began with"
                )
            saved.restore(self._core, self._relabeller)

    def _set_hindsight(self, hindsight: Hindsight | None, settings: BufferSettings) -> None:
        self.hindsight = hindsight
        self._relabeller = None if hindsight is None else Relabeller(hindsight, settings)

    def _relabelled(self, fields: dict[str, Nest]) -> dict[str, Nest]:
        assert self._relabeller is not None
        self._relabeller.apply(fields, self.binding, self._core.counts().added)
        return fields

    def _allocate(self, settings: BufferSettings, backing: Path | None, seed: int) -> None:
        layout, what = BufferLayout(settings), f"a buffer of capacity {settings.capacity:,}"
        shape, self._backing = layout.shape, backing
        if backing is None:
            with resources.room_to_promise(what, shape.bytes_expected):
                self._attach(layout, _core.Memory.NEW, -1, seed)
            return
        resources.require_disk(what, shape.bytes_needed, backing)
        with tempfile.TemporaryFile(dir=backing) as file:
            # Reserved now, since running out of disk under a mapping kills the process.
            os.posix_fallocate(file.fileno(), 0, shape.bytes_needed)
            self._attach(layout, _core.Memory.NEW_IN_FILE, file.fileno(), seed)

    def _attach(
        self, layout: BufferLayout, memory: _core.Memory, descriptor: int, seed: int
    ) -> None:
        self.settings = settings = layout.settings
        self.capacity, self.spec, self.fields = settings.capacity, settings.spec, settings.fields
        self.n_step, self.gamma = settings.n_step, settings.gamma
        self.sampler, self.sequences = settings.sampler, settings.sequences
        self._stride = (settings.sequences and settings.sequences.stride) or 1
        self.n_step_and_burn_in = (
            settings.n_step,
            settings.sequences.burn_in if settings.sequences else 0,
        )
        self._defaults = {name: field.default for name, field in settings.fields.items()}
        self._core, self.binding = layout.build(memory, descriptor, seed)
        resources.promise(self._core, self._core.descriptor, layout.shape.bytes_expected)

    def field_constants(
        self, tags: Tags, fields: Mapping[str, Any], state: Nest = None
    ) -> dict[str, Any]:
        """The value of each field in rows that are given none. Refuses what is not declared."""
        if state is not None and (self.sequences is None or self.sequences.state is None):
            raise ValueError("state is given, but the buffer has no Sequences(state=...) for it")
        if not tags and not fields:
            return self._defaults
        for name in (*fields, *(tags or ())):
            if name not in self._defaults:
                raise ValueError(
                    f"{name!r} is not a field of this buffer; "
                    f"declare it with fields={{{name!r}: rlcore.Field(...)}}"
                )
            if name in fields and name in (tags or ()):
                raise ValueError(f"{name!r} is given both for each row and in tags")
        return self._defaults | dict(tags or {})

    def _as_sample(self, fields: dict[str, Nest], count: int) -> Sample:
        sample = Sample.unchecked(fields, (count,))
        sample.gamma, sample.n_step_and_burn_in = self.gamma, self.n_step_and_burn_in
        return sample


def _as_one_row(leaf: Any) -> Any:
    # An array stays a view, so that memory which obs and next_obs share can still be seen.
    return leaf[None] if isinstance(leaf, np.ndarray) else None if leaf is None else [leaf]


def _share(buffer: ReplayBuffer) -> tuple[Any, ...]:
    hindsight = cloudpickle.dumps(buffer.hindsight)
    return _join, (type(buffer), buffer.settings, reduction.DupFd(buffer.descriptor), hindsight)


def _join(
    kind: type[ReplayBuffer], settings: BufferSettings, handle: Any, hindsight: bytes
) -> ReplayBuffer:
    return kind.from_descriptor(settings, handle.detach(), cloudpickle.loads(hindsight))


reduction.register(ReplayBuffer, _share)

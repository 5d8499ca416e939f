"""A buffer's arguments, checked against one another and put in the extension's terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore import _core
from rlcore.base import checks
from rlcore.data.batch import Batch
from rlcore.data.nest import Nest, leaves, map_leaves, take
from rlcore.data.spec import Spec, action_layout, core_layout, leaf_spaces, obs_layout
from rlcore.replay.options import Field, Prioritized, RateLimit, Sequences

TRANSITION = ("obs", "action", "reward", "terminated", "truncated", "next_obs")
SUCCESSOR = "next_"
"""Starts the name of a field that describes `next_obs`."""
# What `add` takes and what batches hold, which a field of the same name would hide.
_RESERVED = {
    *TRANSITION,
    *("ids", "tags", "priorities", "state", "first", "restarted", "source", "gamma"),
    *("discount", "weight", "key", "length", "burn_in", "next_index"),
}


@dataclass(frozen=True, eq=False)
class BufferSettings:
    capacity: int
    spec: Spec
    n_step: int
    gamma: float
    sampler: Prioritized | None
    sequences: Sequences | None
    frame_stack: int | Mapping[str, int]
    fields: Mapping[str, Field]
    rate_limit: RateLimit | None

    def __post_init__(self) -> None:
        if not isinstance(self.spec, Spec):
            raise TypeError(f"spec is {self.spec!r}, expected a Spec such as envs.spec")
        for name, kind in (
            ("sampler", Prioritized),
            ("sequences", Sequences),
            ("rate_limit", RateLimit),
        ):
            if not isinstance(value := getattr(self, name), kind | None):
                raise TypeError(f"{name} is {value!r}, expected {kind.__name__}(...) or None")
        checks.fields(
            self,
            lambda name, value: checks.integer(name, value, 1, 2**31 - 1),
            "capacity",
            "n_step",
        )
        checks.fields(self, checks.fraction, "gamma")
        if isinstance(self.frame_stack, Mapping):
            sizes = {key: checks.integer("frame_stack", k) for key, k in self.frame_stack.items()}
            vars(self).update(frame_stack=sizes)
        else:
            checks.fields(self, checks.integer, "frame_stack")
        vars(self).update(fields=dict(self.fields))
        for name, field in self.fields.items():
            if not isinstance(field, Field):
                raise TypeError(f"fields[{name!r}] is {field!r}, expected a Field")
            if not isinstance(name, str) or name in _RESERVED or hasattr(Batch, name):
                raise ValueError(
                    f"fields has the name {name!r}, expected a string that is not taken"
                )
        if self.sequences:
            needed = self.spec.num_envs * (self.sequences.burn_in + self.sequences.length)
            if self.capacity < needed:
                raise ValueError(
                    f"capacity is {self.capacity}, "
                    f"expected {needed} or more: a sequence for each stream"
                )

    @property
    def frames(self) -> int:
        if not isinstance(self.frame_stack, Mapping):
            return self.frame_stack
        if len(sizes := set(self.frame_stack.values())) != 1:
            raise ValueError(
                f"frame_stack is {self.frame_stack}, expected one size for all its keys"
            )
        return sizes.pop()

    def stacked(self) -> Nest:
        """Whether each leaf of an observation is a stack of frames."""
        nest, frames = leaf_spaces(self.spec.observation_space), self.frames
        chosen = map_leaves(lambda _: frames > 1, nest)
        if isinstance(self.frame_stack, Mapping):
            for key in self.frame_stack:
                checks.one_of("key in frame_stack", key, nest if isinstance(nest, dict) else ())
            for key in nest.keys() - self.frame_stack.keys():
                chosen[key] = map_leaves(lambda _: False, nest[key])
        for leaf, is_stack in zip(leaves(nest), leaves(chosen), strict=True):
            if is_stack and leaf.shape[:1] != (frames,):
                raise ValueError(
                    f"frame_stack is {frames}, but an observation has shape {leaf.shape}, "
                    f"whose first axis is not that; "
                    f"if only part of a Dict is stacked, pass {{key: {frames}}}"
                )
        return chosen


class BufferLayout:
    """A buffer's settings in the extension's terms: its size, and the means to build it."""

    def __init__(self, settings: BufferSettings) -> None:
        def like(array: Any) -> spaces.Box:
            return spaces.Box(0, 1, array.shape, array.dtype)

        self.settings, sequences = settings, settings.sequences
        self._initial_state = (
            take(sequences.state, 0) if sequences and sequences.state is not None else ()
        )
        fields = {name: like(field.default) for name, field in settings.fields.items()}
        state = map_leaves(like, map_leaves(np.asarray, self._initial_state))
        self._layouts = (
            obs_layout(settings.spec),
            action_layout(settings.spec),
            core_layout("fields", fields, _core.Floats.ANY),
            core_layout("state", state, _core.Floats.ANY),
        )
        self.shape = shape = _core.BufferShape(*self._layouts)
        shape.capacity, shape.streams = settings.capacity, settings.spec.num_envs
        shape.n_step, shape.gamma = settings.n_step, settings.gamma
        shape.frames, shape.stacked = settings.frames, list(leaves(settings.stacked()))
        shape.successor_fields = [i for i, name in enumerate(fields) if name.startswith(SUCCESSOR)]
        if sequences:
            shape.sequences, shape.stride = True, sequences.stride or sequences.length
            shape.length, shape.burn_in = sequences.length, sequences.burn_in
        if sampler := settings.sampler:
            shape.prioritized, shape.alpha, shape.epsilon = True, sampler.alpha, sampler.eps
            shape.weigh_by_buffer = sampler.normalize == "buffer"
            shape.beta_start, shape.beta_steps = sampler.beta, sampler.beta_steps or 1
            shape.beta_end = sampler.beta_end if sampler.beta_steps else sampler.beta
        if limit := settings.rate_limit:
            shape.samples_per_insert, shape.timeout = limit.samples_per_insert, limit.timeout
            shape.warm_up, shape.slack = limit.warm_up, limit.slack

    def build(
        self, memory: _core.Memory, descriptor: int, seed: int
    ) -> tuple[_core.Buffer, _core.BufferBinding]:
        obs, action, fields, state = self._layouts
        core = _core.Buffer(self.shape, memory, descriptor, seed)
        next_obs = obs_layout(self.settings.spec, "next_obs")
        return core, _core.BufferBinding(
            core, obs, next_obs, action, fields, state, self._initial_state
        )

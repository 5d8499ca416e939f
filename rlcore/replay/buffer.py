"""The replay buffer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlcore import _core, checks, limits, seeding
from rlcore.batch import Batch, Sample
from rlcore.nest import Nest, map_leaves
from rlcore.replay.prioritized import Prioritized
from rlcore.spec import Spec, action_layout, obs_layout

if TYPE_CHECKING:
    from rlcore.envs import Step

_TRANSITION = ("obs", "action", "reward", "terminated", "truncated", "next_obs")


class ReplayBuffer:
    """A ring of transitions that stores each observation once, and drops the oldest first.

    `capacity` counts slots over all envs: a transition takes one, and an episode's final
    observation one more. Each of `spec.num_envs` streams holds one env's steps in order. Samples
    are `n_step` windows, cut short at an episode's end and at a stream's newest step.
    """

    def __init__(
        self,
        capacity: int,
        spec: Spec,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        sampler: Prioritized | None = None,
        seed: int | None = None,
    ) -> None:
        if not isinstance(spec, Spec):
            raise TypeError(f"spec is {spec!r}, expected a Spec such as envs.spec")
        if not isinstance(sampler, Prioritized | None):
            raise TypeError(f"sampler is {sampler!r}, expected Prioritized(...) or None")
        self.capacity = checks.integer("capacity", capacity, 1, 2**31 - 1)
        self.spec, self.sampler = spec, sampler
        self.n_step = checks.integer("n_step", n_step, 1, 2**31 - 1)
        self.gamma = checks.number("gamma", gamma, 0, 1)

        obs, action = obs_layout(spec), action_layout(spec)
        shape = _core.BufferShape(self.capacity, spec.num_envs, obs, action)
        shape.n_step, shape.gamma = self.n_step, self.gamma
        if sampler is not None:
            shape.prioritized, shape.alpha, shape.epsilon = True, sampler.alpha, sampler.eps
            shape.weigh_by_buffer = sampler.normalize == "buffer"
        self.nbytes = shape.bytes_needed
        """The memory that the buffer takes once it is full."""
        limits.require_memory(f"a buffer of capacity {capacity:,}", self.nbytes)
        self._core = _core.Buffer(shape, seeding.derive(seed, "replay"))
        self._port = _core.BufferPort(self._core, obs, obs_layout(spec, "next_obs"), action)

    def add(
        self,
        *,
        obs: Nest,
        action: Nest,
        reward: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        next_obs: Nest,
        ids: Sequence[int] | NDArray[Any] | None = None,
    ) -> None:
        """Append one step to each of the streams `ids`, by default all: a row each.

        A single stream's step may come without the leading axis. `next_obs` is the true successor,
        never the observation after a reset. An `obs` that is not the stream's last `next_obs`
        truncates its open episode.
        """
        fields = (obs, action, reward, terminated, truncated, next_obs)
        if np.ndim(reward) == 0:
            fields = map_leaves(lambda leaf: [leaf], fields)
        self._port.add(fields, ids, None, None)

    def add_step(self, obs: Nest, action: Nest, step: "Step") -> None:
        """Append what a pool returned when it was given `action` in `obs`."""
        fields = (obs, action, step.reward, step.terminated, step.truncated, step.final_obs)
        self._port.add(fields, step.ids, step._after_reset, step.restarted)

    def add_episode(self, episode: Batch) -> None:
        """Append consecutive steps with the fields of `add`, leaving the streams' episodes open.

        The last step counts as truncated unless it terminated.
        """
        if missing := [name for name in _TRANSITION if name not in episode]:
            raise ValueError(f"episode lacks {', '.join(missing)}")
        self._port.add_episode(tuple(episode[name] for name in _TRANSITION), len(episode["reward"]))

    def sample(self, batch_size: int, *, beta: float | None = None) -> Sample:
        """Draw windows with replacement. `beta` overrides the sampler's.

        The fields are obs, action, reward (the window's discounted sum), next_obs, terminated,
        discount (gamma^m for m steps, or 0 after termination), weight and key.
        """
        count = checks.integer("batch_size", batch_size, 1, 2**31 - 1)
        if beta is not None:
            beta = checks.number("beta", beta, 0, 1)
        elif self.sampler is not None:
            beta = self.sampler.beta
        sample = Sample.unchecked(self._port.sample(count, beta or 0.0), (count,))
        sample.gamma = self.gamma
        return sample

    def update_priorities(self, keys: ArrayLike, priorities: ArrayLike) -> None:
        """Set the priorities, such as |TD error|, of sampled rows that are still stored."""
        self._port.update_priorities(keys, priorities)

    def __len__(self) -> int:
        """The number of transitions stored."""
        return self._core.counts().size

    @property
    def interruptions(self) -> int:
        """How many episodes a reset, a restart or an `obs` that did not follow has truncated."""
        return self._core.counts().interruptions

    @property
    def dropped_updates(self) -> int:
        """How many priority updates came after their row had been overwritten."""
        return self._core.counts().dropped_updates

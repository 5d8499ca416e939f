"""Batches drawn from several buffers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlcore import _core
from rlcore.base import checks, seeding
from rlcore.data.batch import Sample
from rlcore.data.nest import Nest, map_leaves, take
from rlcore.errors import Error
from rlcore.replay.buffer import ReplayBuffer

# A key's low bits are its buffer's own key, and the rest say which buffer that is.
_SOURCE_SHIFT = 56
_MOST_BUFFERS = 127


class Mix:
    """Draws each row of a batch from one of `buffers`, with these `probabilities`.

    It samples and takes priorities as a buffer does. `source` in a batch is each row's buffer.
    Weights are normalised within each buffer. A field or a recurrent state that only some buffers
    have takes its default in the rows of the others.
    """

    def __init__(
        self,
        buffers: Sequence[ReplayBuffer],
        probabilities: Sequence[float],
        *,
        seed: int | None = None,
    ) -> None:
        self.buffers = tuple(buffers)
        checks.integer("the number of buffers", len(self.buffers), 1, _MOST_BUFFERS)
        self.probabilities = tuple(checks.fraction("a probability", p) for p in probabilities)
        if len(self.probabilities) != len(self.buffers) or not math.isclose(
            sum(self.probabilities), 1, abs_tol=1e-6
        ):
            raise ValueError(
                f"probabilities is {probabilities}, expected one per buffer, with a sum of 1"
            )
        self._fillers: dict[str, Nest] = {}
        for index, buffer in enumerate(self.buffers):
            self._admit(index, buffer)
        self.spec, self.gamma = self.buffers[0].spec, self.buffers[0].gamma
        self._rng = np.random.default_rng(seeding.derive(seed, "mix"))
        self._bounds = np.cumsum(self.probabilities)[:-1] / sum(self.probabilities)

    def sample(
        self, batch_size: int, *, recent: int | None = None, beta: float | None = None
    ) -> Sample:
        count = checks.integer("batch_size", batch_size)
        for index, buffer in enumerate(self.buffers):
            # At once, and not on whichever later call first happens to draw from it.
            waits = buffer.settings.rate_limit is not None
            if self.probabilities[index] and not waits and not buffer.ready:
                raise Error(f"buffers[{index}] has nothing to sample yet")
        source = self._bounds.searchsorted(self._rng.random(count), side="right")
        parts = []
        for buffer, rows in zip(self.buffers, np.bincount(source).tolist(), strict=False):
            if rows:
                filled = map_leaves(
                    lambda x, rows=rows: np.broadcast_to(x, (rows, *x.shape)), self._fillers
                )
                parts.append(filled | dict(buffer.sample(rows, recent=recent, beta=beta).items()))
        grouped = map_leaves(lambda *arrays: np.concatenate(arrays), *parts)
        fields = take(grouped, source.argsort(kind="stable").argsort())
        sample = Sample.unchecked(
            fields | {"key": fields["key"] | source << _SOURCE_SHIFT, "source": source}, (count,)
        )
        sample.gamma, sample.n_step_and_burn_in = (
            self.gamma,
            max(buffer.n_step_and_burn_in for buffer in self.buffers),
        )
        return sample

    def update_priorities(self, keys: ArrayLike, priorities: ArrayLike) -> None:
        """Send each priority to the buffer that its row came from, unless that one is uniform."""
        numbers, values = np.asarray(keys), np.asarray(priorities, np.float64)
        if numbers.dtype != np.int64 or numbers.ndim != 1 or numbers.shape != values.shape:
            raise ValueError("expected a batch's keys, and one priority for each")
        source, own_keys = np.divmod(numbers, 1 << _SOURCE_SHIFT)
        if not ((source >= 0) & (source < len(self.buffers))).all():
            raise ValueError("keys has one that this mix never gave out")
        # Checked for all buffers first, so that a bad one changes none of them.
        if len(bad := np.flatnonzero(~((values >= 0) & (values <= _core.largest_priority)))):
            raise ValueError(
                f"priorities[{bad[0]}] is {values[bad[0]]}, expected a finite number from 0 up"
            )
        for index, buffer in enumerate(self.buffers):
            if buffer.sampler is not None:
                buffer.update_priorities(own_keys[source == index], values[source == index])

    @property
    def ready(self) -> bool:
        """Whether each buffer that is drawn from has something to sample."""
        return all(b.ready for b, p in zip(self.buffers, self.probabilities, strict=True) if p)

    @property
    def random_state(self) -> Any:
        """The state of the stream that chooses each row's buffer."""
        return self._rng.bit_generator.state

    @random_state.setter
    def random_state(self, state: Any) -> None:
        self._rng.bit_generator.state = state

    def __len__(self) -> int:
        return sum(map(len, self.buffers))

    def _admit(self, index: int, buffer: ReplayBuffer) -> None:
        if not isinstance(buffer, ReplayBuffer):
            raise TypeError(f"buffers[{index}] is {buffer!r}, expected a ReplayBuffer")
        self.buffers[0].spec.require_same_spaces(buffer.spec, f"buffers[{index}]")
        for (name, value), expected in zip(
            _form(buffer).items(), _form(self.buffers[0]).values(), strict=True
        ):
            if value != expected:
                raise ValueError(
                    f"buffers[{index}] has {name} {value}, but buffers[0] has {expected}"
                )
        sequences = buffer.sequences
        time_axis = (sequences.burn_in + sequences.length,) if sequences else ()
        fillers = {
            name: np.broadcast_to(f.default, time_axis + f.shape)
            for name, f in buffer.fields.items()
        }
        if sequences and sequences.state is not None:
            fillers["state"] = map_leaves(lambda x: x[0, ...], sequences.state)
        for name, filler in fillers.items():
            forms = [
                map_leaves(lambda x: [x.shape, x.dtype], f)
                for f in (filler, self._fillers.setdefault(name, filler))
            ]
            if forms[0] != forms[1]:
                raise ValueError(
                    f"buffers[{index}] declares {name!r} differently from an earlier buffer"
                )


def _form(buffer: ReplayBuffer) -> dict[str, Any]:
    """What must agree for rows to share a batch."""
    sequences = buffer.sequences and (buffer.sequences.burn_in, buffer.sequences.length)
    return {"gamma": buffer.gamma, "sequences of (burn_in, length)": sequences}

"""Carries samples from replay to a learner, and priorities back."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from rlcore.compute.cuda.staging import staging_for
from rlcore.data.batch import Sample
from rlcore.learners import Learner
from rlcore.replay import Mix, ReplayBuffer


class Sampler:
    """On a GPU, samples are gathered straight into pinned memory, and an update's priorities are
    written once the next one is queued, so that the device never runs dry waiting for the host.
    """

    def __init__(self, learner: Learner, buffer: ReplayBuffer | Mix) -> None:
        self._learner, self._buffer, self._size = learner, buffer, learner.config.batch_size
        self._staging = staging_for(learner, learner.device)
        self._prioritized = isinstance(buffer, Mix) or buffer.sampler is not None
        self._example: Sample | None = None
        self._pending: tuple[NDArray[Any], Callable[[], NDArray[Any]]] | None = None

    def sample(self) -> Sample:
        buffer, staging = self._buffer, self._staging
        if staging is None or isinstance(buffer, Mix):
            return buffer.sample(self._size)
        if self._example is None:
            self._example = buffer.sample(self._size)
            return self._example
        out = Sample.unchecked(staging.lend(vars(self._example)), self._example.shape)
        return buffer.sample(self._size, out=out)

    def prioritize(self, sample: Sample, priorities: Tensor | None) -> None:
        if not self._prioritized or priorities is None:
            return
        # Replay's least priority and its first are plain numbers, which have to suit any env.
        priorities = self._learner.reward_scale(priorities)
        if self._staging is None:
            self._flush()
            self._buffer.update_priorities(sample.key, priorities.numpy(force=True))
            return
        pending = sample.key.copy(), self._staging.download(priorities)
        self._flush()
        self._pending = pending

    def unwritten(self) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """The keys and priorities on their way. Writing them early would change the next sample."""
        return self._pending and (self._pending[0], self._pending[1]())

    def restore(self, unwritten: tuple[NDArray[Any], NDArray[Any]] | None) -> None:
        self._pending = None if unwritten is None else (unwritten[0], lambda: unwritten[1])

    def _flush(self) -> None:
        if unwritten := self.unwritten():
            self._buffer.update_priorities(*unwritten)
        self._pending = None

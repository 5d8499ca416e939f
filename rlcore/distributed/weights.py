"""A policy's weights as bytes, and the shared memory through which local actors get them."""

import fcntl
import mmap
import os
import struct
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from rlcore import _core
from rlcore.policies import NetworkPolicy

_HEADER = struct.Struct("qqd")


class Weights(NamedTuple):
    version: int
    """How many updates the learner had made."""
    epsilon: float
    data: NDArray[np.uint8]


def pack(policy: NetworkPolicy, version: int) -> Weights:
    parts = [tensor.detach().reshape(-1).view(torch.uint8) for tensor in _tensors(policy)]
    data = torch.cat(parts).numpy(force=True)
    return Weights(version, getattr(policy, "epsilon", 0.0), data)


def unpack(weights: Weights, policy: NetworkPolicy) -> None:
    """Copy the weights into the policy in place, so that its captured program stays valid."""
    start = 0
    for tensor in _tensors(policy):
        part = torch.from_numpy(weights.data[start : start + tensor.nbytes].copy())
        tensor.detach().copy_(part.view(tensor.dtype).view(tensor.shape))
        start += tensor.nbytes


def _tensors(policy: NetworkPolicy) -> list[torch.Tensor]:
    return [tensor for tensor in (*policy.parameters(), *policy.buffers()) if tensor.numel()]


class SharedWeights:
    """The latest weights, for one writer and any number of readers.

    A POSIX lock guards it, which the kernel frees when its holder dies. The writer never waits.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._seen = descriptor, 0
        self._memory = mmap.mmap(descriptor, 0)

    @classmethod
    def for_policy(cls, policy: NetworkPolicy) -> "SharedWeights":
        return cls(_core.unnamed_memory(_HEADER.size + sum(t.nbytes for t in _tensors(policy))))

    def post(self, weights: Weights) -> bool:
        """Write the weights. Gives False, with nothing written, while a reader is copying."""
        try:
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        try:
            self._seen += 1
            self._memory[_HEADER.size :] = weights.data.data
            _HEADER.pack_into(self._memory, 0, self._seen, weights.version, weights.epsilon)
        finally:
            fcntl.lockf(self.descriptor, fcntl.LOCK_UN)
        return True

    def news(self) -> Weights | None:
        """What has been posted, unless this reader has had it already."""
        if _HEADER.unpack_from(self._memory)[0] == self._seen:
            return None
        fcntl.lockf(self.descriptor, fcntl.LOCK_SH)
        try:
            self._seen, version, epsilon = _HEADER.unpack_from(self._memory)
            return Weights(version, epsilon, np.frombuffer(self._memory[_HEADER.size :], np.uint8))
        finally:
            fcntl.lockf(self.descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        self._memory.close()
        os.close(self.descriptor)

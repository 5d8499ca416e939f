"""A graph that a native loop feeds through pinned memory, a group of rows at a time."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from rlcore.compute.cuda.runtime import Runtime
from rlcore.compute.cuda.staging import span
from rlcore.data.nest import Nest, leaves, map_leaves


class _Block:
    """Memory on the device for tensors like these, which then cross in one copy."""

    def __init__(self, like: list[Tensor], device: torch.device) -> None:
        *starts, size = itertools.accumulate((span(each.nbytes) for each in like), initial=0)
        self._places = [
            (at, x.nbytes, x.dtype, x.shape) for at, x in zip(starts, like, strict=True)
        ]
        self.memory = torch.empty(size, dtype=torch.uint8, device=device)

    def views(self, memory: Tensor) -> list[Tensor]:
        places = self._places
        return [memory[at : at + size].view(kind).view(shape) for at, size, kind, shape in places]


class Group(NamedTuple):
    arrays: list[NDArray[Any]]
    """The leaves of the inputs and then of the outputs, in pinned memory."""
    launch: Callable[[], None]
    wait: Callable[[], None]


class Relay:
    """The groups share one graph, since one stream takes each through it before the next."""

    def __init__(
        self, cuda: Runtime, function: Callable[..., Nest], inputs: Nest, outputs: Nest
    ) -> None:
        """`inputs` are a sound example for one group, and `outputs` have the form of the result."""
        self._cuda = cuda
        self._blocks = given, made = [_Block(_tensors(x), cuda.device) for x in (inputs, outputs)]
        sources, results = iter(given.views(given.memory)), made.views(made.memory)
        arguments = map_leaves(lambda x: x if x is None else next(sources).copy_(x), inputs)

        def step() -> tuple[()]:
            for result, value in zip(results, _tensors(function(*arguments)), strict=True):
                result.copy_(value)
            return ()

        self._replay, _ = cuda.capture(step)

    def group(self) -> Group:
        cuda, replay, (given, made) = self._cuda, self._replay, self._blocks
        sent, received = (cuda.pinned(len(block.memory)) for block in self._blocks)
        done = None

        def launch() -> None:
            nonlocal done
            cuda.copy(given.memory, sent)
            replay()
            cuda.copy(received, made.memory)
            done = cuda.mark()

        views = *given.views(sent), *made.views(received)
        return Group([view.numpy() for view in views], launch, lambda: cuda.finish(done))


def _tensors(nest: Nest) -> list[Tensor]:
    return [leaf for leaf in leaves(nest) if leaf is not None]

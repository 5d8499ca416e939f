"""One CUDA graph for each kind of call."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlcore.cuda.runtime import Runtime
from rlcore.nest import Nest, leaves, map_leaves


class _Graph(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], None]
    outputs: Nest


class Graphs:
    """Runs functions that change nothing but the tensors of `module`, and read no tensor on the
    host. Capturing one leaves those tensors as they were.
    """

    def __init__(self, cuda: Runtime, module: nn.Module) -> None:
        self._cuda, self._state = cuda, [*module.parameters(), *module.buffers()]
        self._graphs: dict[Hashable, _Graph] = {}

    def run(self, phase: Hashable, function: Callable[[Nest], Nest], inputs: Nest) -> Nest:
        """`function(inputs)`, which must do the same work for the same phase and shapes."""
        form = repr(map_leaves(lambda x: (x.dtype, tuple(x.shape)), inputs))
        key = phase, form, tuple((x.data_ptr(), x.requires_grad) for x in self._state)
        if key not in self._graphs:
            self._graphs[key] = self._capture(function, map_leaves(Tensor.clone, inputs))
        graph = self._graphs[key]
        pairs = list(zip(graph.inputs, leaves(inputs), strict=True))
        # One launch for each dtype, where a mixed list would take one for each tensor.
        for dtype in {to.dtype for to in graph.inputs}:
            to, given = zip(*(pair for pair in pairs if pair[0].dtype is dtype), strict=True)
            torch._foreach_copy_(to, given)
        graph.replay()
        return map_leaves(lambda x: None if x is None else x.clone(), graph.outputs)

    def _capture(self, function: Callable[[Nest], Nest], inputs: Nest) -> _Graph:
        saved = [tensor.detach().clone() for tensor in self._state]
        try:
            replay, outputs = self._cuda.capture(lambda: function(inputs))
        finally:
            with torch.no_grad():
                for tensor, before in zip(self._state, saved, strict=True):
                    tensor.copy_(before)
        return _Graph(list(leaves(inputs)), replay, outputs)

"""The few calls of CUDA that rlcore makes, in one place so that tests can stand in for them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

_T = TypeVar("_T")

# Libraries pick algorithms and allocate workspaces in their first calls, which capture forbids.
_WARM_UP_CALLS = 3


class Runtime:
    """Work goes to the current stream or, with `side`, to a second one. Only `finish` waits.

    torch opens a context on the current GPU to pin memory or to switch streams, so those calls are
    made with this one current.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._side = torch.cuda.Stream(device)

    def pinned(self, size: int) -> Tensor:
        with torch.cuda.device(self.device):
            return torch.empty(size, dtype=torch.uint8, pin_memory=True)

    def copy(self, to: Tensor, source: Tensor, *, side: bool = False) -> None:
        if not side:
            to.copy_(source, non_blocking=True)
            return
        with torch.cuda.device(self.device), torch.cuda.stream(self._side):
            to.copy_(source, non_blocking=True)

    def mark(self, *, side: bool = False) -> Any:
        """An event that is reached once the stream has done all that it has been given so far."""
        return self._stream(side).record_event()

    def wait(self, event: Any, *, side: bool = False) -> None:
        """Hold the stream's later work back until the event."""
        self._stream(side).wait_event(event)

    def finish(self, event: Any) -> None:
        event.synchronize()

    def capture(self, function: Callable[[], _T]) -> tuple[Callable[[], None], _T]:
        """A replay of the function's kernels, and the tensors that each replay fills.

        The function is first run a few times for real.
        """
        with self.aside():
            for _ in range(_WARM_UP_CALLS):
                function()
            graph = torch.cuda.CUDAGraph()
            # Other threads, such as a data loader's, may go on using the GPU.
            capturing = torch.cuda.graph(
                graph, stream=self._side, capture_error_mode="thread_local"
            )
            with _own_workspace(), capturing:
                outputs = function()
        return graph.replay, outputs

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """The block's work goes to the stream that captures, in order with the current one's."""
        self.wait(self.mark(), side=True)
        try:
            with torch.cuda.device(self.device), torch.cuda.stream(self._side):
                yield
        finally:
            self.wait(self.mark(side=True))

    def _stream(self, side: bool) -> torch.cuda.Stream:
        return self._side if side else torch.cuda.current_stream(self.device)


@contextlib.contextmanager
def _own_workspace() -> Iterator[None]:
    """Has cuBLAS take a capture's workspace from that graph's own memory.

    Graphs on one stream would share one, which torch 2.13 frees with the first of them to go.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


def for_device(device: torch.device) -> Runtime | None:
    return Runtime(device) if device.type == "cuda" else None

"""One real call of a function, watched and recorded to see whether it can be replayed."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from rlcore.compute.guards import Watcher
from rlcore.compute.rewrites import Rewriter
from rlcore.compute.tracing import Recorder, refs_in
from rlcore.data.nest import Nest, map_leaves

_T = TypeVar("_T")


class _Current(threading.local):
    call: "TracedCall | None" = None
    draws: Iterator[Tensor] | None = None


_current = _Current()
_gradients = WeakIdKeyDictionary()


def decide(question: Callable[[], _T]) -> _T:
    """The answer, which may change from call to call: a capture keeps a trace for each."""
    call = _current.call
    if call is None:
        return question()
    with call.watcher.pause():
        call.decisions.append((question, answer := question()))
    return answer


def drawn(draw: Callable[[], Tensor], generator: torch.Generator, device: torch.device) -> Tensor:
    """What `draw` makes on the host with this generator, on `device`. A GPU's graph is given it."""
    call = _current.call
    if _current.draws is not None:
        return next(_current.draws)
    if call is None or not call.draws_on_host:
        return draw().to(device, non_blocking=True)
    with call.watcher.pause():
        call.recorder.remember(generator)
        call.draws.append((draw, tensor := draw().to(device)))
        call.recorder.ref(tensor, made=True)
    return tensor


@contextlib.contextmanager
def drawing_from(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Within the block, `drawn` gives these in turn."""
    _current.draws = iter(tensors)
    try:
        yield
    finally:
        _current.draws = None


def refuse(reason: str) -> None:
    """Say that what is happening now could not be replayed, if it is being traced."""
    if (call := _current.call) is not None and not call.watcher.paused:
        call.watcher.refuse(reason)


class TracedCall:
    """Calls `function(owner, *tensors)`. Unless that is undone, it counts as the real call."""

    def __init__(
        self,
        function: Callable[..., Nest],
        owner: object,
        tensors: Nest,
        device: torch.device,
        draws_on_host: bool,
        modes: contextlib.AbstractContextManager[None],
    ) -> None:
        self.watcher = watcher = Watcher()
        self.recorder = recorder = Recorder(watcher, device)
        self.decisions: list[tuple[Callable[[], Any], Any]] = []
        self.draws_on_host, self.draws = draws_on_host, list[tuple[Callable[[], Tensor], Tensor]]()
        self.inputs = map_leaves(lambda x: x if x is None else recorder.ref(x), tensors)
        self.result: Nest = None
        self.outputs: Nest = None
        self.error: Exception | None = None
        self.changes: str | None = None
        """What Python state the call changed."""
        self.gradients: list[tuple[Tensor, Tensor | None]] = []
        """Each parameter whose `grad` the call replaced, and with what."""
        _current.call = self
        try:
            with modes, watcher.watching(function, owner), Rewriter(watcher, recorder), recorder:
                self.result = function(owner, *tensors)
                self._settle_gradients()
        except Exception as error:
            self.error = error
        finally:
            _current.call = None
        if self.error is None:
            self._review()

    @property
    def refusal(self) -> str | None:
        return self.watcher.refusal or (self.changes and f"changes {self.changes} as it runs")

    def undo(self) -> None:
        self.recorder.undo()
        for tensor, before in self.watcher.gradients:
            tensor.grad = before

    def _settle_gradients(self) -> None:
        """A replay cannot make a new tensor for a `grad`, so each parameter has one for good."""
        for tensor, before in self.watcher.gradients:
            made = tensor.grad
            if made is not None and made is not before:
                with self.watcher.pause():
                    own = _gradients.get(tensor)
                    if own is None or (own.shape, own.dtype) != (made.shape, made.dtype):
                        own = _gradients[tensor] = torch.empty_like(made)
                tensor.grad = own.copy_(made.detach())
                self.watcher.tensors.append(own)
            if tensor.grad is not before:
                self.gradients.append((tensor, tensor.grad))

    def _review(self) -> None:
        watcher, trace = self.watcher, self.recorder.trace
        self.outputs = map_leaves(
            lambda x: self.recorder.ref(x) if isinstance(x, Tensor) else x, self.result
        )
        known = {tensor.untyped_storage()._cdata for tensor in watcher.tensors}
        known |= {rate.untyped_storage()._cdata for _, rate in watcher.rates}
        given = {ref.storage for ref in refs_in(self.inputs)}
        trace.externals[:] = [storage for storage in trace.externals if storage not in given]
        for tensor in (storage.tensor for storage in trace.externals):
            if tensor is not None and tensor.untyped_storage()._cdata not in known:
                watcher.refuse(
                    f"uses a tensor of shape {tuple(tensor.shape)} from nowhere it names"
                )
        self.guard = watcher.guard()
        if (failed := self.guard.first_failure()) >= 0 and not watcher.is_about_gradients(failed):
            self.changes = watcher.describe(failed)

"""Runs a function of tensors on a GPU, and replays its traces there as CUDA graphs."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from rlcore.compute import randomness, ranks
from rlcore.compute.captured import Captured, Entry, undisturbed
from rlcore.compute.cuda.relay import Relay
from rlcore.compute.cuda.runtime import Runtime
from rlcore.compute.cuda.staging import Staging, staging_for
from rlcore.compute.traced_call import TracedCall, drawing_from
from rlcore.data.nest import Nest, leaves, map_leaves


class Graph:
    """The trace shows that the function can be replayed, and CUDA then records it anew."""

    callbacks = ()

    def __init__(
        self, cuda: Runtime, function: Callable[..., Nest], inputs: Nest, call: TracedCall
    ) -> None:
        self.draws = [draw for draw, _ in call.draws]
        self._is_random = any(each.ordered for each in call.recorder.trace.operations)
        writes = any(storage.written for storage in call.recorder.trace.externals)
        self.is_pure = not (self._is_random or self.draws or writes)
        """Its outputs follow from its inputs and the weights, and it changes nothing."""
        self.outputs, self.relays = call.outputs, dict[int, Relay]()
        given, drawn = map_leaves(_cloned, (inputs, tuple(tensor for _, tensor in call.draws)))
        self._inputs = [tensor for tensor in leaves((given, drawn)) if tensor is not None]

        def replayed() -> Nest:
            with drawing_from(drawn):
                return function(*given)

        try:
            self._replay, self._outputs = cuda.capture(replayed)
        finally:
            call.undo()
        self.example = given, self._outputs
        """The tensors of the latest call, and of its result."""

    def release(self) -> None:
        """Free the CUDA graph now, whoever still holds this."""
        del self._replay

    def run(self, inputs: Nest) -> Nest:
        """`inputs` is the function's, and then what `draws` gave."""
        pairs = list(zip(self._inputs, (x for x in leaves(inputs) if x is not None), strict=True))
        # One launch for each size of item. CUDA has none for lists of some unsigned dtypes.
        for size, dtype in _BY_SIZE.items():
            alike = [
                (x.view(dtype), y.view(dtype)) for x, y in pairs if x.itemsize == size and x.numel()
            ]
            if alike:
                torch._foreach_copy_([to for to, _ in alike], [given for _, given in alike])
        # A graph takes its seed and offset from the global generator as it is launched.
        with randomness.BorrowedGenerators() if self._is_random else contextlib.nullcontext():
            self._replay()
        return map_leaves(_cloned, self._outputs)


_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class OnCuda(Captured[Graph]):
    """Takes nests of arrays or tensors, which cross to the device in one copy."""

    draws_on_host = True

    @staticmethod
    def suits(owner: object, device: torch.device) -> bool:
        return staging_for(owner, device) is not None

    def __call__(
        self, owner: object, inputs: Nest, device: torch.device, bf16: bool, capture: bool
    ) -> Nest:
        staging = staging_for(owner, device)
        assert staging is not None
        with self._modes_on(device, bf16):
            if not capture:
                return self.in_torch(owner, staging.upload(inputs))
            return self._captured(owner, inputs, staging, bf16)

    def find(self, inputs: Nest, bf16: bool) -> Entry[Graph] | None:
        """The entry for such a call now."""
        form = map_leaves(_form, inputs), bf16
        return next((each for each in self.entries if each.form == form and each.holds()), None)

    def relay(self, owner: object, graph: Graph, staging: Staging, bf16: bool, rows: int) -> Relay:
        """A pure graph's function, captured again for this many of its rows."""
        if rows not in graph.relays:
            function = functools.partial(self.function, owner)
            with self._modes_on(staging.cuda.device, bf16), undisturbed():
                example = map_leaves(lambda x: x if x is None else x[:rows], graph.example)
                graph.relays[rows] = Relay(staging.cuda, function, *example)
        return graph.relays[rows]

    @contextlib.contextmanager
    def _modes_on(self, device: torch.device, bf16: bool) -> Iterator[None]:
        # Without the cache, which would keep casts of weights from before an optimiser's step.
        lower = torch.autocast(device.type, torch.bfloat16, bf16, cache_enabled=False)
        # Autograd's own thread for a GPU lets go of a step's nodes late, and the tracer does not
        # see what runs on it.
        with self.modes(), lower, torch.autograd.set_multithreading_enabled(False):
            yield

    def _captured(self, owner: object, inputs: Nest, staging: Staging, bf16: bool) -> Nest:
        entry = self.find(inputs, bf16)
        missing = entry is None
        if self.is_collective:
            # A trace talks to the other ranks too, so if one of them traces, all do.
            missing, spent = ranks.anywhere(missing, not self.may_trace)
            entry, missing = None if missing else entry, missing and not spent
        if missing and self.may_trace:
            form = map_leaves(_form, inputs), bf16
            inputs = map_leaves(_cloned, staging.upload(inputs))
            compile = functools.partial(self._compile, staging.cuda, owner, inputs)
            # A parameter's autograd node keeps the stream that made it. One from the default
            # stream that outlived the trace would make the capture fail.
            with staging.cuda.aside():
                entry, call = self.trace(owner, inputs, form, staging.cuda.device, compile)
            if call is not None:
                self.count(entry)
                return call.result
        self.count(entry)
        if entry is None or entry.program is None:
            return self.in_torch(owner, staging.upload(inputs))
        drawn = tuple(draw() for draw in entry.program.draws)
        return entry.program.run(staging.upload((inputs, drawn)))

    def _compile(self, cuda: Runtime, owner: object, inputs: Nest, call: TracedCall) -> Graph | str:
        if call.watcher.gradients:
            return "uses the parameters' `grad`, which a GPU's graph cannot keep"
        graph = Graph(cuda, functools.partial(self.function, owner), inputs, call)
        if self.is_collective:
            ranks.on_leaving(functools.partial(self._drop, weakref.ref(graph)))
        return graph

    def _drop(self, reference: weakref.ref[Graph]) -> None:
        """Destroying a process group hangs for as long as a graph with its NCCL calls is alive."""
        if (graph := reference()) is not None:
            self.entries = [each for each in self.entries if each.program is not graph]
            graph.release()


def _cloned(leaf: Any) -> Any:
    return leaf.clone() if isinstance(leaf, Tensor) else leaf


def _form(leaf: Any) -> Any:
    return None if leaf is None else (str(leaf.dtype), tuple(leaf.shape))

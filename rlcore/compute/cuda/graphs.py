"""Runs a function of tensors on a GPU, and replays its traces there as CUDA graphs."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rlcore.compute import randomness, ranks
from rlcore.compute.captured import Captured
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
        given, drawn = map_leaves(_cloned, (inputs, tuple(tensor for _, tensor in call.draws)))
        self._inputs = [tensor for tensor in leaves((given, drawn)) if tensor is not None]

        def replayed() -> Nest:
            with drawing_from(drawn):
                return function(*given)

        try:
            self._replay, self._outputs = cuda.capture(replayed)
        finally:
            call.undo()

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
        # Without the cache, which would keep casts of weights from before an optimiser's step.
        lower = torch.autocast(device.type, torch.bfloat16, bf16, cache_enabled=False)
        # Autograd's own thread for a GPU lets go of a step's nodes late, and the tracer does not
        # see what runs on it.
        with self.modes(), lower, torch.autograd.set_multithreading_enabled(False):
            if not capture:
                return self.in_torch(owner, staging.upload(inputs))
            return self._captured(owner, inputs, staging, bf16)

    def _captured(self, owner: object, inputs: Nest, staging: Staging, bf16: bool) -> Nest:
        form = map_leaves(_form, inputs), bf16
        entry = next((each for each in self.entries if each.form == form and each.holds()), None)
        missing = entry is None
        if self.is_collective:
            # A trace talks to the other ranks too, so if one of them traces, all do.
            missing, spent = ranks.anywhere(missing, not self.may_trace)
            entry, missing = None if missing else entry, missing and not spent
        if missing and self.may_trace:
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
        return Graph(cuda, functools.partial(self.function, owner), inputs, call)


def _cloned(leaf: Any) -> Any:
    return leaf.clone() if isinstance(leaf, Tensor) else leaf


def _form(leaf: Any) -> Any:
    return None if leaf is None else (str(leaf.dtype), tuple(leaf.shape))

"""CUDA's rules on the CPU: streams that run late and in any order that their events allow, and
graphs that replay tensor operations without the Python around them."""

import contextlib
import random
from collections import deque

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rlcore.compute.tracing import map_refs, refs_in


class Event:
    reached = False


class Simulated:
    """Stands in for rlcore.compute.cuda.runtime.Runtime. With a `seed`, queued work is put off."""

    device = torch.device("cpu")

    def __init__(self, seed=None):
        self.random = None if seed is None else random.Random(seed)
        self.queues = {False: deque(), True: deque()}
        self.copies, self.captures, self.replays, self.waits = [], 0, 0, 0

    def launch(self, work, *, side=False):
        """`work` is a function, or an event that holds the stream back."""
        self.queues[side].append(work)
        budget = 10**9 if self.random is None else self.random.choice([0, 0, 0, 0, 1, 3])
        for _ in range(budget):
            if not self.advance():
                break

    def advance(self):
        able = [q for q in self.queues.values() if q and (callable(q[0]) or q[0].reached)]
        if able and callable(work := (self.random or random.Random(0)).choice(able).popleft()):
            work()
        return bool(able)

    def pinned(self, size):
        return torch.full((size,), 0xEE, dtype=torch.uint8)

    def copy(self, to, source, *, side=False):
        self.copies.append((side, source.nbytes))
        self.launch(lambda: to.copy_(source), side=side)

    def mark(self, *, side=False):
        event = Event()
        self.launch(lambda: setattr(event, "reached", True), side=side)
        return event

    def wait(self, event, *, side=False):
        self.launch(event, side=side)

    def finish(self, event):
        self.waits += 1
        while not event.reached:
            assert self.advance(), "the host waits for an event that will never come"

    def aside(self):
        return contextlib.nullcontext()

    def capture(self, function):
        self.captures += 1
        with _Kernels() as kernels:
            outputs = function()

        def replay():
            self.replays += 1
            self.launch(kernels.run)

        return replay, outputs


class _Kernels(TorchDispatchMode):
    """As a CUDA graph does, it repeats each operation on the memory that it first had."""

    def __init__(self):
        super().__init__()
        self.calls = []

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert torch.Tag.data_dependent_output not in func.tags, "a capture cannot read the device"
        result = func(*args, **kwargs or {})
        if not (func.is_view or torch.Tag.inplace_view in func.tags):
            memory = map_refs(torch.Tensor.detach, (args, kwargs or {}, result), torch.Tensor)
            self.calls.append((func, *memory))
        return result

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def run(self):
        for func, args, kwargs, first in self.calls:
            now = func(*args, **kwargs)
            for place, value in zip(
                *(refs_in(x, torch.Tensor) for x in (first, now)), strict=False
            ):
                if place.data_ptr() != value.data_ptr():
                    place.copy_(value)

"""CUDA's rules on the CPU: streams that run late and in any order that their events allow, and
graphs that replay tensor operations without the Python around them."""

import contextlib
import random
from collections import deque

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from rlcore.data.nest import leaves


class Event:
    reached = False


class Simulated:
    """Stands in for rlcore.compute.cuda.runtime.Runtime. With a `seed`, queued work is put off."""

    device = torch.device("cpu")

    def __init__(self, seed=None):
        self.random = None if seed is None else random.Random(seed)
        self.queues = {False: deque(), True: deque()}
        self.copies, self.captures, self.replays = [], 0, 0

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
        while not event.reached:
            assert self.advance(), "the host waits for an event that will never come"

    def aside(self):
        return contextlib.nullcontext()

    def capture(self, function):
        self.captures += 1
        outputs = function()
        graph = make_fx(lambda: [x for x in leaves(function()) if x is not None])()

        def replay():
            self.replays += 1
            with torch.no_grad():
                for output, value in zip(
                    (x for x in leaves(outputs) if x is not None), graph(), strict=True
                ):
                    output.copy_(value)

        return replay, outputs

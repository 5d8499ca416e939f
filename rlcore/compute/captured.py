"""A cache of a function's traces, each of which is executed for as long as its guards hold."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any, Generic, Protocol, TypeVar

import torch

from rlcore.compute import randomness, ranks
from rlcore.compute.guards import Unwatched
from rlcore.compute.traced_call import TracedCall
from rlcore.data.nest import Nest

_KEPT = 12
# Tracing costs as much as some tens of eager calls, so it has to be earned. Counted in calls, and
# never by the clock, so that a run stays repeatable.
_FIRST_TRACES, _CALLS_PER_TRACE = 24, 400
_MOST_CREDIT = _FIRST_TRACES * _CALLS_PER_TRACE
# A call that changes Python state, as an optimiser's first does, gets only a few more tries.
_COST_OF_A_CHANGE = 6


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """For one trace at a time, since the flags of torch's modes are the whole process's.

    The garbage collector is off. Others' finalizers would be taken for a part of the call, and
    could free a CUDA graph in the middle of a capture, which is an error.
    """
    with randomness.lock:
        was_on = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_on:
                gc.enable()


class Compiled(Protocol):
    callbacks: tuple[str, ...]
    """The operators that it leaves to torch."""


_CompiledT = TypeVar("_CompiledT", bound=Compiled)


class Entry(Generic[_CompiledT]):
    """One trace's guards and its compiled program. Without a `program`, torch makes the call."""

    def __init__(
        self, call: TracedCall, form: Any, program: _CompiledT | None, refusal: Any
    ) -> None:
        self.form, self.program, self.refusal = form, program, refusal
        self.decisions, self.first_failure = call.decisions, call.guard.first_failure
        self.describe = call.watcher.describe

    def holds(self) -> bool:
        for question, answer in self.decisions:
            if question() != answer:
                return False
        return self.first_failure() < 0


class Captured(Unwatched, Generic[_CompiledT]):
    """The traces of `function(owner, *inputs)`. A subclass for each device replays them.

    It holds no owner, and a copy of it starts empty, so the owner can be copied and pickled.
    """

    draws_on_host = False
    """Whether the numbers of `drawn` are inputs of a replay, and not operations in it."""

    def __init__(self, function: Callable[..., Nest], **options: Any) -> None:
        self.function, self.options = function, options
        self.entries: list[Entry[_CompiledT]] = []
        self._latest: Entry[_CompiledT] | None = None
        self._called = False
        self._credit = _MOST_CREDIT
        self._obstacle = ""

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (type(self), self.function, self.options)

    @property
    def status(self) -> str | None:
        """How the latest call ran, in words, or None before the first."""
        entry = self._latest
        if entry is None or entry.program is None:
            reason = entry.refusal if entry else self._obstacle
            return f"in torch, since {reason}" if self._called else None
        callbacks = ", ".join(entry.program.callbacks)
        return f"captured, with torch for {callbacks}" if callbacks else "captured"

    @property
    def is_collective(self) -> bool:
        return ranks.count() > 1 and bool(self.options.get("collective"))

    @property
    def may_trace(self) -> bool:
        return self._credit >= _CALLS_PER_TRACE

    @contextlib.contextmanager
    def modes(self) -> Iterator[None]:
        """The gradient and inference modes that the function runs in, whatever the caller's."""
        gradients = self.options.get("gradients", False)
        with torch.inference_mode(False), torch.set_grad_enabled(gradients):
            yield

    def count(self, entry: Entry[_CompiledT] | None, calls: int = 1) -> None:
        """Note that this many calls are made with the entry, or for want of one."""
        self._credit, self._latest = min(self._credit + calls, _MOST_CREDIT), entry
        self._called = True

    def in_torch(self, owner: object, tensors: Nest) -> Nest:
        """Call the function itself."""
        self._refresh(owner)
        with randomness.BorrowedGenerators():
            return self.function(owner, *tensors)

    def trace(
        self,
        owner: object,
        tensors: Nest,
        form: Any,
        device: torch.device,
        compile: Callable[[TracedCall], _CompiledT | str],
    ) -> tuple[Entry[_CompiledT] | None, TracedCall | None]:
        """An entry whose replay is still to be run; or else the call itself, if it has been made.

        `compile` gives the replay, or the reason that there can be none.
        """
        self._refresh(owner)
        with undisturbed(), randomness.BorrowedGenerators() as loan:
            entry, call = self._trace(owner, tensors, form, device, compile)
        if call is None:
            loan.undo()
        return entry, call

    def _refresh(self, owner: object) -> None:
        if refresh := self.options.get("refresh"):
            refresh(owner)

    def _trace(
        self,
        owner: object,
        tensors: Nest,
        form: Any,
        device: torch.device,
        compile: Callable[[TracedCall], _CompiledT | str],
    ) -> tuple[Entry[_CompiledT] | None, TracedCall | None]:
        self._credit -= _CALLS_PER_TRACE
        self._obstacle = self._what_changed()
        call = TracedCall(self.function, owner, tensors, device, self.draws_on_host, self.modes())
        if call.error is not None:
            # If it is the caller's own, calling again raises it with nothing of this in between.
            call.undo()
            self._obstacle = f"tracing it raised {call.error!r}"
            self._credit = max(self._credit - _COST_OF_A_CHANGE * _CALLS_PER_TRACE, 0)
            return None, None
        outcome = call.refusal or compile(call)
        if self.is_collective and ranks.anywhere(isinstance(outcome, str))[0]:
            outcome = outcome if isinstance(outcome, str) else "another rank cannot capture it"
        if isinstance(outcome, str):
            self._obstacle = outcome if ":" in outcome.partition(" ")[0] else f"it {outcome}"
            entry = Entry[_CompiledT](call, form, None, self._obstacle)
        else:
            # The replay then makes this call too, so that a resumed run has the same bits.
            call.undo()
            entry = Entry(call, form, outcome, None)
        if call.changes:
            self._credit = max(self._credit - _COST_OF_A_CHANGE * _CALLS_PER_TRACE, 0)
        else:
            self.entries = [entry, *self.entries[: _KEPT - 1]]
        return entry, call if entry.program is None else None

    def _what_changed(self) -> str:
        for entry in self.entries:
            if (failed := entry.first_failure()) >= 0:
                return f"{entry.describe(failed)} keeps changing"
        return "its inputs' shapes or its branches keep changing"


def _rebuilt(kind: type[Captured[Any]], function: Any, options: dict[str, Any]) -> Captured[Any]:
    return kind(function, **options)

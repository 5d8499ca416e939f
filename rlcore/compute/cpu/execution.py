"""Runs a function of tensors on the CPU by replaying its traces on the native executor."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlcore import _core
from rlcore.compute import randomness, ranks, switch
from rlcore.compute.captured import Captured, Entry
from rlcore.compute.cpu.graph import UnsupportedError
from rlcore.compute.cpu.planning import plan
from rlcore.compute.cpu.rules.registry import DTYPES
from rlcore.compute.devices import to_tensors
from rlcore.compute.traced_call import TracedCall
from rlcore.compute.tracing import Ref, refs_in
from rlcore.data.nest import Nest, leaves, map_leaves

Rows = tuple[slice | None, ...]
"""The leading axes of each input's leaves that together are the batch's rows, if any."""

_CPU = torch.device("cpu")


class Program:
    """A planned trace, and what has to be done in Python around each run of it."""

    def __init__(self, call: TracedCall, rows: Rows, bf16: bool, acting: bool) -> None:
        trace = call.recorder.trace
        inputs = [
            (ref, axes)
            for part, axes in zip(call.inputs, rows, strict=True)
            for ref in refs_in(part)
        ]
        planned = plan(trace, inputs, refs_in(call.outputs), bf16=bf16, acting=acting)
        self.executable, self.callbacks = planned.program, planned.callbacks
        self.row_wise, self.outputs = planned.row_wise, call.outputs
        self.branches = [taken for _, _, taken in trace.branches]
        self._nested = _nester(call.outputs)
        self._rates = [(group, rate.numpy()) for group, rate in call.watcher.rates]
        self.gradients = call.gradients
        self._generators = trace.generators
        written = {
            storage.tensor.untyped_storage()._cdata
            for storage in trace.externals
            if storage.written and storage.tensor is not None
        }
        self._written = [x for x in call.watcher.tensors if x.untyped_storage()._cdata in written]
        self._written_inputs = [at for at, (ref, _) in enumerate(inputs) if ref.storage.written]

    def run(self, arrays: list[NDArray[Any]], repeats: int | None = None) -> Nest:
        """The outputs; or None, with nothing changed, if Python would have branched otherwise."""
        for group, rate in self._rates:
            rate[()] = group["lr"]
        results = (
            self._run_on_trust(arrays) if self.branches else self.executable.run(arrays, repeats)
        )
        if results is None:
            return None
        for tensor, gradient in self.gradients:
            tensor.grad = gradient
        if self._written:
            # So that autograd notices, if it has kept one of them for a backward pass.
            torch.autograd.graph.increment_version(self._written)
        return self._nested(map(torch.from_numpy, results))

    def _run_on_trust(self, arrays: list[NDArray[Any]]) -> list[NDArray[Any]] | None:
        changed = [*self._written_arrays, *(arrays[at] for at in self._written_inputs)]
        before = [array.copy() for array in changed]
        generators = [randomness.stream_of(generator) for generator in self._generators]
        states = [generator.get_state() for generator in generators]
        # Past a branch that it should not have taken, anything may go wrong.
        with contextlib.suppress(IndexError, RuntimeError):
            results = self.executable.run(arrays, None)
            if list(map(bool, results[-len(self.branches) :])) == self.branches:
                return results
        for array, values in zip(changed, before, strict=True):
            array[...] = values
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        return None

    @functools.cached_property
    def _written_arrays(self) -> list[NDArray[Any]]:
        return [tensor.detach().numpy() for tensor in self._written]


_Found = tuple[Entry[Program], list[NDArray[Any]]]


class OnCpu(Captured[Program]):
    """Takes nests of arrays or tensors, and gives what the function does, with no gradients.

    Its options are `gradients`, to run with those enabled; `collective`, if the ranks call it
    together; `acting`, to plan it for a collector; and `refresh`, a function of the owner that is
    called before the function's Python runs, and so after any change that the guards notice.
    """

    def __call__(
        self, owner: object, inputs: Nest, rows: Rows, bf16: bool = False, trace: bool = True
    ) -> Nest:
        if not self.usable():
            return self.eagerly(owner, inputs, bf16)
        found = self._find(inputs, rows, bf16)
        while found is not None:
            entry, arrays = found
            self.count(entry)
            if entry.program is None:
                return self.eagerly(owner, inputs, bf16)
            if (result := entry.program.run(arrays)) is not None:
                return result
            found = self._search(self._plain(inputs), rows, bf16, after=entry)
        return self._first_call(owner, inputs, rows, bf16, trace)

    def each(self, owner: object, table: Nest, indices: NDArray[np.int64], bf16: bool) -> Nest:
        """The stacked results of `function(owner, table, row)` for each row of `indices`."""
        rows, done = (None, slice(1)), []
        for at, chosen in enumerate(indices):
            entry, arrays = self.find((table, chosen), rows, bf16) or (None, [])
            if entry and entry.program and not (entry.program.branches or entry.program.gradients):
                self.count(entry, len(indices) - at)
                arrays[-1] = np.ascontiguousarray(indices[at:])
                done.append(entry.program.run(arrays, len(indices) - at))
                break
            done.append(map_leaves(lambda x: x[None], self(owner, (table, chosen), rows, bf16)))
        return done[0] if len(done) == 1 else joined(done)

    def find(self, inputs: Nest, rows: Rows, bf16: bool) -> _Found | None:
        """The entry for such a call now, and the inputs' leaves."""
        return self._find(inputs, rows, bf16) if self.usable() else None

    def eagerly(self, owner: object, inputs: Nest, bf16: bool) -> Nest:
        # Without the cache, which would keep casts of weights from before an optimiser's step.
        lower = torch.autocast("cpu", torch.bfloat16, cache_enabled=False)
        with self.modes(), lower if bf16 and _core.has_bf16 else contextlib.nullcontext():
            return self.in_torch(owner, to_tensors(inputs, _CPU))

    def usable(self) -> bool:
        return switch.torch_is_plain() and switch.switched_on()

    def _find(self, inputs: Nest, rows: Rows, bf16: bool) -> _Found | None:
        found = self._search(inputs, rows, bf16) or self._search(self._plain(inputs), rows, bf16)
        # A trace talks to the other ranks too, so if one of them traces, all do.
        return None if self.is_collective and ranks.anywhere(found is None)[0] else found

    def _search(
        self, inputs: Nest, rows: Rows, bf16: bool, after: Entry[Program] | None = None
    ) -> _Found | None:
        entries, setting = self.entries, (rows, bf16)
        for entry in entries[entries.index(after) + 1 :] if after else entries:
            arrays = entry.form[0].match(inputs)
            if arrays is not None and entry.form[1] == setting and entry.holds():
                return entry, arrays
        return None

    @staticmethod
    def _plain(inputs: Nest) -> Nest:
        """The nest with leaves that a program can take, in the same memory if possible."""

        def plain(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                if not leaf.is_cpu or leaf.requires_grad or str(leaf.dtype)[6:] not in DTYPES:
                    return leaf
                leaf = leaf.numpy()
            if leaf is None or (type(leaf) is np.ndarray and leaf.flags.carray):
                return leaf
            return np.array(leaf, order="C")

        return map_leaves(plain, inputs)

    def _first_call(self, owner: object, inputs: Nest, rows: Rows, bf16: bool, trace: bool) -> Nest:
        plain, allowed = self._plain(inputs), trace and self.may_trace
        for leaf in leaves(plain):
            if leaf is not None and (type(leaf) is not np.ndarray or leaf.dtype.name not in DTYPES):
                self._obstacle = f"an input is of {leaf.dtype}, or needs a gradient"
                allowed = False
        if self.is_collective:
            allowed = not ranks.anywhere(not allowed)[0]
        entry = call = None
        credit = self._credit
        if allowed:
            form = (signature := _core.Signature(plain)), (rows, bf16)
            compile = functools.partial(self._compile, rows, bf16)
            with self.modes():
                tensors = to_tensors(plain, _CPU)
            entry, call = self.trace(owner, tensors, form, _CPU, compile)
        if trace:
            self.count(entry)
        if call is not None:
            return call.result
        try:
            result = entry and entry.program and entry.program.run(signature.match(plain) or [])
            return self.eagerly(owner, inputs, bf16) if result is None else result
        except Exception:
            # The caller's own mistake must not leave later calls to torch.
            self._credit = credit
            raise

    def _compile(self, rows: Rows, bf16: bool, call: TracedCall) -> Program | str:
        if call.recorder.trace.branches and ranks.count() > 1:
            return "branches on a tensor's value, in a run with several ranks"
        try:
            return Program(call, rows, bf16, self.options.get("acting", False))
        except UnsupportedError as error:
            return f"has {error}"
        except Exception as error:
            # A fault of the planner's should cost speed, and never a run.
            return f"could not be planned ({error!r})"


def joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Each name's tensors, end to end, from the dicts that have it."""
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: torch.cat([part[name] for part in parts if name in part]) for name in names}


def _nester(nest: Nest) -> Callable[[Iterator[Tensor]], Nest]:
    """A function that puts the next tensors in place of the nest's Refs."""
    if isinstance(nest, Ref):
        return next
    if isinstance(nest, dict) and all(isinstance(part, Ref) for part in nest.values()):
        return lambda tensors: dict(zip(nest, tensors, strict=False))
    if isinstance(nest, dict):
        named = {name: _nester(part) for name, part in nest.items()}
        return lambda tensors: {name: part(tensors) for name, part in named.items()}
    if isinstance(nest, tuple):
        parts = [_nester(part) for part in nest]
        return lambda tensors: tuple([part(tensors) for part in parts])
    return lambda tensors: nest

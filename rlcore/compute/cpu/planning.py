"""The whole way from a trace to a program."""

import functools
import math
from dataclasses import dataclass
from typing import Any

from rlcore import _core
from rlcore.compute.cpu.fusion import fuse_multiply_adds, fuse_stores
from rlcore.compute.cpu.graph import Memory, Node
from rlcore.compute.cpu.layout import Layout, Template
from rlcore.compute.cpu.lowering import Lowering, whole_array
from rlcore.compute.cpu.outlines import Bindings, Inputs, Outline
from rlcore.compute.cpu.scheduling import schedule
from rlcore.compute.cpu.selection import Selector
from rlcore.compute.cpu.tiling import FEWEST_ROWS, Tiler
from rlcore.compute.tracing import Ref, Trace

_KEPT = 32


@dataclass(frozen=True)
class ExecutionPlan:
    program: _core.Program
    """The program, whose outputs are those asked for and then the flag of each branch."""
    callbacks: tuple[str, ...]
    """The operators that are left to torch, other than draws and reductions over ranks."""
    row_wise: bool
    """The program is for acting, and can be run a tile at a time with the weights fixed."""


def plan(
    trace: Trace,
    inputs: Inputs,
    outputs: list[Ref],
    *,
    bf16: bool = False,
    acting: bool = False,
) -> ExecutionPlan:
    """A program over the trace's own tensors. Raises UnsupportedError."""
    bindings = Bindings([], [])
    outline = Outline(trace, inputs, outputs, bindings)
    template, indices, callbacks, row_wise = _planned(outline, bf16 and _core.has_bf16, acting)
    tensors: list[Any] = [bindings.tensors[index] for index in indices]
    program = template.program(list(map(whole_array, tensors)), bindings.generators)
    return ExecutionPlan(program, callbacks, row_wise)


@functools.lru_cache(_KEPT)
def _planned(
    outline: Outline, bf16: bool, acting: bool
) -> tuple[Template, list[int], tuple[str, ...], bool]:
    """Planning takes several times as long as tracing, and the next seed's traces are the same."""
    trace, inputs, outputs, lowering = outline.trace, outline.inputs, outline.outputs, Lowering()
    memories = [lowering.input(ref) for ref, _ in inputs]
    flags, branches = [], list(trace.branches)
    for done, operation in enumerate([*trace.operations, None]):
        while branches and branches[0][0] == done:
            flags.append((lowering.output(branches.pop(0)[1]._replace(shape=(), strides=())), ()))
        if operation is not None:
            lowering.lower(operation)
    results = [(lowering.output(ref), ref.shape) for ref in outputs] + flags
    nodes = fuse_multiply_adds(lowering.graph.live_nodes())

    count = next((math.prod(ref.shape[axes]) for ref, axes in inputs if axes), 1)
    inner = {
        memory: math.prod(ref.shape[axes.stop :])
        if axes and math.prod(ref.shape[axes]) == count
        else 0
        for memory, (ref, axes) in zip(memories, inputs, strict=True)
    }
    few = count < FEWEST_ROWS
    tiler = _tiled(nodes, count, dict.fromkeys(inner, 0) if few else inner, bf16, acting)
    callbacks = [each.callback for each in tiler.selector.instructions if each.callback]
    # With few rows, they are tiled a second time only to see whether any depends on another.
    row_wise = (
        acting
        and not (callbacks or flags or any(storage.written for storage in trace.externals))
        and (
            count == 1
            or not (_tiled(nodes, count, inner, bf16, acting) if few else tiler).mixes_rows
        )
    )
    phases = schedule(
        fuse_stores(tiler.selector.instructions), set(memories) if row_wise else set()
    )
    reading = [
        number
        for number, phase in enumerate(phases)
        if any(o.buffer.memory in inner for region in phase for i in region for o in i.operands)
    ]
    row_wise = row_wise and reading == [len(phases) - 1] and len(phases[-1]) == 1
    template = Layout(phases, len(phases) - 1 if row_wise else 0).template(
        memories, results, tiler.home
    )
    names = (lowering.callbacks[node] for node in callbacks if not node.needed)
    order: dict[Any, int] = {storage: index for index, storage in enumerate(outline.storages)}
    indices = [order[storage] for storage in template.storages]
    return template, indices, tuple(dict.fromkeys(names)), row_wise


def _tiled(
    nodes: list[Node], count: int, inputs: dict[Memory, int], bf16: bool, acting: bool
) -> Tiler:
    tiler = Tiler(count, inputs, Selector(bf16), cuts_arrays=not acting)
    tiler.tile(nodes)
    return tiler

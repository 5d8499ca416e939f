"""Turns one call of a module into a graph of primitives in which the weights are constants."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlcore.compute.captured import Captured
from rlcore.compute.cpu.graph import Memory, Node, UnsupportedError
from rlcore.compute.cpu.lowering import Lowering
from rlcore.compute.cpu.rules import dtype_name
from rlcore.compute.traced_call import TracedCall
from rlcore.compute.tracing import Operation, Ref, Trace, map_refs, refs_in


@dataclass
class FrozenGraph:
    nodes: list[Node]
    """The last nodes store the outputs, and read no input."""
    memories: list[Memory]
    """The inputs, and then the outputs."""
    callbacks: tuple[str, ...]
    """The operators that no primitives state."""


def freeze(module: nn.Module, examples: Sequence[Tensor]) -> FrozenGraph:
    """The graph of a module from tensors to a tuple of them. Raises UnsupportedError."""
    entry, _ = Captured[FrozenGraph](_call).trace(
        module, tuple(examples), None, torch.device("cpu"), _lower
    )
    if entry is None or entry.program is None:
        raise UnsupportedError(entry.refusal if entry else "it raises an error when it is traced")
    if entry.program.callbacks:
        raise UnsupportedError(f"it uses {', '.join(entry.program.callbacks)}")
    return entry.program


def _call(module: nn.Module, *tensors: Tensor) -> tuple[Tensor, ...]:
    # A layer may work in place, and the caller's arrays are const.
    return tuple(module(*[tensor.clone() for tensor in tensors]))


def _lower(call: TracedCall) -> FrozenGraph | str:
    trace, lowering = call.recorder.trace, Lowering()
    if trace.branches:
        return "branches on a tensor's value"
    if any(storage.written for storage in trace.externals):
        return "changes a buffer or a parameter as it runs"
    try:
        memories = [lowering.input(ref) for ref in refs_in(call.inputs)]
        for operation in _folded(trace):
            lowering.lower(operation)
        # Copied first, so that an output may be given the memory of an input.
        results = [(ref, lowering.read(ref).copy()) for ref in refs_in(call.outputs)]
        for ref, result in results:
            memories.append(Memory(dtype_name(ref.storage.dtype), result.value.size))
            to = result._replace(value=lowering.graph.reading(memories[-1]))
            lowering.graph.assemble(to.value, [(to, result)])
    except UnsupportedError as error:
        return f"has {error}"
    nodes = lowering.graph.live_nodes()
    names = [lowering.callbacks[node] for node in nodes if node in lowering.callbacks]
    return FrozenGraph(nodes, memories, tuple(dict.fromkeys(names)))


def _folded(trace: Trace) -> Iterator[Operation]:
    """The operations, with the results of those that depend on the weights alone."""
    known = {each: each.tensor.detach() for each in trace.externals if each.tensor is not None}

    def tensor(ref: Ref) -> Tensor:
        return known[ref.storage].as_strided(ref.shape, ref.strides, ref.offset)

    for operation in trace.operations:
        given, made = (operation.args, operation.kwargs), refs_in(operation.result)
        constants = operation.constants
        if not (operation.ordered or operation.written or any(r.storage.written for r in made)):
            if constants is None and all(ref.storage in known for ref in refs_in(given)):
                args, kwargs = map_refs(tensor, given)
                constants = refs_in(operation.operator(*args, **kwargs), Tensor)
            for ref, values in zip(made, constants or (), strict=False):
                known[ref.storage] = values.new_empty_strided(ref.shape, ref.strides).copy_(values)
        yield operation._replace(constants=constants)

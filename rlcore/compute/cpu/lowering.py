"""Lowers a trace, whose storages are viewed and changed in place, to a graph of primitives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlcore.compute import randomness
from rlcore.compute.cpu.graph import (
    F32,
    F64,
    I64,
    Graph,
    Memory,
    Node,
    UnsupportedError,
    Value,
    View,
)
from rlcore.compute.cpu.outlines import GeneratorSlot
from rlcore.compute.cpu.rules import RULES, Call, dtype_name
from rlcore.compute.cpu.views import bounding_box, dense_strides, extent, is_dense, remap
from rlcore.compute.tracing import Operation, Ref, Storage, map_refs, refs_in

_TAKE_EMPTY = {"cat", "slice_backward", "native_batch_norm_backward"}


@dataclass
class _External:
    """A storage that is there before the call and after it."""

    value: Value
    unread: dict[Ref, tuple[View, Node]] = field(default_factory=dict)
    """What was stored where, as long as nothing has read it from the memory itself."""


@dataclass
class _Internal:
    """A storage that the call makes: a tensor that covers it, and the view that holds its items."""

    whole: Ref
    view: View
    patches: dict[Ref, View] = field(default_factory=dict)
    """Parts that have been written since, none of which overlaps another."""

    def overlaps(self, ref: Ref) -> bool:
        """Whether the view overlaps any patch."""
        box = self._box(ref) if self.patches else []
        return any(
            all(a.start < b.stop and b.start < a.stop for a, b in zip(box, other, strict=True))
            for other in map(self._box, self.patches)
        )

    def _box(self, ref: Ref) -> list[range]:
        return bounding_box((ref.offset - self.whole.offset, *ref[2:]), *self.whole[2:])


class Lowering:
    def __init__(self) -> None:
        self.graph = Graph()
        self.callbacks: dict[Node, str] = {}
        """The name of each operator that is left to torch."""
        self._externals: dict[Storage, _External] = {}
        self._internals: dict[Storage, _Internal] = {}
        # What a joined value was made of, for reads of just one piece.
        self._pieces: dict[View, View] = {}

    def input(self, ref: Ref) -> Memory:
        storage = ref.storage
        memory = Memory(dtype_name(storage.dtype), math.prod(ref.shape), written=storage.written)
        self._externals[storage] = _External(self.graph.reading(memory))
        return memory

    def output(self, ref: Ref) -> Memory:
        memory = Memory(dtype_name(ref.storage.dtype), math.prod(ref.shape))
        if memory.size:
            to = View(self.graph.reading(memory), 0, ref.shape, dense_strides(ref.shape))
            self.graph.assemble(to.value, [(to, self.read(ref))])
        return memory

    def lower(self, operation: Operation) -> None:
        results = refs_in(operation.result)
        if operation.constants is not None:
            for ref, tensor in zip(results, operation.constants, strict=True):
                dtype_name(tensor.dtype)
                self._bind(ref, self.graph.constant(tensor.numpy()))
            return
        name = operation.operator.overloadpacket.__name__
        targets = results or operation.written
        if targets and not operation.ordered and 0 not in targets[0].shape:
            try:
                return self._by_rule(name, operation, targets)
            except NotImplementedError:
                pass
        if operation.ordered or any(0 not in ref.shape for ref in targets):
            self._call_back(name, operation, results)

    def read(self, ref: Ref) -> View:
        if 0 in ref.shape:
            return self.graph.scalar(0, dtype_name(ref.storage.dtype)).expand(ref.shape)
        if ref.storage.tensor is not None:
            external = self._external(ref.storage)
            if ref in external.unread:
                return external.unread[ref][0]
            self._forget(external, ref)
            return View(external.value, *ref[1:])
        internal = self._internals[ref.storage]
        if ref in internal.patches:
            return internal.patches[ref]
        if internal.overlaps(ref):
            self._apply_patches(internal)
        whole, view = internal.whole, internal.view
        if ref != whole:
            within = ref.offset - whole.offset, ref.shape, ref.strides
            found = within[::2] if view.strides == whole.strides else None
            found = found or remap(within, whole.shape, whole.strides, view.strides)
            if found is None:
                internal.view = view.copy(whole.strides)
                return self.read(ref)
            view = View(view.value, view.offset + found[0], ref.shape, found[1])
        return self._pieces.get(view, view)

    def write(self, ref: Ref, view: View) -> None:
        view = self._settled(ref, view)
        if ref.storage.tensor is not None:
            external = self._external(ref.storage)
            if ref in external.unread:
                external.unread[ref][1].needed = False
            self._forget(external, ref)
            assert external.value.memory is not None
            external.value = self.graph.reading(external.value.memory)
            store = self.graph.assemble(external.value, [(View(external.value, *ref[1:]), view)])
            external.unread[ref] = view, store
            return
        internal = self._internals.get(ref.storage)
        if internal is None or math.prod(ref.shape) == math.prod(internal.whole.shape):
            return self._bind(ref, view)
        if ref not in internal.patches and internal.overlaps(ref):
            self._apply_patches(internal)
        internal.patches[ref] = view

    def _apply_patches(self, internal: _Internal) -> None:
        whole, patches = internal.whole, internal.patches
        out = self.graph.empty(dtype_name(whole.storage.dtype), whole.shape, whole.strides)
        pieces = [
            (View(out.value, ref.offset - whole.offset, ref.shape, ref.strides), view)
            for ref, view in patches.items()
        ]
        covered = sum(math.prod(ref.shape) for ref in patches) == out.value.size
        self.graph.assemble(out.value, pieces if covered else [(out, internal.view), *pieces])
        internal.view, internal.patches = out, {}

    def _by_rule(self, name: str, operation: Operation, targets: list[Ref]) -> None:
        each = name.startswith("_foreach_")
        name = name.removeprefix("_foreach_")
        rule = RULES.get(name) or RULES.get(name.removesuffix("_").replace("__i", "__"))
        empty = any(0 in ref.shape for ref in refs_in((operation.args, operation.kwargs)))
        if rule is None or (empty and name not in _TAKE_EMPTY):
            raise NotImplementedError
        kwargs = {key: value for key, value in operation.kwargs.items() if key != "out"}
        if not each:
            self._apply(rule, operation.args, kwargs, targets, operation.written)
            return
        if name.startswith("addc") and isinstance(operation.args[-1], Ref):
            raise NotImplementedError
        for at, target in enumerate(targets):
            args = [part[at] if isinstance(part, list) else part for part in operation.args]
            self._apply(rule, args, kwargs, [target], ())

    def _apply(
        self,
        rule: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        targets: list[Ref],
        written: Sequence[Ref],
    ) -> None:
        """A rule gives a view for each result, and then for each other tensor that is written."""
        call = Call(self.graph, targets, args, self._pieces)
        views = rule(call, *map_refs(self.read, args), **map_refs(self.read, kwargs))
        views = [views] if isinstance(views, View) else [x for x in views if x is not None]
        for ref, view in zip(dict.fromkeys([*targets, *written]), views, strict=True):
            if 0 in ref.shape:
                continue
            same = math.prod(view.shape) == math.prod(ref.shape)
            self.write(ref, view.reshape(ref.shape) if same else view.expand(ref.shape))

    def _bind(self, ref: Ref, view: View) -> None:
        if not is_dense(ref.shape, ref.strides) and 0 not in ref.shape:
            raise UnsupportedError("a tensor that is made with gaps or overlaps in its memory")
        self._internals[ref.storage] = _Internal(ref, view)

    def _settled(self, ref: Ref, view: View) -> View:
        """Rounded as the tensor's dtype would, and safe from later writes to any memory."""
        dtype = dtype_name(ref.storage.dtype)
        if dtype != "bool":
            view = view.cast(dtype if dtype in (F32, F64, view.dtype) else I64).cast(dtype)
        memory = view.value.memory
        return view.copy() if memory is not None and memory.written else view

    def _external(self, storage: Storage) -> _External:
        if storage not in self._externals:
            assert storage.tensor is not None
            dtype = dtype_name(storage.dtype)
            array = None if storage.tensor.is_meta else whole_array(storage.tensor)
            size = storage.tensor.numel() if array is None else len(array)
            memory = Memory(dtype, size, array, written=storage.written, storage=storage)
            self._externals[storage] = _External(self.graph.reading(memory))
        return self._externals[storage]

    @staticmethod
    def _forget(external: _External, ref: Ref) -> None:
        end = ref.offset + extent(ref.shape, ref.strides)
        for other in list(external.unread):
            if other.offset < end and ref.offset < other.offset + extent(*other[2:]):
                del external.unread[other]

    def _call_back(self, name: str, operation: Operation, results: list[Ref]) -> None:
        """Torch gets the arguments as tensors over the program's memory, and a copy to change."""
        graph, changed = self.graph, set(operation.written)
        given: dict[Ref, View] = {}
        for ref in refs_in((operation.args, operation.kwargs)):
            view = self.read(ref).cast(dtype_name(ref.storage.dtype))
            moves = view.value.memory is not None and not view.value.memory.is_fixed
            given[ref] = view.copy() if moves else view
        made: dict[Ref, View] = {}
        for ref in dict.fromkeys([*operation.written, *results]):
            strides = ref.strides if is_dense(ref.shape, ref.strides) else None
            made[ref] = graph.empty(dtype_name(ref.storage.dtype), ref.shape, strides)

        def bind(
            array_of: Callable[[Value], NDArray[Any]], generators: list[Any]
        ) -> Callable[[], None]:
            def tensor(view: View) -> Tensor:
                flat = torch.from_numpy(array_of(view.value))
                return flat.as_strided(view.shape, _torch_strides(view), view.offset)

            outputs = {ref: tensor(view) for ref, view in made.items()}
            args, kwargs = map_refs(
                lambda ref: outputs[ref] if ref in changed else tensor(given[ref]),
                (operation.args, operation.kwargs),
            )
            args, kwargs = map_refs(lambda at: generators[at.index], (args, kwargs), GeneratorSlot)
            copies = [(outputs[ref], tensor(given[ref])) for ref in changed]
            filled = [
                None if ref in changed else outputs.get(ref) for ref in _flat(operation.result)
            ]
            return _callback(operation.operator, args, kwargs, copies, filled)

        values, reads = ([view.value for view in views.values()] for views in (made, given))
        graph.nodes.append(Node(values, [], reads, bind, needed=operation.ordered))
        self.callbacks[graph.nodes[-1]] = name
        for ref, view in made.items():
            if ref in changed:
                self.write(ref, view)
            else:
                self._bind(ref, view)


def whole_array(tensor: Tensor) -> NDArray[Any]:
    """All of the storage that the tensor views, flat."""
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).numpy()


def _flat(result: Any) -> list[Any]:
    """An operator's results, with the None of any that it leaves out."""
    if isinstance(result, list | tuple) and not isinstance(result, Ref):
        return [each for part in result for each in _flat(part)]
    return [result]


def _torch_strides(view: View) -> list[int]:
    """torch tells a memory format by its strides, even on axes of length 1."""
    strides, usual = list(view.strides), np.cumprod((1, *view.shape[:0:-1]))[::-1]
    last = len(strides) == 4 and strides[1] == 1 and strides[3] > 1
    for axis, length in enumerate(view.shape):
        if length == 1:
            strides[axis] = extent(view.shape, view.strides) if last else int(usual[axis])
    return strides


def _callback(
    operator: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    copies: list[tuple[Tensor, Tensor]],
    filled: list[Tensor | None],
) -> Callable[[], None]:
    if operator.overloadpacket is torch.ops.aten.randn and filled[0] is not None:
        # The usual noise of a step, drawn where it is needed.
        normal, generator = filled[0].normal_, kwargs.get("generator") or torch.default_generator
        return lambda: normal(generator=randomness.stream_of(generator))  # type: ignore[return-value]

    operator = randomness.from_stream(operator)

    def call() -> None:
        for to, source in copies:
            to.copy_(source)
        for place, result in zip(filled, _flat(operator(*args, **kwargs)), strict=True):
            if place is not None:
                place.copy_(result)

    return call

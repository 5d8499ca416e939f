"""A graph of a few primitives over flat values that never change, read through strided views.

Arithmetic is in float32, float64 or int64. A flag is a 0 or 1 of whichever dtype made it.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rlcore.compute.cpu.views import Shape, broadcast, dense_strides, memory_order, remap

F32, F64, I64 = "float32", "float64", "int64"


class UnsupportedError(Exception):
    """The executor cannot do this. The message says what."""


@dataclass(eq=False)
class Memory:
    """Outside the program: an input or output, a constant `array`, or a tensor's `storage`."""

    dtype: str
    size: int
    array: NDArray[Any] | None = None
    constant: bool = False
    written: bool = False
    storage: Hashable = None

    @property
    def is_fixed(self) -> bool:
        """Whether it is the same memory at every call, which an input's is not."""
        return self.constant or self.storage is not None


@dataclass(eq=False, slots=True)
class Value:
    """What a node makes, or what some memory holds between two writes."""

    graph: "Graph"
    dtype: str
    size: int
    memory: Memory | None = None


Operand: TypeAlias = "View | float"


class View(NamedTuple):
    value: Value
    offset: int
    shape: Shape
    strides: Shape

    @property
    def dtype(self) -> str:
        return self.value.dtype

    @property
    def number(self) -> Any:
        """The constant that all its items are, or None."""
        memory = self.value.memory
        known = memory is not None and memory.constant and not any(self.strides)
        return memory.array[self.offset] if known else None  # type: ignore[index, union-attr]

    def apply(self, op: str, *others: Operand) -> "View":
        """An elementwise function of this and the others, in this dtype."""
        return self.value.graph.map(op, self.dtype, self, *others)

    def cast(self, dtype: str) -> "View":
        graph = self.value.graph
        if dtype == self.dtype:
            return self
        if (number := self.number) is not None:
            return graph.scalar(number, dtype).expand(self.shape)
        return graph.map("copy", dtype, self)

    def expand(self, shape: Sequence[int]) -> "View":
        if shape == self.shape:
            return self
        strides = (0,) * (len(shape) - len(self.shape)) + self.strides
        return View(self.value, self.offset, tuple(shape), strides)

    def permute(self, order: Sequence[int]) -> "View":
        shape, strides = (tuple([part[axis] for axis in order]) for part in self[2:])
        return View(self.value, self.offset, shape, strides)

    def unsqueeze(self, axis: int) -> "View":
        at, (shape, strides) = axis % (len(self.shape) + 1), self[2:]
        return View(*self[:2], (*shape[:at], 1, *shape[at:]), (*strides[:at], 0, *strides[at:]))

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * step * (length > 1)
        offset = self.offset + start * self.strides[axis]
        return View(self.value, offset, tuple(shape), tuple(strides))

    def select(self, axis: int, index: int) -> "View":
        kept = [at for at in range(len(self.shape)) if at != axis % len(self.shape)]
        return self.narrow(axis, index, 1).permute(kept)

    def reshape(self, shape: Sequence[int]) -> "View":
        shape = tuple(shape)
        if shape == self.shape:
            return self
        strides = dense_strides(shape)
        found = remap((0, shape, strides), self.shape, dense_strides(self.shape), self.strides)
        if found is None:
            return View(self.copy().value, 0, shape, strides)
        return View(self.value, self.offset + found[0], shape, found[1])

    def copy(self, strides: Shape | None = None) -> "View":
        """A copy of this view in a value of its own, with these dense strides."""
        graph = self.value.graph
        out = graph.empty(self.dtype, self.shape, strides)
        graph.assemble(out.value, [(out, self)])
        return out

    def __add__(self, other: Operand) -> "View":  # type: ignore[override]
        return self if _is(other, 0) else self.apply("add", other)

    def __sub__(self, other: Operand) -> "View":
        return self if _is(other, 0) else self.apply("sub", other)

    def __rsub__(self, other: float) -> "View":
        return self.value.graph.map("sub", self.dtype, other, self)

    def __mul__(self, other: Operand) -> "View":  # type: ignore[override]
        return self if _is(other, 1) else self.apply("mul", other)

    def __truediv__(self, other: Operand) -> "View":
        return self if _is(other, 1) else self.apply("div", other)

    def __rtruediv__(self, other: float) -> "View":
        return self.value.graph.map("div", self.dtype, other, self)

    def __neg__(self) -> "View":
        return self.apply("neg")

    def __radd__(self, other: float) -> "View":
        return self + other

    def __rmul__(self, other: float) -> "View":  # type: ignore[override]
        return self * other


def _is(operand: Operand, number: int) -> bool:
    return not isinstance(operand, View) and operand == number


class Statement(NamedTuple):
    """A primitive over the shape of its views, of which the first is the output.

    A reduction's output has the stride 0 on the axes that it reduces.
    """

    op: str
    views: tuple[View, ...]
    indexed: tuple[int, int, int] | None = None
    """Which view of a gather or scatter has a further axis, and its length and stride."""


@dataclass(eq=False, slots=True)
class Node:
    """Makes `values` by its statements in order, or else by calling back into torch."""

    values: list[Value]
    statements: list[Statement]
    reads: list[Value]
    bind: Callable[[Callable[[Value], NDArray[Any]], list[Any]], Callable[[], None]] | None = None
    """Gives the callback, once it can be told each value's flat array, and the generators."""
    needed: bool = False
    """The node must run even if nothing reads its values."""


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)
    _known: dict[Any, View] = field(default_factory=dict)

    def empty(self, dtype: str, shape: Sequence[int], strides: Shape | None = None) -> View:
        value = Value(self, dtype, math.prod(shape))
        return View(value, 0, tuple(shape), dense_strides(shape) if strides is None else strides)

    def reading(self, memory: Memory) -> Value:
        return Value(self, memory.dtype, memory.size, memory)

    def constant(self, array: NDArray[Any]) -> View:
        if array.size > 1 and array.tobytes() == array.flat[0].tobytes() * array.size:
            return self.scalar(array.flat[0], array.dtype.name).expand(array.shape)
        key = array.dtype.name, array.shape, array.tobytes()
        if key not in self._known:
            memory = Memory(key[0], array.size, array.flatten(), constant=True)
            self._known[key] = View(self.reading(memory), 0, key[1], dense_strides(key[1]))
        return self._known[key]

    def scalar(self, number: Any, dtype: str) -> View:
        key = dtype, repr(number)
        if key not in self._known:
            with np.errstate(all="ignore"):
                self._known[key] = self.constant(np.array(number).astype(dtype))
        return self._known[key]

    def map(self, op: str, dtype: str, *operands: Operand) -> View:
        """An elementwise function, whose operands are first cast to `dtype` unless it is a copy."""
        views = [
            (x if op == "copy" else x.cast(dtype)) if isinstance(x, View) else self.scalar(x, dtype)
            for x in operands
        ]
        shape = broadcast([view.shape for view in views])
        views = [view.expand(shape) for view in views]
        if op == "mul" and any(view.number == 1 for view in views):
            return views[1] if views[0].number == 1 else views[0]
        key = op, dtype, *views
        if key in self._known:
            return self._known[key]
        # An axis along which no operand varies is computed once.
        varied = tuple(
            [n if any(v.strides[axis] for v in views) else 1 for axis, n in enumerate(shape)]
        )
        widest = max(views, key=lambda view: -view.strides.count(0))
        full = widest.strides.count(0) == varied.count(1)
        order = memory_order(widest.strides) if full else list(range(len(shape)))
        out = self.empty(dtype, varied, dense_strides(varied, order))
        looped = [View(v.value, v.offset, varied, v.strides) for v in (out, *views)]
        if order != sorted(order):
            looped = [view.permute(order) for view in looped]
        self._add(out.value, [Statement(op, tuple(looped))])
        self._known[key] = result = View(out.value, 0, shape, out.strides)
        return result

    def reduce(self, op: str, axes: Sequence[int], *views: View) -> View:
        """Keeps the axes, with the length 1. "dot" sums the products of two views."""
        shape = broadcast([view.shape for view in views])
        views = tuple([view.expand(shape) for view in views])
        kept = tuple([1 if axis in axes else n for axis, n in enumerate(shape)])
        key = op, kept, *views
        if kept == shape and op != "dot":
            return self.scalar(0, I64).expand(shape) if op.startswith("arg") else views[0]
        if key not in self._known:
            self._known[key] = out = self.empty(I64 if "arg" in op else views[0].dtype, kept)
            self._add(out.value, [Statement(op, (View(out.value, 0, shape, out.strides), *views))])
        return self._known[key]

    def cumsum(self, terms: View, axis: int) -> View:
        """The cumulative sum along an axis. Its statement's last view only marks that axis."""
        out, shape = self.empty(terms.dtype, terms.shape), terms.shape
        marks = tuple([int(at == axis) for at in range(len(shape))])
        marker = View(self.scalar(0, F32).value, 0, shape, marks)
        self._add(out.value, [Statement("cumsum", (out, terms, marker))])
        return out

    def gather(self, source: View, axis: int, index: View) -> View:
        """torch's gather, except that the source's other axes are as long as the index's."""
        index, out = index.cast(I64), self.empty(source.dtype, index.shape)
        indexed = 2, source.shape[axis], source.strides[axis]
        line = View(source.value, source.offset, index.shape, source.narrow(axis, 0, 1).strides)
        key = "gather", index, line, indexed
        if key not in self._known:
            self._known[key] = out
            self._add(out.value, [Statement("gather", (out, index, _tidy(line)), indexed)])
        return self._known[key]

    def scatter(self, op: str, base: View, axis: int, index: View, source: View) -> View:
        """`source` has the shape of `index`."""
        out = self.empty(base.dtype, base.shape)
        line = _tidy(View(out.value, 0, index.shape, out.narrow(axis, 0, 1).strides))
        views = line, index.cast(I64), source.cast(base.dtype)
        indexed = 0, base.shape[axis], out.strides[axis]
        self._add(out.value, [Statement("copy", (out, base)), Statement(op, views, indexed)])
        return out

    def assemble(self, value: Value, pieces: Sequence[tuple[View, View]]) -> Node:
        """Make the value by copying into views of it, each from a view of the same shape."""
        statements = []
        for to, source in pieces:
            if to.dtype not in (F32, F64, "bool", source.dtype):
                source = source.cast(I64)
            order = memory_order(to.strides)
            statements.append(Statement("copy", (to.permute(order), source.permute(order))))
        return self._add(value, statements)

    def _add(self, value: Value, statements: list[Statement]) -> Node:
        reads = [view.value for statement in statements for view in statement.views[1:]]
        self.nodes.append(Node([value], statements, reads, needed=value.memory is not None))
        return self.nodes[-1]

    def live_nodes(self) -> list[Node]:
        wanted, live = set[Value](), []
        for node in reversed(self.nodes):
            if node.needed or not wanted.isdisjoint(node.values):
                wanted.update(value for value in node.reads if value.memory is None)
                live.append(node)
        return live[::-1]


def _tidy(view: View) -> View:
    strides = [s if n > 1 else 0 for n, s in zip(view.shape, view.strides, strict=True)]
    return view._replace(strides=tuple(strides))

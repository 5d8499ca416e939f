"""Operators that join, pad, gather and scatter."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlcore.compute.cpu.graph import F32, F64, I64, View
from rlcore.compute.cpu.rules.registry import Call, rule
from rlcore.compute.cpu.views import broadcast


def _joined(call: Call, parts: Sequence[View], place: Any) -> View:
    """`place(out, index)` is where each part goes."""
    dtype = call.stored if all(part.dtype == call.stored for part in parts) else call.dtype
    out = call.graph.empty(dtype, call.shape)
    pieces = [(place(out, index), part) for index, part in enumerate(parts)]
    call.graph.assemble(out.value, pieces)
    for to, part in pieces:
        memory = part.value.memory
        if part.dtype == dtype and not (memory and memory.written):
            call.pieces[to] = part
    return out


@rule()
def cat(call: Call, parts: list[View], dim: int = 0) -> View:
    parts = [part for part in parts if 0 not in part.shape]
    starts = [0, *np.cumsum([part.shape[dim] for part in parts]).tolist()]
    if len(parts) == 1:
        return parts[0]
    return _joined(call, parts, lambda out, at: out.narrow(dim, starts[at], parts[at].shape[dim]))


@rule()
def stack(call: Call, parts: list[View], dim: int = 0) -> View:
    return _joined(call, parts, lambda out, index: out.select(dim, index))


def _padded(call: Call, x: View, place: Any, fill: float = 0) -> View:
    out = call.graph.empty(call.dtype, call.shape)
    if math.prod(x.shape) == out.value.size:
        return x
    if 0 in x.shape:
        return call.view(fill)
    call.graph.assemble(out.value, [(out, call.view(fill).expand(out.shape)), (place(out), x)])
    return out


@rule()
def select_backward(call: Call, gradient: View, sizes: Any, dim: int, index: int) -> View:
    return _padded(call, gradient, lambda out: out.select(dim, index % out.shape[dim]))


@rule()
def slice_backward(call: Call, gradient: View, sizes: Any, dim: int, *bounds: int) -> View:
    start, _, step = slice(*bounds).indices(sizes[dim])
    return _padded(call, gradient, lambda out: out.narrow(dim, start, gradient.shape[dim], step))


@rule()
def constant_pad_nd(call: Call, x: View, pad: list[int], value: float = 0) -> View:
    def inside(out: View) -> View:
        for back, before in enumerate(pad[::2], 1):
            out = out.narrow(-back, max(before, 0), x.shape[-back])
        return out

    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        x = x.narrow(-back, -min(before, 0), x.shape[-back] + min(before, 0) + min(after, 0))
    return _padded(call, x, inside, value)


@rule()
def repeat(call: Call, x: View, repeats: list[int]) -> View:
    x = x.reshape((1,) * (len(repeats) - len(x.shape)) + x.shape)
    shape = [n for pair in zip(repeats, x.shape, strict=True) for n in pair]
    return x.reshape([n for size in x.shape for n in (1, size)]).expand(tuple(shape))


def _along(index: View, axis: int, shape: Sequence[int]) -> View:
    """A vector of indices, repeated along the other axes."""
    lone = [n if at == axis % len(shape) else 1 for at, n in enumerate(shape)]
    return index.reshape(lone).expand(tuple(shape))


def _matrix(*views: View) -> None:
    if not all(view.shape for view in views):
        raise NotImplementedError


@rule()
def gather(call: Call, x: View, dim: int, index: View, sparse_grad: bool = False) -> View:
    _matrix(x, index)
    return call.graph.gather(x, dim, index)


@rule()
def index_select(call: Call, x: View, dim: int, index: View) -> View:
    _matrix(x)
    return call.graph.gather(x, dim, _along(index, dim, call.shape))


@rule()
def flip(call: Call, x: View, dims: list[int]) -> View:
    _matrix(x)
    for dim in dims:
        x = index_select(call, x, dim, call.graph.constant(np.arange(x.shape[dim])[::-1]))
    return x


@rule()
def embedding(call: Call, weight: View, index: View, *options: Any) -> View:
    count = math.prod(index.shape)
    rows = _along(index.reshape([count]), 0, (count, weight.shape[1]))
    return call.graph.gather(weight, 0, rows)


@rule()
def embedding_dense_backward(
    call: Call, gradient: View, index: View, count: int, padding: int, by_frequency: bool
) -> View:
    if by_frequency or padding >= 0:
        raise NotImplementedError
    shape = math.prod(index.shape), call.shape[1]
    rows, zeros = _along(index.reshape(shape[:1]), 0, shape), call.view(0).expand(call.shape)
    return call.graph.scatter("scatter_add", zeros, 0, rows, gradient.reshape(shape))


def _scatter(op: str, call: Call, x: View, dim: int, index: View, source: Any, **rest: Any) -> View:
    _matrix(x, index)
    if rest or (op == "scatter_add" and call.stored == "bool"):
        raise NotImplementedError
    source = call.view(source)
    for axis, length in enumerate(index.shape if source.shape else ()):
        source = source.narrow(axis, 0, length)
    return call.graph.scatter(op, call.view(x), dim, index, source.expand(index.shape))


for _op in ("scatter", "scatter_add"):
    rule(_op)(functools.partial(_scatter, _op))


@rule()
def index_add(call: Call, x: View, dim: int, index: View, source: View, alpha: float = 1) -> View:
    _matrix(source)
    rows = _along(index, dim, source.shape)
    return _scatter("scatter_add", call, x, dim, rows, call.view(source) * alpha)


def _flattened(call: Call, x: View, indices: list[View | None]) -> tuple[View, int, View]:
    """`x` with its neighbouring indexed axes as one; that axis; and the indices into it."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    given = [index for index in indices if index is not None]
    masks = any(ref.storage.dtype.itemsize == 1 for ref in call.args[1] if ref is not None)
    if masks or axes != list(range(axes[0], axes[-1] + 1)):
        raise NotImplementedError
    first, end, count = axes[0], axes[-1] + 1, math.prod(broadcast([x.shape for x in given]))
    place = None
    for axis, index in zip(axes, given, strict=True):
        index = index.cast(I64).apply("wrap_index", x.shape[axis])
        place = index if place is None else place.apply("mul_add", x.shape[axis], index)
    assert place is not None
    before, after = x.shape[:first], x.shape[end:]
    merged = x.reshape((*before, math.prod(x.shape[first:end]), *after))
    return merged, first, _along(place.reshape([count]), first, (*before, count, *after))


def _own_rows(x: View, indices: list[View | None]) -> View | None:
    """The indices that gather x[arange(len(x)), chosen] along axis 1."""
    if len(indices) != 2 or indices[0] is None or indices[1] is None:
        return None
    rows, chosen = indices[0], indices[1]
    memory = rows.value.memory
    if not (memory and memory.constant and rows.shape == chosen.shape == x.shape[:1]):
        return None
    in_order = np.array_equal(np.asarray(memory.array), range(memory.size))
    if rows[1:] != (0, (memory.size,), (1,)) or not in_order:
        return None
    chosen = chosen.cast(I64).apply("wrap_index", x.shape[1])
    return _along(chosen, 0, (x.shape[0], 1, *x.shape[2:]))


@rule("index")
def indexed(call: Call, x: View, indices: list[View | None]) -> View:
    if (chosen := _own_rows(x, indices)) is not None:
        return call.graph.gather(x, 1, chosen)
    return call.graph.gather(*_flattened(call, x, indices))


@rule("index_put", "_index_put_impl")
def index_put(
    call: Call, x: View, indices: list[Any], values: View, accumulate: bool = False, *_: Any
) -> View:
    if call.stored not in (F32, F64, I64):
        raise NotImplementedError
    merged, axis, place = _flattened(call, call.view(x), indices)
    if (chosen := _own_rows(x, indices)) is not None:
        merged, axis, place = call.view(x), 1, chosen
    first = next(at for at, index in enumerate(indices) if index is not None)
    given = [index.shape for index in indices if index is not None]
    shape = (*x.shape[:first], *broadcast(given), *x.shape[first + len(given) :])
    if len(values.shape) > len(shape):
        raise NotImplementedError
    source = values.expand(shape).reshape(place.shape)
    return call.graph.scatter(
        "scatter_add" if accumulate else "scatter", merged, axis, place, source
    )

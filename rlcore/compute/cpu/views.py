"""Arithmetic on shapes and strides. An axis of length 1 always has the stride 0."""

import functools
from collections.abc import Sequence

Shape = tuple[int, ...]


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """The strides of a contiguous array whose axes lie in this order, outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        if shape[axis] > 1:
            strides[axis] = step
            step *= shape[axis]
    return tuple(strides)


def memory_order(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def is_dense(shape: Shape, strides: Shape) -> bool:
    return strides == dense_strides(shape, memory_order(strides))


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many items lie from the first to the last, inclusive."""
    return 1 + sum([(n - 1) * s for n, s in zip(shape, strides, strict=True)])


def broadcast(shapes: Sequence[Shape]) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape != result and shape:
            gap = len(result) - len(shape)
            result = tuple(map(max, (1,) * -gap + result, (1,) * gap + shape))
    return result


@functools.lru_cache(4096)
def bounding_box(view: tuple[int, Shape, Shape], shape: Shape, dense: Shape) -> list[range]:
    """The range on each axis of a dense array that a view (offset, shape, strides) may reach."""
    axes = [(n, step) for n, step in zip(shape, dense, strict=True) if n > 1]
    starts = [view[0] // step % n for n, step in axes]
    ends = list(starts)
    for length, stride in zip(view[1], view[2], strict=True):
        for at, (n, step) in enumerate(axes):
            if step <= stride < n * step:
                ends[at] += (length - 1) * stride // step + n * (stride % step > 0)
    if any(end >= n for end, (n, _) in zip(ends, axes, strict=True)):
        return [range(n) for n, _ in axes]
    return [range(start, end + 1) for start, end in zip(starts, ends, strict=True)]


def remap(
    view: tuple[int, Shape, Shape], shape: Shape, dense: Shape, actual: Shape
) -> tuple[int, Shape] | None:
    """Carry a view (offset, shape, strides) over from one layout of an array to another.

    The array has `shape`, and the view was made as if it had the `dense` strides. This gives the
    view's offset and strides where it has the `actual` ones, or None if strides cannot express it.
    """
    axes: list[list[int]] = []
    for axis in reversed(memory_order(dense)):
        if shape[axis] == 1:
            continue
        if axes and actual[axis] == axes[-1][0] * axes[-1][2]:
            axes[-1][0] *= shape[axis]
        else:
            axes.append([shape[axis], dense[axis], actual[axis]])
    reach = [view[0] // step % size for size, step, _ in axes]
    offset = sum([at * axis[2] for at, axis in zip(reach, axes, strict=True)])
    strides = []
    for length, stride in zip(view[1], view[2], strict=True):
        if stride == 0:
            strides.append(0)
            continue
        at = max(index for index, axis in enumerate(axes) if axis[1] <= stride)
        steps, rest = divmod(stride, axes[at][1])
        reach[at] += (length - 1) * steps
        if rest or reach[at] >= axes[at][0]:
            return None
        strides.append(steps * axes[at][2])
    return offset, tuple(strides)

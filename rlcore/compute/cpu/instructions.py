"""The executor's instructions, and the memory and loops that they are stated in.

In a tile's own memory the rows are the innermost axis, so that they lie in the lanes of a vector.
Whatever a program does to one row is then vectorised, at any width and with no shuffles.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rlcore.compute.cpu.graph import Memory, Node
from rlcore.compute.cpu.views import Shape, extent

PADDING = 16
"""Tiles are multiples of this many rows."""

NEVER, AFTER_FIRST_TILE, ALWAYS = range(3)
EPILOGUES = (None, "relu", "relu_gradient", "tanh_gradient")
REDUCTIONS = {"sum", "dot", "amax", "amin", "argmax", "argmin", "cumsum"}
MOVES = {"copy", "gather", "scatter", "scatter_add"}


@functools.cache
def is_elementwise(op: str) -> bool:
    """Each item of its output is made from the items at that place in its inputs."""
    return op not in {"", *REDUCTIONS, *MOVES} and not op.startswith(("multiply", "outer", "pair"))


def padded(count: int) -> int:
    return -(-count // PADDING) * PADDING


@dataclass(eq=False, slots=True)
class Rows:
    """An axis that is cut into tiles. A `flat` one is just the items of some large array."""

    count: int
    tile: int
    shards: int
    flat: bool

    @property
    def tiles(self) -> int:
        return -(-self.count // self.tile)


@dataclass(eq=False, slots=True)
class Buffer:
    """`size` items: in all, or for each tile of `rows`, or for each of their shards."""

    dtype: str
    size: int
    memory: Memory | None = None
    rows: Rows | None = None
    per_shard: bool = False

    @property
    def is_local(self) -> bool:
        return self.rows is not None and not self.per_shard


class Axis(NamedTuple):
    """A loop, with each operand's stride on it."""

    size: int
    strides: Shape


class Operand(NamedTuple):
    """A strided view of a buffer, in items. The strides have the innermost axis first."""

    buffer: Buffer
    offset: int
    strides: Shape


@dataclass(eq=False, slots=True)
class Instruction:
    """src/compute/instruction.h describes the fields. With `rows`, axis 0 is a tile of those."""

    op: str
    sizes: Shape
    operands: list[Operand]
    rows: Rows | None = None
    padded: bool = False
    accumulate: int = NEVER
    epilogue: str | None = None
    indexed: tuple[int, int, int] = (0, 0, 0)
    callback: Node | None = None
    """A node that torch runs in place of a kernel. The operands are its values and its inputs."""
    phase: int = 0

    @property
    def is_tiled(self) -> bool:
        """Whether the instruction runs by tiles. With one row it is only a job beside others."""
        return self.rows is not None and not (self.rows.flat and self.rows.count == 1)

    @property
    def outputs(self) -> list[Operand]:
        return self.operands[: len(self.callback.values) if self.callback else 1]

    @property
    def inputs(self) -> list[Operand]:
        given = self.operands[len(self.callback.values) if self.callback else 1 :]
        return [operand for operand in given if operand is not ABSENT]


ABSENT = Operand(Buffer("float32", 0), 0, ())
"""The stand-in for an optional operand that is left out."""


def span(instruction: Instruction, operand: Operand) -> range:
    """The items of a buffer outside the tiles that an operand lies within."""
    if instruction.callback or instruction.indexed[1] or "pair" in instruction.op:
        return range(operand.buffer.size)
    sizes = instruction.sizes
    sizes = (instruction.rows.count, *sizes[1:]) if instruction.rows else sizes
    return range(operand.offset, operand.offset + extent(sizes, operand.strides))


def overlap(first: Instruction, a: Operand, second: Instruction, b: Operand) -> bool:
    if a.buffer is not b.buffer:
        return False
    one, other = span(first, a), span(second, b)
    return one.start < other.stop and other.start < one.stop


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The loops, outermost first, with neighbours joined wherever every operand allows."""
    result: list[Axis] = []
    for axis in axes:
        size, strides = axis
        if size == 1:
            continue
        if result and result[-1].strides == tuple([size * stride for stride in strides]):
            result[-1] = Axis(result[-1].size * size, strides)
        else:
            result.append(axis)
    return result

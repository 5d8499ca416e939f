"""Finds the axis of rows in each node of a graph, and gives the node's values their places."""

import collections
import math
from dataclasses import dataclass, field

from rlcore.compute.cpu.graph import F32, Memory, Node, Statement, Value, View
from rlcore.compute.cpu.instructions import (
    ALWAYS,
    Axis,
    Buffer,
    Instruction,
    Operand,
    Rows,
    merged,
    padded,
)
from rlcore.compute.cpu.selection import Loops, Selector

FEWEST_ROWS = 9
"""The fewest rows that are tiled. With fewer, most lanes would be empty."""
_LONGEST_TILE, _FLAT_TILE, _MOST_SHARDS = 64, 1024, 8
# A shard's sums have to be written and then added up, which takes this many rows to pay for.
_ROWS_PER_SHARD = 256
# Items in a row, past which it is not worth transposing only to hand it on.
_WIDE_ROW = 256


@dataclass
class _Sums:
    """A value that is still to be put together from its shards."""

    op: str
    buffer: Buffer
    axes: list[Axis]
    instructions: list[Instruction]


@dataclass
class _Place:
    """A value is [outer, rows, inner]. Its `local` form is [outer, inner, rows] for each tile."""

    home: Buffer | None = None
    local: Buffer | None = None
    sums: _Sums | None = None
    rows: Rows | None = None
    inner: int = 0
    varies: bool = False
    """The value depends on the program's inputs."""


@dataclass
class Tiler:
    """`inputs` gives, for each input, its number of items after the axis of `count` rows, or 0."""

    count: int
    inputs: dict[Memory, int]
    selector: Selector
    cuts_arrays: bool = True
    """Whether a large array without rows is cut into tiles, for the threads and the caches."""
    mixes_rows: bool = False
    """Some row of the outputs depends on another row of the inputs."""
    _places: dict[Value, _Place] = field(default_factory=dict)
    _buffers: dict[Memory, Buffer] = field(default_factory=dict)
    _rows: dict[tuple[int, bool], Rows] = field(default_factory=dict)

    def tile(self, nodes: list[Node]) -> None:
        self._uses = collections.Counter(value for node in nodes for value in node.reads)
        handed_on = self._handed_on(nodes)
        for node in nodes:
            if node.bind is not None:
                self._call_back(node)
            elif not self._adds_sums(node):
                self._node(node.statements, node in handed_on)

    def home(self, value: Value) -> Buffer:
        """The value as one array."""
        place = self._place(value)
        if place.home is not None:
            return place.home
        place.home = home = Buffer(value.dtype, value.size)
        if place.local is not None:
            rows, inner = place.rows, place.inner
            assert rows is not None
            outer = Axis(
                value.size // (rows.count * inner), (rows.count * inner, inner * rows.tile)
            )
            axes, lane = [outer, Axis(inner, (1, rows.tile))], Axis(rows.tile, (inner, 1))
            self.selector.emit("copy", Loops([(home, 0), (place.local, 0)], axes, lane, rows))
        return home

    def _place(self, value: Value) -> _Place:
        if value not in self._places:
            self._places[value] = place = _Place()
            if (memory := value.memory) is not None:
                place.home = self._buffers.setdefault(
                    memory, Buffer(value.dtype, value.size, memory)
                )
                place.varies = memory in self.inputs
                if self.inputs.get(memory):
                    place.rows, place.inner = self._rows_of(self.count), self.inputs[memory]
        place = self._places[value]
        if place.sums is not None:
            self._add_up(value, place)
        return place

    def _rows_of(self, count: int, flat: bool = False) -> Rows:
        if (count, flat) not in self._rows:
            # Two tiles where there can be, so that a second thread has work.
            tile = _FLAT_TILE if flat else min(padded(-(-count // 2)), _LONGEST_TILE)
            tiles = -(-count // tile)
            shards = tiles // 4 if flat else max(count // _ROWS_PER_SHARD, 2)
            shards = 2 ** int(math.log2(max(min(shards, tiles, _MOST_SHARDS), 1)))
            self._rows[count, flat] = Rows(count, tile, shards, flat)
        return self._rows[count, flat]

    def _handed_on(self, nodes: list[Node]) -> set[Node]:
        """The nodes with wide rows whose values only go to torch or out of the program."""
        found, worked_on = set(), set[Value]()
        for node in reversed(nodes):
            if node.bind is None:
                wide = node.values[0].size >= _WIDE_ROW * self.count
                if wide and node.values[0] not in worked_on and node.statements[0].op != "dot":
                    found.add(node)
                else:
                    worked_on.update(node.reads)
        return found

    def _call_back(self, node: Node) -> None:
        operands = [Operand(self.home(value), 0, ()) for value in (*node.values, *node.reads)]
        varies = node.needed or any(self._place(value).varies for value in node.reads)
        self.mixes_rows |= varies
        for value in node.values:
            self._place(value).varies = varies
        self.selector.instructions.append(Instruction("", (), operands, callback=node))

    def _node(self, statements: list[Statement], handed_on: bool = False) -> None:
        out = statements[0].views[0].value
        loops = [_axes(statement) for statement in statements]
        read = [self._place(view.value) for each in statements for view in each.views[1:]]
        self._place(out).varies = varies = any(place.varies for place in read)
        for rows, first, position, inner in self._candidates(statements, loops, handed_on):
            cuts = self._cuts(statements, loops, rows, first, position, inner)
            if cuts is not None:
                break
        else:
            self.mixes_rows |= varies
            for statement, axes in zip(statements, loops, strict=True):
                views = _operands(statement)
                places = [(self.home(view.value), view.offset) for view in views]
                instruction = self.selector.untiled(statement.op, places, axes)
                instruction.indexed = statement.indexed or instruction.indexed
            return
        self.mixes_rows |= varies and rows is not self._rows_of(self.count)
        place, inner = self._place(out), cuts[0][0].strides[0]
        if inner and out.memory is None:
            place.rows, place.inner = rows, inner
            place.local = Buffer(out.dtype, out.size // rows.count * rows.tile, rows=rows)
        elif varies:
            self.mixes_rows |= inner * rows.count != out.size
        for statement, (lane, axes) in zip(statements, cuts, strict=True):
            self._tiled(statement, lane, axes, rows)

    def _candidates(
        self, statements: list[Statement], loops: list[list[Axis]], handed_on: bool
    ) -> list[tuple[Rows, int, int, int]]:
        """Rows to try, best first, each with a statement, its operand and that one's `inner`."""
        found: list[tuple[Rows, int, int, int]] = []
        flat = found.copy()
        for first, statement in enumerate(statements):
            for position, view in enumerate(statement.views[1:], 1):
                place = self._place(view.value)
                if place.rows is not None and (place.local or not handed_on):
                    candidate = place.rows, first, position, place.inner
                    (flat if place.rows.flat else found).append(candidate)
        found.sort(key=lambda each: (each[0].tiles == 1, each[0].count != self.count))
        (op, (out, *inputs), indexed), axes = statements[0], loops[0]
        if op == "dot" and len(out.shape) >= 3 and out.dtype == F32:
            by_rows = [view.strides[-3] > 0 for view in inputs]
            if out.shape[-3] >= FEWEST_ROWS and out.strides[-3] and by_rows[0] != by_rows[1]:
                own = self._rows_of(out.shape[-3]), 0, 0, out.strides[-3]
                # Few sequences fill one tile, but all their steps together give each thread some.
                lone = [
                    rows.tiles == 1 and statements[0].views[position].strides[-3] == inner
                    for rows, _, position, inner in found
                ]
                return [own] if lone and all(lone) and own[0].tiles > 2 else [*found, own]
        if len(statements) > 1 or indexed or not axes or not self.cuts_arrays:
            return found
        size, strides = axes[-1]
        if size >= _FLAT_TILE and max(strides) == 1:
            flat.append((self._rows_of(size, flat=True), 0, strides.index(1), 1))
        return found + flat

    def _cuts(
        self,
        statements: list[Statement],
        loops: list[list[Axis]],
        rows: Rows,
        first: int,
        position: int,
        inner: int,
    ) -> list[tuple[Axis, list[Axis]]] | None:
        """Each statement's axis of rows and its other axes, or None if these do not fit."""
        cut = _cut(loops[first], position, rows.count, inner)
        if cut is None:
            return None
        (op, (out, *_), _), (lane, _) = statements[first], cut
        if position and not _in_tile(statements[first], position, *cut, rows, inner):
            return None
        inner = lane.strides[0]
        if not inner:
            return [cut] if op in ("sum", "dot", "amax", "amin") else None
        if op == "cumsum" and lane.strides[-1]:
            return None
        if out.value.memory is not None:
            return [cut]
        cuts = []
        for statement, axes in zip(statements, loops, strict=True):
            each = cut if len(statements) == 1 else _cut(axes, 0, rows.count, inner)
            if each is None or not _in_tile(statement, 0, *each, rows, inner):
                return None
            cuts.append(each)
        return None if out.value.size % (rows.count * inner) else cuts

    def _tiled(self, statement: Statement, lane: Axis, axes: list[Axis], rows: Rows) -> None:
        views, indexed = _operands(statement), statement.indexed
        out, sums = views[0].value, not lane.strides[0]
        loops = Loops(
            [(Buffer(out.dtype, 0), 0)] * len(views), axes, Axis(rows.tile, lane.strides), rows
        )
        for position, view in enumerate(views):
            place = self._place(view.value)
            if position == 0 and sums:
                continue
            found = place.rows is rows and _in_tile(
                statement, position, lane, axes, rows, place.inner
            )
            self.mixes_rows |= position > 0 and place.varies and not found
            if not (found and place.local):
                loops.places[position] = self.home(view.value), view.offset
                continue
            offset, strides = found
            if indexed and indexed[0] == position:
                indexed = position, indexed[1], strides.pop()
            loops.relocate(position, place.local, offset, [*strides, 1])
        if sums:
            instruction, kept = self.selector.over_rows(statement.op, loops)
            op = "sum" if statement.op == "dot" else statement.op
            self._places[out].sums = _Sums(op, instruction.operands[0].buffer, kept, [instruction])
        else:
            instruction = self.selector.tiled(statement.op, loops)
            instruction.indexed = indexed or instruction.indexed

    def _adds_sums(self, node: Node) -> bool:
        """A weight that is used several times has its gradients summed in one place."""
        (op, (out, *terms), _), *_ = node.statements
        if op != "add" or any(term[1:] != out[1:] or self._uses[term.value] > 1 for term in terms):
            return False
        places = [self._places.get(term.value, _Place()) for term in terms]
        first, second = (place.sums for place in places)
        if first is None or second is None or {first.op, second.op} != {"sum"}:
            return False
        if first.buffer.rows is not second.buffer.rows or first.axes != second.axes:
            return False
        if first.buffer.size != second.buffer.size or terms[0].value.size != out.value.size:
            return False
        order = self.selector.instructions.index
        first, second = sorted((first, second), key=lambda sums: order(sums.instructions[0]))
        for instruction in second.instructions:
            instruction.operands[0] = instruction.operands[0]._replace(buffer=first.buffer)
            instruction.accumulate = ALWAYS
        first.instructions += second.instructions
        self._places[out.value] = _Place(sums=first, varies=places[0].varies or places[1].varies)
        return True

    def _add_up(self, value: Value, place: _Place) -> None:
        sums, place.sums, varies = place.sums, None, place.varies
        assert sums is not None
        assert sums.buffer.rows is not None
        shards, size = sums.buffer.rows.shards, sums.buffer.size
        parts = Value(value.graph, value.dtype, shards * padded(size))
        self._places[parts] = _Place(sums.buffer, varies=varies)
        as_wanted = size == value.size and all(a == b for _, (a, b) in sums.axes)
        total = value if as_wanted else Value(value.graph, value.dtype, size)
        shape = shards, size
        views = View(total, 0, shape, (0, 1)), View(parts, 0, shape, (padded(size), 1))
        self._node([Statement(sums.op, views)])
        if not as_wanted:
            axes = sorted(sums.axes, key=lambda axis: -axis.strides[0])
            sizes, (wanted, held) = (
                tuple(a.size for a in axes),
                zip(*(a.strides for a in axes), strict=True),
            )
            views = View(value, 0, sizes, wanted), View(total, 0, sizes, held)
            self._node([Statement("copy", views)])


def _operands(statement: Statement) -> tuple[View, ...]:
    """A statement's views, without the one that marks a cumsum's axis."""
    return statement.views[:2] if statement.op == "cumsum" else statement.views


def _axes(statement: Statement) -> list[Axis]:
    views = statement.views
    return merged(map(Axis, views[0].shape, zip(*[view.strides for view in views], strict=True)))


def _cut(axes: list[Axis], position: int, count: int, inner: int) -> tuple[Axis, list[Axis]] | None:
    """Split out the loop that takes an operand over its rows."""
    for at, (size, strides) in enumerate(axes):
        stride = strides[position]
        if stride and inner % stride == 0 and size * stride % (inner * count) == 0:
            within = inner // stride
            step = tuple([within * each for each in strides])
            beyond = Axis(size // (within * count), tuple([count * each for each in step]))
            parts = [axis for axis in (beyond, Axis(within, strides)) if axis.size > 1]
            return Axis(count, step), [*axes[:at], *parts, *axes[at + 1 :]]
    return None


def _in_tile(
    statement: Statement, position: int, lane: Axis, axes: list[Axis], rows: Rows, inner: int
) -> tuple[int, list[int]] | None:
    """An operand's offset and strides in the local form, if each row reads only its own."""
    block = rows.count * inner
    outer, start = divmod(statement.views[position].offset, block)
    loops = [(size, strides[position]) for size, strides in axes]
    if statement.indexed and statement.indexed[0] == position:
        loops.append(statement.indexed[1:])
    reach, strides = start, []
    for size, stride in loops:
        if stride % block:
            reach += (size - 1) * stride
        strides.append(rows.tile * (stride if stride % block else stride // rows.count))
    if lane.strides[position] != inner or reach >= inner:
        return None
    return rows.tile * (outer * inner + start), strides

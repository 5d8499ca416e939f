"""Chooses the kernel for a statement whose operands have their places, and orders its loops."""

import math
from dataclasses import dataclass

from rlcore.compute.cpu.graph import F32
from rlcore.compute.cpu.instructions import (
    ABSENT,
    AFTER_FIRST_TILE,
    MOVES,
    PADDING,
    REDUCTIONS,
    Axis,
    Buffer,
    Instruction,
    Operand,
    Rows,
    is_elementwise,
    merged,
    padded,
)

# These have to see only real rows: they may raise, or they move rows about.
_EXACT = {"gather", "scatter", "scatter_add", "wrap_index", "floor_divide"}
# Below this many inputs or outputs, a layer gains nothing from bfloat16.
_LEAST_FOR_BF16 = 16
# Weights of this many items are converted on whichever thread is free.
_WORTH_A_JOB = 8192


@dataclass
class Loops:
    """Each operand's buffer and offset, and the loops over them. `lane` is the innermost."""

    places: list[tuple[Buffer, int]]
    axes: list[Axis]
    lane: Axis
    rows: Rows | None = None

    def relocate(self, operand: int, buffer: Buffer, offset: int, strides: list[int]) -> None:
        """Give an operand another place, with a stride for each axis and then the lane's."""
        self.places[operand] = buffer, offset
        *self.axes, self.lane = (
            Axis(size, (*old[:operand], stride, *old[operand + 1 :]))
            for (size, old), stride in zip([*self.axes, self.lane], strides, strict=True)
        )

    def one(self, axes: list[Axis]) -> list[Axis]:
        """The axes, or one of length 1."""
        return axes or [Axis(1, (0,) * len(self.lane.strides))]


class Selector:
    def __init__(self, bf16: bool) -> None:
        self.instructions: list[Instruction] = []
        self._bf16, self._whole = bf16, Rows(1, 1, 1, flat=True)
        self._copies: dict[object, Buffer] = {}

    def untiled(self, op: str, places: list[tuple[Buffer, int]], axes: list[Axis]) -> Instruction:
        """Any of the axes may become the lane."""
        count = len(places)
        lone = Axis(1, (1,) + (0,) * (len(axes[0].strides) - 1 if axes else count))
        if (
            op == "dot"
            and places[0][0].dtype == F32
            and (product := self._by_columns(places, axes))
        ):
            return product
        if op in REDUCTIONS:
            fitting = [
                axis
                for axis in axes
                if max(axis.strides[:count]) <= 1
                and not any(axis.strides[count:])
                and (axis.strides[0] or not op.startswith("arg"))
            ]
            lane = max(fitting, default=lone)
        else:
            lane = min(axes, key=lambda axis: axis.strides[0] or math.inf, default=lone)
        loops = Loops(places, [axis for axis in axes if axis is not lane], lane)
        for operand in range(1, count) if op not in MOVES else ():
            if loops.lane.strides[operand] > 1:
                self.compact(loops, operand)
        return self.emit(op, loops)

    def tiled(self, op: str, loops: Loops) -> Instruction:
        """The output is in a tile's own memory, or else the op is a copy."""
        lane, axes = loops.lane.strides, loops.axes
        assert loops.rows is not None
        if op == "dot" and loops.places[0][0].dtype == F32 and not loops.rows.flat:
            summed = [axis for axis in axes if not axis.strides[0]]
            if (lane[1] == 0) != (lane[2] == 0) and len(merged(summed)) <= 1:
                varying = 1 if lane[1] else 2
                if any(axis.strides[0] and not axis.strides[varying] for axis in axes) or summed:
                    self._load(loops, varying)
                    return self._multiply(loops, varying)
        for operand in range(1, len(loops.places)) if op not in MOVES else ():
            if loops.lane.strides[operand] > 1:
                self._load(loops, operand)
        return self.emit(op, loops)

    def over_rows(self, op: str, loops: Loops) -> tuple[Instruction, list[Axis]]:
        """A reduction over the rows, into a new buffer with a part for each shard.

        Also gives the kept axes, each with the output's stride and its stride within a part.
        """
        rows, dtype = loops.rows, loops.places[0][0].dtype
        assert rows is not None
        across = self._outer_axes(loops) if op == "dot" and dtype == F32 else None
        for operand in range(1, len(loops.places)):
            if across or loops.lane.strides[operand] > 1:
                self._load(loops, operand)
        kept = [at for at, axis in enumerate(loops.axes) if axis.strides[0]]
        if across:
            kept = [*(at for at in kept if at not in across), *across]
        strides, size, wanted = [0] * (len(loops.axes) + 1), 1, []
        for at in reversed(kept):
            length, strides[at] = loops.axes[at].size, size
            wanted.append(Axis(length, (loops.axes[at].strides[0], size)))
            size *= padded(length) if across and at == across[1] else length
        loops.relocate(0, Buffer(dtype, size, rows=rows, per_shard=True), 0, strides)
        instruction = self._outer(loops, *across) if across else self.emit(op, loops)
        instruction.accumulate = AFTER_FIRST_TILE
        return instruction, wanted[::-1]

    def emit(self, op: str, loops: Loops) -> Instruction:
        axes, count = loops.axes, len(loops.places)
        if op in REDUCTIONS:
            # A cumsum's axis is the one that the stride after the operands' marks.
            along = [
                a for a in axes if (any(a.strides[count:]) if op == "cumsum" else not a.strides[0])
            ]
            kept = loops.one(merged(axis for axis in axes if not any(axis is a for a in along)))
            along = loops.one(merged(sorted(along, key=lambda axis: -axis.strides[1])))
            axes = [*kept[:-1], *along[:-1], kept[-1], along[-1]]
        elif op == "copy" and loops.lane.strides[0] != loops.lane.strides[1]:
            # Whichever side the lane strides over is contiguous along the next axis, if at all.
            side = loops.lane.strides[1] > 1
            axes = merged(sorted(axes, key=lambda axis: -(axis.strides[side] or math.inf)))
        else:
            axes = merged(axes)
            if is_elementwise(op):
                # The kernel itself loops over only one of them.
                axes.sort(key=lambda axis: axis.size)
        return self._add(op, loops, loops.one(axes))

    def compact(self, loops: Loops, operand: int, pad: bool = False) -> None:
        """Have an operand read from a copy whose stride along the lane is 1."""
        buffer, offset = loops.places[operand]
        lane = Axis(loops.lane.size, (1, loops.lane.strides[operand]))
        size = padded(lane.size) if pad else lane.size
        strides, axes = [0] * len(loops.axes), []
        for at in sorted(range(len(strides)), key=lambda at: loops.axes[at].strides[operand]):
            length, stride = loops.axes[at].size, loops.axes[at].strides[operand]
            if stride:
                axes.append(Axis(length, (size, stride)))
                strides[at], size = size, size * length
        axes = merged(reversed(axes))
        key = buffer, offset, lane, loops.rows, *axes
        if key not in self._copies or (buffer.memory is not None and buffer.memory.written):
            self._copies[key] = copy = Buffer(buffer.dtype, size, rows=loops.rows)
            self.emit("copy", Loops([(copy, 0), (buffer, offset)], axes, lane, loops.rows))
        loops.relocate(operand, self._copies[key], 0, [*strides, 1])

    def _load(self, loops: Loops, operand: int) -> None:
        if not loops.places[operand][0].is_local:
            self.compact(loops, operand)

    def _add(self, op: str, loops: Loops, axes: list[Axis]) -> Instruction:
        inward = [loops.lane, *reversed(axes)]
        operands = [
            Operand(buffer, offset, tuple([axis.strides[at] for axis in inward]))
            for at, (buffer, offset) in enumerate(loops.places)
        ]
        instruction = Instruction(op, tuple([axis.size for axis in inward]), operands, loops.rows)
        instruction.padded = (
            operands[0].buffer.is_local
            and op not in _EXACT
            and all(each.buffer.is_local or not each.strides[0] for each in operands)
        )
        self.instructions.append(instruction)
        return instruction

    def _by_columns(self, places: list[tuple[Buffer, int]], axes: list[Axis]) -> Instruction | None:
        """A product with too few rows to tile, whose output's columns go in the lanes."""
        summed = [axis for axis in axes if not axis.strides[0]]
        lane = next((axis for axis in axes if axis.strides[0] == 1), None)
        if lane is None or len(summed) > 1 or (lane.strides[1] == 0) == (lane.strides[2] == 0):
            return None
        varying = 1 if lane.strides[1] else 2
        along_memory = summed and summed[0].strides[1:] == (1, 1) and summed[0].size >= PADDING
        if along_memory and (lane.size < PADDING or (len(axes) == 2 and not self._bf16)):
            return None
        loops = Loops(places, [axis for axis in axes if axis is not lane], lane)
        if lane.strides[varying] > 1 or lane.size % PADDING:
            self.compact(loops, varying, pad=True)
        if lane.size % PADDING == 0:
            return self._multiply(loops, varying)
        out, size, strides = places[0], padded(lane.size), [0] * len(loops.axes)
        back = []
        for at, (length, (stride, *_)) in reversed(list(enumerate(loops.axes))):
            if stride:
                back.append(Axis(length, (stride, size)))
                strides[at], size = size, size * length
        loops.relocate(0, wide := Buffer(F32, size), 0, [*strides, 1])
        self._multiply(loops, varying)
        return self.emit("copy", Loops([out, (wide, 0)], back[::-1], Axis(lane.size, (1, 1))))

    def _multiply(self, loops: Loops, varying: int) -> Instruction:
        """The operand `varying` runs along the lane, and the other is broadcast against it."""
        kept = merged(axis for axis in loops.axes if axis.strides[0])
        (summed,) = loops.one(merged(axis for axis in loops.axes if not axis.strides[0]))
        across = max(loops.one([axis for axis in kept if not axis.strides[varying]]))
        loops.axes = [*(axis for axis in kept if axis is not across), across, summed]
        outputs = across.size if loops.rows else loops.lane.size
        op = "multiply"
        if self._bf16 and min(outputs, summed.size) >= _LEAST_FOR_BF16 and summed.size % 2 == 0:
            op = "multiply_bf16"
            for operand in (1, 2):
                self._pair(loops, operand)
            loops.axes[-1] = Axis(summed.size // 2, loops.axes[-1].strides)
        instruction = self._add(op, loops, loops.axes)
        out, *factors = instruction.operands
        instruction.operands = [out, factors[2 - varying], factors[varying - 1], *[ABSENT] * 3]
        instruction.padded = True
        return instruction

    def _pair(self, loops: Loops, operand: int) -> None:
        """Have a factor read from a copy in which neighbours along the sum share an item."""
        buffer, offset = loops.places[operand]
        every = [Axis(size, (strides[operand],)) for size, strides in [*loops.axes, loops.lane]]
        summed, (step,) = len(every) - 2, every[-2].strides
        every[summed] = Axis(every[summed].size // 2, (2 * step,))
        rows = loops.rows if buffer.is_local else None
        order = sorted(range(len(every)), key=lambda at: every[at].strides[0])
        order = [at for at in order if every[at].strides[0]]
        if step == 1:
            order.insert(0, order.pop(order.index(summed)))
        strides, size, axes = [0] * len(every), 1, []
        for at in order:
            length, (stride,) = every[at]
            axes.append(Axis(length, (size, stride, stride)))
            strides[at], size = size, size * (padded(length) if at == summed + 1 else length)
        key = "pair", buffer, offset, step, *axes
        if key not in self._copies or (buffer.memory is not None and buffer.memory.written):
            self._copies[key] = copy = Buffer(F32, size, rows=rows)
            places = [(copy, 0), (buffer, offset), (buffer, offset + step)]
            paired = Loops(places[: 2 if step == 1 else 3], axes[:0:-1], axes[0], rows)
            for each in (1, 2) if step > 1 and paired.lane.strides[1] > 1 else ():
                self.compact(paired, each)
            pairing = self.emit("pair_neighbours" if step == 1 else "pair", paired)
            if rows is None and size >= _WORTH_A_JOB:
                pairing.rows = self._whole
        loops.relocate(operand, self._copies[key], 0, strides)

    @staticmethod
    def _outer_axes(loops: Loops) -> tuple[int, int] | None:
        """The axis that is broadcast in a weight's gradient, and the one that is transposed."""
        assert loops.rows is not None
        if loops.rows.flat or not all(loops.lane.strides[1:]):
            return None
        own = [
            [
                at
                for at, axis in enumerate(loops.axes)
                if axis.strides[0] and not axis.strides[other]
            ]
            for other in (2, 1)
        ]
        if not all(own) or own[0] == own[1]:
            return None
        first, second = (max(each, key=lambda at: loops.axes[at].size) for each in own)

        def cost(down: int, across: int) -> float:
            turned = 1.1 if loops.axes[across].strides[0] > 1 else 1
            return (loops.axes[down].size + 6) * padded(loops.axes[across].size) * turned

        return (
            None
            if first == second
            else min((first, second), (second, first), key=lambda p: cost(*p))
        )

    def _outer(self, loops: Loops, down: int, across: int) -> Instruction:
        rest = [axis for at, axis in enumerate(loops.axes) if at not in (down, across)]
        summed = loops.one(merged(axis for axis in rest if not axis.strides[0]))
        inner = [loops.axes[down], loops.axes[across]]
        wide = self._bf16 and min(axis.size for axis in inner) >= _LEAST_FOR_BF16
        axes = [*(axis for axis in rest if axis.strides[0]), *summed, *inner]
        instruction = self._add("outer_bf16" if wide else "outer", loops, axes)
        if inner[1].strides[1]:
            instruction.operands[1:] = instruction.operands[:0:-1]
        return instruction

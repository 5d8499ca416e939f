"""Places every buffer in memory, and builds the native program."""

import collections
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore import _core
from rlcore.compute.cpu.graph import F32, Memory, UnsupportedError, Value
from rlcore.compute.cpu.instructions import (
    ABSENT,
    EPILOGUES,
    Buffer,
    Instruction,
    Operand,
    is_elementwise,
    padded,
)
from rlcore.compute.cpu.rules.registry import DTYPES
from rlcore.compute.cpu.scheduling import Region

_LINE, _MOST_AXES, _MOST_ITEMS = 64, 6, 2**31 - 1
_SCRATCH, _ARENA, _CONSTANTS = range(3)
_ITEM_BYTES = {name: np.dtype(name).itemsize for name in DTYPES}
# The time of an elementwise item, and of starting an instruction, in multiply-adds.
_ITEM_COST, _START_COST = 4, 600


class _Allocator:
    """Memory is reused only for the same size and dtype, the most recently freed first."""

    def __init__(self) -> None:
        self.size = 0
        self._free: dict[tuple[str, int], list[int]] = collections.defaultdict(list)

    def take(self, dtype: str, size: int) -> int:
        if self._free[dtype, size]:
            return self._free[dtype, size].pop()
        start = self.size
        self.size += -(-size * _ITEM_BYTES[dtype] // _LINE) * _LINE
        return start

    def give_back(self, dtype: str, size: int, start: int) -> None:
        self._free[dtype, size].append(start)


@dataclass(frozen=True)
class Template:
    """A program that has no memory of its own yet."""

    phases: list[tuple[int, list[Any]]]
    """(work, regions), where a region is (rows, tile, shards, instructions, a node's `bind`)."""
    scratch_bytes: int
    arena_bytes: int
    constants: NDArray[np.uint8]
    storages: list[Hashable]
    input_bytes: list[int]
    outputs: list[tuple[np.dtype[Any], tuple[int, ...]]]
    places: dict[Value, tuple[int, int]]
    """The slot and the offset of each value that a callback uses."""

    def program(self, arrays: list[NDArray[Any]], generators: list[Any]) -> _core.Program:
        """A program over an array for each of `storages`."""
        fixed = [aligned(self.arena_bytes), self.constants, *arrays]

        def array_of(value: Value) -> NDArray[Any]:
            slot, start = self.places[value]
            size = value.size * _ITEM_BYTES[value.dtype]
            return fixed[slot - 1].view(np.uint8)[start : start + size].view(value.dtype)

        phases = [
            (work, [(*region, bind and bind(array_of, generators)) for *region, bind in regions])
            for work, regions in self.phases
        ]
        return _core.Program(phases, self.scratch_bytes, fixed, self.input_bytes, self.outputs)


class Layout:
    """A buffer that lives within one region is in its thread's scratch, and others in an arena."""

    def __init__(self, phases: list[list[Region]], persistent: int) -> None:
        """What the first `persistent` phases leave for later ones is never overwritten."""
        self._phases, self._scratch_bytes = phases, 0
        self._places: dict[Buffer, tuple[int, int]] = {}
        lives: dict[Buffer, list[int]] = {}
        for number, phase in enumerate(phases):
            for instruction in (each for region in phase for each in region):
                for operand in instruction.operands:
                    lives.setdefault(operand.buffer, [number, number])[1] = number
        lives.pop(ABSENT.buffer, None)
        if any(_items(buffer) > _MOST_ITEMS for buffer in lives):
            raise UnsupportedError("a tensor of over 2**31 items")
        self._outside = [buffer for buffer in lives if buffer.memory is not None]
        kept = {
            buffer: (first, len(phases) if first < persistent else last)
            for buffer, (first, last) in lives.items()
            if buffer.memory is None and (first < last or not buffer.is_local)
        }
        self._arena_bytes = self._place_in_arena(kept)
        for region in (region for phase in phases for region in phase):
            self._place_in_scratch(region)

    def template(
        self,
        inputs: list[Memory],
        outputs: list[tuple[Memory, tuple[int, ...]]],
        home: Callable[[Value], Buffer],
    ) -> Template:
        constants, storages = _Allocator(), list[Hashable]()
        slots: dict[Memory, tuple[int, int]] = {}
        for memory in (each.memory for each in self._outside if each.memory):
            if memory.constant:
                slots[memory] = _CONSTANTS, constants.take(memory.dtype, memory.size)
            elif memory.is_fixed:
                storages.append(memory.storage)
                slots[memory] = _CONSTANTS + len(storages), 0
        packed, first = aligned(constants.size), _CONSTANTS + len(storages) + 1
        for memory, (slot, start) in slots.items():
            if slot == _CONSTANTS and memory.array is not None:
                packed[start : start + memory.array.nbytes] = memory.array.view(np.uint8)
        for slot, memory in enumerate([*inputs, *(each for each, _ in outputs)], first):
            slots[memory] = slot, 0
        self._places |= {each: slots[each.memory] for each in self._outside if each.memory}
        return Template(
            [self._phase(phase) for phase in self._phases],
            self._scratch_bytes,
            self._arena_bytes,
            packed,
            storages,
            [memory.size * _ITEM_BYTES[memory.dtype] for memory in inputs],
            [(np.dtype(memory.dtype), shape) for memory, shape in outputs],
            {value: self._places[home(value)] for value in self._values_of_callbacks()},
        )

    def _values_of_callbacks(self) -> list[Value]:
        nodes = (each.callback for phase in self._phases for region in phase for each in region)
        return [value for node in nodes if node for value in (*node.values, *node.reads)]

    def _place_in_arena(self, lives: dict[Buffer, tuple[int, int]]) -> int:
        arena, ending = _Allocator(), collections.defaultdict[int, list[Buffer]](list)
        phase = 0
        for buffer, (first, last) in lives.items():
            for phase in range(phase, first):  # noqa: B020
                for ended in ending.pop(phase, ()):
                    arena.give_back(ended.dtype, _items(ended), self._places[ended][1])
            self._places[buffer] = _ARENA, arena.take(buffer.dtype, _items(buffer))
            ending[last].append(buffer)
        return arena.size

    def _place_in_scratch(self, region: Region) -> None:
        scratch, last = _Allocator(), {}
        for instruction in region:
            for operand in instruction.operands:
                if operand.buffer.is_local and operand.buffer not in self._places:
                    last[operand.buffer] = instruction
        for instruction in region:
            out = instruction.operands[0] if instruction.operands else ABSENT
            dying = {
                each.buffer: None
                for each in instruction.operands
                if last.get(each.buffer) is instruction
            }
            if out.buffer in last and out.buffer not in self._places:
                spare = next((each for each in dying if _can_overwrite(instruction, each)), None)
                if spare is None:
                    start = scratch.take(out.buffer.dtype, out.buffer.size)
                else:
                    start = self._places[spare][1]
                    del dying[spare]
                self._places[out.buffer] = _SCRATCH, start
            for buffer in dying:
                scratch.give_back(buffer.dtype, buffer.size, self._places[buffer][1])
        self._scratch_bytes = max(self._scratch_bytes, scratch.size)

    def _phase(self, phase: list[Region]) -> Any:
        regions: list[Any] = []
        for region in phase:
            rows, encoded = region[0].rows, list[Any]()
            for instruction in region:
                if instruction.callback and instruction.callback.bind:
                    regions.append((1, 1, 1, encoded, instruction.callback.bind))
                    encoded = []
                else:
                    encoded.append(self._instruction(instruction))
            if rows is not None:
                regions.append((rows.count, rows.tile, rows.shards, encoded, None))
            elif encoded:
                regions.append((1, 1, 1, encoded, None))
        return _work(each for region in phase for each in region), regions

    def _instruction(self, instruction: Instruction) -> Any:
        if len(instruction.sizes) > _MOST_AXES:
            raise UnsupportedError(f"an operation over more than {_MOST_AXES} axes")
        return (
            instruction.op,
            instruction.sizes,
            [self._operand(each, instruction) for each in instruction.operands],
            instruction.is_tiled,
            instruction.padded,
            instruction.operands[0].buffer.is_local
            and not instruction.padded
            and "scatter" not in instruction.op,
            instruction.accumulate,
            EPILOGUES.index(instruction.epilogue),
            instruction.indexed,
        )

    def _operand(self, operand: Operand, instruction: Instruction) -> Any:
        if operand is ABSENT:
            return None
        (buffer, offset, strides), rows = operand, instruction.rows
        (slot, start), item = self._places[buffer], _ITEM_BYTES[buffer.dtype]
        tile_step = shard_step = 0
        if buffer.is_local:
            tile_step = buffer.size if slot == _ARENA else 0
        elif buffer.per_shard and operand is instruction.operands[0]:
            shard_step = padded(buffer.size)
        elif rows is not None:
            tile_step = strides[0] * rows.tile
        kind = DTYPES.index(buffer.dtype)
        return slot, kind, start + offset * item, tile_step * item, shard_step * item, strides


def aligned(size: int) -> NDArray[np.uint8]:
    memory = np.zeros(size + _LINE, np.uint8)
    start = -memory.ctypes.data % _LINE
    return memory[start : start + size]


def _items(buffer: Buffer) -> int:
    if buffer.rows is None:
        return buffer.size
    return padded(buffer.size) * (buffer.rows.shards if buffer.per_shard else buffer.rows.tiles)


def _can_overwrite(instruction: Instruction, buffer: Buffer) -> bool:
    """Whether the output can take the memory of an input that is not needed afterwards."""
    out, *inputs = instruction.operands
    if buffer is out.buffer or (buffer.dtype, buffer.size) != (out.buffer.dtype, out.buffer.size):
        return False
    if instruction.op.startswith("multiply"):
        if buffer in (inputs[0].buffer, inputs[1].buffer):
            return False
    elif not is_elementwise(instruction.op):
        return False
    return all(each[1:] == out[1:] for each in inputs if each.buffer is buffer)


def _work(instructions: Iterable[Instruction]) -> int:
    work = 0
    for each in instructions:
        if each.rows is not None:
            product = (
                each.op.startswith(("multiply", "outer")) and each.operands[0].buffer.dtype == F32
            )
            items = math.prod(each.sizes[1:]) * (
                each.rows.count if each.is_tiled else each.sizes[0]
            )
            work += items * (1 if product else _ITEM_COST) + _START_COST * each.rows.tiles
    return work

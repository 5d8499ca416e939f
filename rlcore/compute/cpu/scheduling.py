"""Sorts instructions into phases, between which the threads meet, and fuses neighbours.

An even phase runs in order on one thread. An odd one has a region for each kind of rows.
"""

import collections
import math

from rlcore.compute.cpu.graph import Memory
from rlcore.compute.cpu.instructions import (
    ABSENT,
    EPILOGUES,
    REDUCTIONS,
    Buffer,
    Instruction,
    Operand,
    Rows,
)
from rlcore.compute.cpu.views import extent

Region = list[Instruction]
_Edges = dict[Instruction, list[tuple[Instruction, bool]]]


def schedule(instructions: list[Instruction], last: set[Memory]) -> list[list[Region]]:
    """Whatever depends on the memory in `last` comes in later phases than all that does not."""
    edges = _dependencies(instructions)
    late: set[Instruction] = set()
    for instruction in instructions if last else ():
        reads = any(operand.buffer.memory in last for operand in instruction.inputs)
        if reads or any(earlier in late for earlier, _ in edges[instruction]):
            late.add(instruction)
    # Nor may a buffer be started early and then changed at every run.
    rewritten = {operand.buffer for each in late for operand in each.outputs}
    late.update(each for each in instructions if rewritten and each.operands[0].buffer in rewritten)
    _as_early_as_possible([each for each in instructions if each not in late], edges, 0)
    first = 1 + max((each.phase for each in instructions if each not in late), default=-1)
    _as_early_as_possible([each for each in instructions if each in late], edges, first)
    _sink(instructions, edges)

    phases: dict[int, dict[Rows | None, Region]] = collections.defaultdict(dict)
    for instruction in instructions:
        phases[instruction.phase].setdefault(instruction.rows, []).append(instruction)
    uses = collections.Counter(each.buffer for i in instructions for each in i.operands)
    return [
        [_fused(region, uses) for region in phases[number].values()] for number in sorted(phases)
    ]


def _dependencies(instructions: list[Instruction]) -> _Edges:
    """What each instruction follows, and whether it has to wait for all the tiles of that."""
    edges: _Edges = {}
    writer: dict[Buffer, Instruction] = {}
    accesses: dict[Buffer, list[tuple[Instruction, Operand, range, bool]]] = {}
    ordered: Instruction | None = None
    for instruction in instructions:
        found = edges[instruction] = []
        if instruction.callback and instruction.callback.needed:
            found += [(ordered, False)] if ordered else []
            ordered = instruction
        touched = [(each, False) for each in instruction.inputs]
        for operand, writes in touched + [(each, True) for each in instruction.outputs]:
            buffer = operand.buffer
            if buffer.memory is None or not buffer.memory.written:
                if buffer in writer:
                    within = buffer.is_local or (buffer.per_shard and writes)
                    found.append((writer[buffer], not within))
                if writes:
                    writer[buffer] = instruction
                continue
            span = _span(instruction, operand)
            for other, its, its_span, wrote in accesses.setdefault(buffer, []):
                overlap = span.start < its_span.stop and its_span.start < span.stop
                if (writes or wrote) and overlap and other is not instruction:
                    in_step = (
                        its == operand
                        and other.sizes == instruction.sizes
                        and its.strides[:1] > (0,)
                    )
                    found.append((other, not (in_step and other.rows is instruction.rows)))
            accesses[buffer].append((instruction, operand, span, writes))
    return edges


def _span(instruction: Instruction, operand: Operand) -> range:
    if instruction.callback or instruction.indexed[1] or "pair" in instruction.op:
        return range(operand.buffer.size)
    sizes = instruction.sizes
    sizes = (instruction.rows.count, *sizes[1:]) if instruction.rows else sizes
    return range(operand.offset, operand.offset + extent(sizes, operand.strides))


def _gap(earlier: Instruction, later: Instruction, whole: bool) -> bool:
    return earlier.rows is not later.rows or (whole and later.rows is not None)


def _as_early_as_possible(instructions: list[Instruction], edges: _Edges, first: int) -> None:
    for instruction in instructions:
        phase = first
        for earlier, whole in edges[instruction]:
            phase = max(phase, earlier.phase + _gap(earlier, instruction, whole))
        instruction.phase = phase + (phase % 2 != (instruction.rows is not None))


def _sink(instructions: list[Instruction], edges: _Edges) -> None:
    """A tile's values are made in the phase that first uses them, so that they stay in cache."""
    latest: dict[Instruction, int] = {}
    for instruction in reversed(instructions):
        if instruction in latest and instruction.rows and instruction.operands[0].buffer.is_local:
            instruction.phase = latest[instruction] - (latest[instruction] % 2 == 0)
        for earlier, whole in edges[instruction]:
            limit = instruction.phase - _gap(earlier, instruction, whole)
            latest[earlier] = min(limit, latest.get(earlier, limit))


def _fused(region: Region, uses: collections.Counter[Buffer]) -> Region:
    """A product takes over the elementwise work that follows it, and a sole copy its source's."""
    result: dict[Instruction, None] = {}
    makers: dict[Buffer, Instruction] = {}
    for instruction in region:
        for position, operand in enumerate(instruction.operands[1:], 1):
            maker = makers.get(operand.buffer)
            if maker and uses[operand.buffer] == 2 and _absorb(maker, instruction, position):
                del result[maker]
                instruction = maker
                break
        result[instruction] = None
        if instruction.callback or instruction.operands[0].buffer.memory:
            # A product may not be moved past a change of its weights.
            makers = makers if instruction.rows else {}
        elif instruction.op.startswith("multiply"):
            makers[instruction.operands[0].buffer] = instruction
    return list(result)


def _absorb(product: Instruction, after: Instruction, position: int) -> bool:
    if product.epilogue or after.op not in ("add", *EPILOGUES) or after.op in REDUCTIONS:
        return False
    read, whole = after.operands[position], product.operands[0]
    if (
        math.prod(after.sizes) != whole.buffer.size
        or extent(after.sizes, read.strides) != whole.buffer.size
    ):
        return False
    if read.offset or read.strides[0] != 1 or (position != 1 and after.op != "add"):
        return False
    others = [each for at, each in enumerate(after.operands) if at != position]
    carried = [_carried_over(each, after, read, product) for each in others]
    if None in carried or carried[0].strides[0] != 1:  # type: ignore[union-attr]
        return False
    out, *extra = (each for each in carried if each)
    for operand in extra:
        varies = operand.strides[0] == 1
        slot = 5 if after.op != "add" else 3 + varies
        roomy = operand.buffer.is_local or product.rows is None
        if (
            product.operands[slot] is not ABSENT
            or (varies and not roomy)
            or (slot == 5 and not varies)
        ):
            return False
        product.operands[slot] = operand
    product.operands[0], product.epilogue = out, None if after.op == "add" else after.op
    return True


def _carried_over(
    operand: Operand, after: Instruction, read: Operand, product: Instruction
) -> Operand | None:
    """An operand of `after`, which reads the product as `read`, on the product's own axes."""
    strides = []
    for size, stride in zip(product.sizes, product.operands[0].strides, strict=True):
        within = [
            own * (stride // step)
            for length, step, own in zip(after.sizes, read.strides, operand.strides, strict=True)
            if step and stride % step == 0 and step <= stride and stride * size <= step * length
        ]
        if stride and not within:
            return None
        strides.append(within[0] if stride else 0)
    return operand._replace(strides=tuple(strides))

"""Sorts instructions into phases, between which the threads meet.

An even phase runs in order on one thread. An odd one has a region for each kind of rows.
"""

import collections

from rlcore.compute.cpu.fusion import fuse_epilogues
from rlcore.compute.cpu.graph import Memory
from rlcore.compute.cpu.instructions import Buffer, Instruction, Operand, Rows, span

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
        [
            fuse_epilogues(part, uses)
            for rows, region in phases[number].items()
            for part in (_unconnected(region, edges) if rows and rows.flat else [region])
        ]
        for number in sorted(phases)
    ]


def _unconnected(region: Region, edges: _Edges) -> list[Region]:
    """The parts that have nothing to do with each other, such as the steps of two weights."""
    leaders = {instruction: instruction for instruction in region}

    def leader(instruction: Instruction) -> Instruction:
        while leaders[instruction] is not instruction:
            instruction = leaders[instruction]
        return instruction

    for instruction in region:
        for earlier, _ in edges[instruction]:
            if earlier in leaders:
                leaders[leader(instruction)] = leader(earlier)
    parts: dict[Instruction, Region] = {}
    for instruction in region:
        parts.setdefault(leader(instruction), []).append(instruction)
    return list(parts.values())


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
            own = span(instruction, operand)
            for other, its, its_span, wrote in accesses.setdefault(buffer, []):
                overlap = own.start < its_span.stop and its_span.start < own.stop
                if (writes or wrote) and overlap and other is not instruction:
                    in_step = (
                        its == operand
                        and other.sizes == instruction.sizes
                        and its.strides[:1] > (0,)
                    )
                    found.append((other, not (in_step and other.rows is instruction.rows)))
            accesses[buffer].append((instruction, operand, own, writes))
    return edges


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

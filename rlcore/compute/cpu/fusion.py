"""Makes one operation of two, wherever that saves a pass over memory."""

import collections
import itertools
import math

from rlcore.compute.cpu.graph import I64, Node, Statement, Value
from rlcore.compute.cpu.instructions import (
    ABSENT,
    EPILOGUES,
    Buffer,
    Instruction,
    Operand,
    is_elementwise,
    overlap,
)
from rlcore.compute.cpu.views import extent


def fuse_multiply_adds(nodes: list[Node]) -> list[Node]:
    uses = collections.Counter(value for node in nodes for value in node.reads)
    products: dict[Value, Node] = {}
    fused = set()
    for node in nodes:
        if len(node.statements) != 1:
            continue
        op, (out, *terms), _ = node.statements[0]
        # What is changed in place may be something else by the time of the sum.
        steady = not any(term.value.memory and term.value.memory.written for term in terms)
        if op == "mul" and steady and uses[out.value] == 1 and out.dtype != I64:
            products[out.value] = node
        for term, other in (terms, terms[::-1]) if op == "add" else ():
            product = products.get(term.value)
            if product is not None and product.statements[0].views[0] == term:
                views = (out, *product.statements[0].views[1:], other)
                node.statements, node.reads = (
                    [Statement("mul_add", views)],
                    [v.value for v in views[1:]],
                )
                fused.add(product)
                break
    return [node for node in nodes if node not in fused]


def fuse_stores(instructions: list[Instruction]) -> list[Instruction]:
    """A line of results that is at once copied somewhere is made there instead."""
    users: dict[Buffer, list[tuple[int, Instruction]]] = collections.defaultdict(list)
    for at, instruction in enumerate(instructions):
        for buffer in {operand.buffer for operand in instruction.operands}:
            users[buffer].append((at, instruction))
    dropped = set()
    for at, (maker, copy) in enumerate(itertools.pairwise(instructions), 1):
        if copy.op != "copy" or not _stores_whole(maker, copy):
            continue
        to, made = copy.operands
        written = [each for each in maker.inputs if overlap(maker, each, copy, to)]
        if any(
            each.offset != to.offset or each.strides[0] != (maker.sizes[0] > 1) for each in written
        ):
            continue
        readers = [each for _, each in users[made.buffer][2:]]
        later = (each for when, each in users[to.buffer] if when > at)
        if readers and (
            to.buffer.memory is None
            or not to.buffer.memory.is_fixed
            or any(
                each.callback or (made.buffer.is_local and not is_elementwise(each.op))
                for each in readers
            )
            or any(overlap(each, each.operands[0], copy, to) for each in later if not each.callback)
        ):
            continue
        for each in (maker, *readers):
            each.padded &= not made.buffer.is_local
            each.operands = [
                Operand(to.buffer, to.offset + x.offset, x.strides)
                if x.buffer is made.buffer
                else x
                for x in each.operands
            ]
        dropped.add(copy)
    return [each for each in instructions if each not in dropped]


def _stores_whole(maker: Instruction, copy: Instruction) -> bool:
    to, made = copy.operands
    return (
        is_elementwise(maker.op)
        and maker.operands[0] == made._replace(strides=(1, 0))
        and (maker.rows, maker.sizes, to.buffer.dtype) == (copy.rows, copy.sizes, made.buffer.dtype)
        and maker.sizes == (made.buffer.size, 1)
        and made.buffer.memory is None
        and not to.buffer.is_local
        and (to.strides[0], made.strides[0]) == (1, made.buffer.size > 1)
    )


def fuse_epilogues(
    region: list[Instruction], uses: collections.Counter[Buffer]
) -> list[Instruction]:
    """A product takes over the elementwise work that follows it."""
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
    if product.epilogue or after.op not in ("add", *EPILOGUES):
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

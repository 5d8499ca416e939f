"""The text of a header: its comment, sizes, checks of the inputs, and its one function."""

import hashlib
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from rlcore.compute.c.freezing import freeze
from rlcore.compute.c.loops import Body, block, c_type, literal, loops
from rlcore.compute.cpu.graph import F32, F64, I64


class Parameter(NamedTuple):
    """An input or output of an exported function."""

    name: str
    about: str
    example: Tensor
    """A batch of values, which gives the dtype and, after its first axis, the shape."""
    bounds: tuple[Any, Any] | None = None
    """The lowest and highest value of each item of an integer input."""


def identifier(text: str) -> str:
    """The ASCII letters and digits of a text, with one underscore wherever others part them."""
    return "_".join(re.findall("[A-Za-z0-9]+", text))


def header(
    name: str,
    about: str,
    module: nn.Module,
    inputs: Sequence[Parameter],
    outputs: Sequence[Parameter],
) -> str:
    """A header whose `<name>_act` calls the module on one row. Raises UnsupportedError."""
    graph, parameters = freeze(module, [each.example[:1] for each in inputs]), [*inputs, *outputs]
    pairs = list(zip(parameters, graph.memories, strict=True))
    body = Body(graph.nodes, {memory: each.name for each, memory in pairs})
    arguments = [
        f"    {'const ' * (at < len(inputs))}{c_type(memory.dtype)} *{each.name}"
        for at, (each, memory) in enumerate(pairs)
    ]
    checks = [f"(void){each.name};" for each in parameters]
    for position, (each, memory) in enumerate(pairs[: len(inputs)], 1):
        checks += _check(each, memory.dtype, position) if memory.size else []
    function = block(
        f"static inline int {name}_act(\n" + ",\n".join(arguments) + ")",
        [*body.declarations(), *checks, *body.lines, "return 0;"],
    )
    sizes = [f"#define {f'{name}_{each.name}'.upper()}_SIZE {m.size}" for each, m in pairs]
    code = "\n".join([*sizes, "", *function])
    # By content, so that another policy of the same name is an error and not silently left out.
    guard = f"{name.upper()}_H_{hashlib.sha256(code.encode()).hexdigest()[:8].upper()}"
    rows = [
        f"  {'in ' if at < len(inputs) else 'out'} {c_type(memory.dtype)} {each.name}"
        f"{''.join(f'[{n}]' for n in each.example.shape[1:]) or '[1]'}: {_plain(each.about)}"
        for at, (each, memory) in enumerate(pairs)
    ]
    comment = [
        f"{name}_act: {_plain(about)}",
        "",
        *rows,
        "",
        "Each array is flat, in row-major order. An output may be the same array as an input.",
        "The result is 0 on success. If an input has a NaN or a discrete value out of range, it",
        "is that argument's position, from 1. If the network makes an index out of range or",
        "divides an integer by 0, it is -1. After a failure the outputs are as they were.",
        "",
        f"The function keeps no state, and its arrays take {body.stack_bytes} bytes of stack.",
        "It is C99 and C++, and needs only libm. Do not compile it with -ffast-math.",
    ]
    return "\n".join(
        [
            "/*",
            *(f" * {line}".rstrip() for line in comment),
            " */",
            f"#ifndef {guard}\n#define {guard}\n",
            "#include <math.h>\n#include <stdbool.h>\n#include <stdint.h>\n",
            code,
            "\n#endif\n",
        ]
    )


def _check(given: Parameter, dtype: str, position: int) -> list[str]:
    shape, item = given.example.shape[1:], f"{given.name}[i0]"
    size, lines, fault = math.prod(shape), [], f"isnan({item})"
    if given.bounds is not None:
        for name, bound in zip(("low", "high"), given.bounds, strict=True):
            items = ", ".join(literal(x, I64) for x in np.broadcast_to(bound, shape).flat)
            lines.append(f"static const int64_t {name}[] = {{{items}}};")
        fault = f"(int64_t){item} < low[i0] || (int64_t){item} > high[i0]"
    elif dtype not in (F32, F64):
        return []
    return loops([size], [0], [*lines, f"if ({fault}) return {position};"])


def _plain(text: str) -> str:
    """Printable ASCII that can neither end a comment nor form a trigraph."""
    return re.sub(r"[^ -~]|[*?]", lambda found: f"\\x{ord(found[0]):02x}", text)

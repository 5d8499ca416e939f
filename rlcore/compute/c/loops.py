"""States a graph's primitives as C loops over local arrays and tables of constants."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore.compute.cpu.graph import F32, F64, I64, Memory, Node, Statement, Value, View
from rlcore.compute.cpu.views import dense_strides

# Expressions in the operands a, b and c. `{f}` is the suffix of libm's functions for the dtype.
_FOR_INTEGERS = {
    "copy": "a",
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "mul_add": "a * b + c",
    "neg": "-a",
    "abs": "a < 0 ? -a : a",
    "maximum": "a > b ? a : b",
    "minimum": "a < b ? a : b",
    "clamp": "(a < b ? b : a) > c ? c : a < b ? b : a",
    "relu": "a < 0 ? 0 : a",
    "eq": "a == b",
    "ne": "a != b",
    "lt": "a < b",
    "le": "a <= b",
    "where": "a != 0 ? b : c",
    "floor_divide": "a / b - (a % b != 0 && (a < 0) != (b < 0))",
    "wrap_index": "a < 0 ? a + b : a",
}
_LIBM = "sqrt", "floor", "trunc", "sin", "cos", "exp", "expm1", "log", "log1p", "tanh", "erf"
_FOR_FLOATS = _FOR_INTEGERS | {name: name + "{f}(a)" for name in _LIBM}
_FOR_FLOATS |= {
    "abs": "fabs{f}(a)",
    "maximum": "a > b || a != a ? a : b",
    "minimum": "a < b || a != a ? a : b",
    "div": "a / b",
    "pow": "pow{f}(a, b)",
    "round": "rint{f}(a)",
    "sigmoid": "1 / (1 + exp{f}(-a))",
    "lerp": "c < 0.5{f} ? a + c * (b - a) : b + (c - 1) * (b - a)",
    "hardshrink": "fabs{f}(a) <= b ? 0 : a",
    "relu_gradient": "b <= 0 ? 0 : a",
    "tanh_gradient": "a * (1 - b * b)",
    "sigmoid_gradient": "a * (1 - b) * b",
}
_FAULTS = {
    "floor_divide": "b == 0 || (b == -1 && a == INT64_MIN)",
    "wrap_index": "a < -b || a >= b",
}
_REDUCTIONS = "sum", "dot", "amax", "amin", "argmax", "argmin"
# At -O2, GCC vectorises only a loop whose count is a known multiple of the vector's width.
_LANES = 4
# Terms that a product adds to each sum per pass, which spares loads and stores of the sums.
_TERMS = 8


def c_type(dtype: str) -> str:
    return {F32: "float", F64: "double", "bool": "bool"}.get(dtype, f"{dtype}_t")


def literal(number: Any, dtype: str) -> str:
    """The number in C, with no digit lost."""
    if dtype not in (F32, F64):
        return "INT64_MIN" if number == -(2**63) else f"{int(number)}{'u' * (dtype == 'uint64')}"
    if not math.isfinite(number):
        return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    return f"{number:#.9g}f" if dtype == F32 else repr(float(number))


def block(opening: str, lines: Sequence[str]) -> list[str]:
    return [f"{opening} {{".lstrip(), *(f"  {line}" for line in lines), "}"]


def loops(shape: Sequence[int], axes: Sequence[int], lines: list[str]) -> list[str]:
    """The lines in a scope of their own, for each place along the axes, counted by i0, i1, ..."""
    for axis in reversed(axes):
        lines = block(f"for (int i{axis} = 0; i{axis} < {shape[axis]}; ++i{axis})", lines)
    return lines if axes else block("", lines)


class Body:
    """The body of a function that runs the nodes. It returns -1 on a bad index or divisor."""

    def __init__(self, nodes: list[Node], names: dict[Memory, str]) -> None:
        self.lines: list[str] = []
        self._names = names
        self._tables: dict[tuple[str, bytes], str] = {}
        self._arrays: dict[str, tuple[str, int]] = {}
        self._homes: dict[Value, str] = {}
        self._sums = 0
        last_reader = {value: node for node in nodes for value in node.reads}
        for node in nodes:
            if node.values[0].memory is None:
                self._place(node.values[0])
            for statement in node.statements:
                self.lines += (
                    self._statement(statement) if 0 not in statement.views[0].shape else []
                )
            self._homes = {v: at for v, at in self._homes.items() if last_reader[v] is not node}

    @property
    def stack_bytes(self) -> int:
        """The size of the local arrays that exist at once."""
        return self._sums + sum(np.dtype(kind).itemsize * n for kind, n in self._arrays.values())

    def declarations(self) -> list[str]:
        lines = []
        for (dtype, data), name in self._tables.items():
            items = [f"{literal(x, dtype)}," for x in np.frombuffer(data, dtype).tolist()]
            rows = [" ".join(items[at : at + 6]) for at in range(0, len(items), 6)]
            lines += [f"static const {c_type(dtype)} {name}[{len(items)}] = {{"]
            lines += [f"  {row}" for row in rows] + ["};"]
        return lines + [f"{c_type(kind)} {name}[{n}];" for name, (kind, n) in self._arrays.items()]

    def _place(self, value: Value) -> None:
        """Reuse the free array nearest in size, so that the stack does not grow with depth."""
        taken = set(self._homes.values())
        gaps = {
            name: abs(size - value.size)
            for name, (dtype, size) in self._arrays.items()
            if dtype == value.dtype and name not in taken
        }
        name = self._homes[value] = min(gaps, key=gaps.__getitem__, default=f"t{len(self._arrays)}")
        self._arrays[name] = value.dtype, max(value.size, self._arrays.get(name, ("", 1))[1])

    def _table(self, array: NDArray[Any]) -> str:
        return self._tables.setdefault((array.dtype.name, array.tobytes()), f"w{len(self._tables)}")

    def _item(self, view: View, further: tuple[int, int] | None = None) -> str:
        """The view's item at i0, i1, ..., and `at` along a further axis of (length, stride)."""
        counters = [f"i{axis}" for axis in range(len(view.shape))] + ["at"]
        length, stride = further or (1, 0)
        view = view._replace(shape=(*view.shape, length), strides=(*view.strides, stride))
        memory, offset, strides = view.value.memory, view.offset, view.strides
        if (known := _known(view)) is None:
            name = self._homes[view.value] if memory is None else self._names[memory]
        elif known.size == 1:
            return literal(known.item(), view.dtype)
        else:
            name, offset, strides = self._table(known), 0, dense_strides(known.shape)
        terms = [
            counter if step == 1 else f"{counter} * {step}"
            for counter, n, step in zip(counters, view.shape, strides, strict=True)
            if step and n > 1
        ]
        return f"{name}[{' + '.join(terms + [str(offset)] * bool(offset)) or 0}]"

    def _operands(self, views: Sequence[View]) -> str:
        pairs = (f"{name} = {self._item(view)}" for name, view in zip("abc", views, strict=False))
        return f"{c_type(views[0].dtype)} {', '.join(pairs)};"

    def _statement(self, statement: Statement) -> list[str]:
        op, (out, *given), indexed = statement
        axes = [axis for axis, n in enumerate(out.shape) if n > 1]
        if op in _REDUCTIONS:
            kept = [axis for axis in axes if out.strides[axis]]
            reduced = [axis for axis in axes if axis not in kept]
            product = op == "dot" and len(reduced) == 1 and self._product(statement, kept, *reduced)
            return product or loops(out.shape, kept, self._reduction(statement, reduced))
        if indexed is not None:
            to, source = (
                self._item(statement.views[at], indexed[1:] if at == indexed[0] else None)
                for at in (0, 2)
            )
            lines = [
                f"int64_t at = {self._item(given[0])};",
                f"if (at < 0 || at >= {indexed[1]}) return -1;",
                f"{to} {'+=' if op == 'scatter_add' else '='} {source};",
            ]
        elif op == "cumsum":
            axis = given[1].strides.index(1)
            before = self._item(out._replace(offset=out.offset - out.strides[axis]))
            lines = [f"{self._item(out)} = (i{axis} ? {before} : 0) + {self._item(given[0])};"]
        else:
            table = _FOR_FLOATS if out.dtype in (F32, F64) else _FOR_INTEGERS
            result = table[op].format(f="f" * (out.dtype == F32))
            lines = [self._operands(given)]
            lines += [f"if ({_FAULTS[op]}) return -1;"] if op in _FAULTS else []
            lines += [f"{self._item(out)} = ({c_type(out.dtype)})({result});"]
        return loops(out.shape, axes, lines)

    def _reduction(self, statement: Statement, reduced: list[int]) -> list[str]:
        op, (out, *given), _ = statement
        dtype, largest = given[0].dtype, op.endswith("max")
        start, step, result = "0", "total += a * b;" if op == "dot" else "total += a;", "total"
        if op not in ("sum", "dot"):
            ends = (2**63 - 1, -(2**63)) if dtype == I64 else (math.inf, -math.inf)
            start, better = literal(ends[largest], dtype), f"a {'<>'[largest]} total"
            # As in torch, the first NaN wins.
            better += "" if dtype == I64 else " || (a != a && total == total)"
            step = f"if ({better}) total = a;"
            if op.startswith("arg"):
                start, result = f"{start}; int at = 0", "at"
                step = f"if ({better}) {{ total = a; at = i{reduced[0]}; }}"
        return [
            f"{c_type(dtype)} total = {start};",
            *loops(out.shape, reduced, [self._operands(given), step]),
            f"{self._item(out)} = {result};",
        ]

    def _product(self, statement: Statement, kept: list[int], inner: int) -> list[str] | None:
        """Rows times a constant matrix, if that is what the statement is.

        The innermost loop is over the outputs, since a compiler may not vectorise a single sum.
        """
        out, x, weights = statement.views
        if _known(weights) is None:
            x, weights = weights, x
        columns = [axis for axis in kept if weights.strides[axis]]
        known, kind, depth = _known(weights), c_type(out.dtype), out.shape[inner]
        if known is None or _known(x) is not None:
            return None
        if not weights.strides[inner] or any(x.strides[axis] for axis in columns):
            return None
        matrix = np.moveaxis(known, inner, 0).reshape(depth, -1)
        matrix = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % _LANES)))
        table, width, whole = self._table(matrix), matrix.shape[1], depth - depth % _TERMS
        self._sums = max(self._sums, matrix[0].nbytes)

        def add(start: int, end: int, count: int) -> list[str]:
            factors = [x._replace(offset=x.offset + n * x.strides[inner]) for n in range(count)]
            body = [f"{kind} x{n} = {self._item(factor)};" for n, factor in enumerate(factors)]
            body += [f"const {kind} *w = {table} + i{inner} * {width};"]
            terms = _pairwise([f"x{n} * w[j + {n * width}]" for n in range(count)])
            body += [f"for (int j = 0; j < {width}; ++j) sums[j] += {terms};"]
            return block(
                f"for (int i{inner} = {start}; i{inner} < {end}; i{inner} += {count})", body
            )

        steps = dense_strides([out.shape[axis] for axis in columns])
        place = " + ".join(f"i{axis} * {n}" for axis, n in zip(columns, steps, strict=True))
        lines = [
            f"{kind} sums[{width}] = {{0}};",
            *(add(0, whole, _TERMS) if whole else []),
            *(add(whole, depth, depth - whole) if whole < depth else []),
            *loops(out.shape, columns, [f"{self._item(out)} = sums[{place or 0}];"]),
        ]
        return loops(out.shape, [axis for axis in kept if axis not in columns], lines)


def _known(view: View) -> NDArray[Any] | None:
    """A constant view's items, with the length 1 on each axis along which they repeat."""
    array = view.value.memory.array if view.value.memory else None
    if array is None:
        return None
    shape = [n if step else 1 for n, step in zip(view.shape, view.strides, strict=True)]
    strides = [step * array.itemsize for step in view.strides]
    return np.lib.stride_tricks.as_strided(array[view.offset :], shape, strides)


def _pairwise(terms: list[str]) -> str:
    half = len(terms) // 2
    return f"({_pairwise(terms[:half])} + {_pairwise(terms[half:])})" if half else terms[0]

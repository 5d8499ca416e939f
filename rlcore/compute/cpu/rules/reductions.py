"""Operators that reduce along axes, and products of matrices."""

import functools
import math
from typing import Any

from rlcore.compute.cpu.graph import I64, View
from rlcore.compute.cpu.rules.pointwise import flags, where
from rlcore.compute.cpu.rules.registry import Call, arithmetic, in_result_dtype, rule


def axes_of(x: View, dim: Any) -> list[int]:
    """No axis at all stands for every one."""
    named = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return [axis % len(x.shape) for axis in named] if x.shape else []


def reduced(op: str, dim: Any, *views: View) -> View:
    """The reduced axes stay, with the length 1."""
    return views[0].value.graph.reduce(op, axes_of(views[0], dim), *views)


def count_of(x: View, dim: Any) -> int:
    return math.prod(x.shape[axis] for axis in axes_of(x, dim))


def _plain(op: str, x: View, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> View:
    return reduced(op, dim, x)


for _op in ("sum", "amax", "amin"):
    in_result_dtype(_op)(functools.partial(_plain, _op))


@in_result_dtype()
def mean(x: View, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> View:
    return reduced("sum", dim, x) * (1 / count_of(x, dim))


def _quantified(op: str, call: Call, x: View, dim: Any = None, keepdim: bool = False) -> View:
    if dim == []:
        raise NotImplementedError
    return reduced(op, dim, flags(x, call.args[0]))


rule("any")(functools.partial(_quantified, "amax"))
rule("all", "_is_all_true")(functools.partial(_quantified, "amin"))


def _located(op: str, call: Call, x: View, dim: int | None = None, keepdim: bool = False) -> View:
    x = x.cast(arithmetic(x.dtype))
    return reduced(op, dim or 0, x.reshape([math.prod(x.shape)]) if dim is None else x)


def _extreme(which: str, call: Call, x: View, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, View):
        return call.view(x).apply(f"{which}imum", dim)
    values = reduced(f"a{which}", dim, call.view(x))
    return values if dim is None else (values, _located(f"arg{which}", call, x, dim))


for _op in ("max", "min"):
    rule(f"arg{_op}")(functools.partial(_located, f"arg{_op}"))
    rule(_op)(functools.partial(_extreme, _op))


@in_result_dtype()
def var(x: View, dim: Any = None, correction: float | None = None, keepdim: bool = False) -> View:
    freedom = count_of(x, dim) - (1 if correction is None else correction)
    if freedom <= 0 or isinstance(dim, bool):
        raise NotImplementedError
    centred = x - mean(x, dim)
    return reduced("dot", dim, centred, centred) * (1 / freedom)


@in_result_dtype()
def std(x: View, dim: Any = None, **options: Any) -> View:
    return var(x, dim, **options).apply("sqrt")


in_result_dtype("var_mean")(lambda x, dim=None, **options: (var(x, dim, **options), mean(x, dim)))
in_result_dtype("std_mean")(lambda x, dim=None, **options: (std(x, dim, **options), mean(x, dim)))


@in_result_dtype("linalg_vector_norm", "norm")
def norm(x: View, order: Any = 2, dim: Any = None, keepdim: Any = False, dtype: Any = None) -> View:
    if order in (2, None):
        return reduced("dot", dim, x, x).apply("sqrt")
    if order not in (1, math.inf):
        raise NotImplementedError
    return reduced("sum" if order == 1 else "amax", dim, x.apply("abs"))


@in_result_dtype()
def logsumexp(x: View, dim: Any, keepdim: bool = False) -> View:
    largest = reduced("amax", dim, x)
    largest = where(largest.apply("abs").apply("eq", math.inf), 0, largest)
    return reduced("sum", dim, (x - largest).apply("exp")).apply("log") + largest


@in_result_dtype("_softmax")
def softmax(x: View, dim: int, half_to_float: bool) -> View:
    powers = (x - reduced("amax", dim, x)).apply("exp")
    return powers * (1 / reduced("sum", dim, powers))


@in_result_dtype("_safe_softmax")
def softmax_or_zeros(x: View, dim: int, dtype: Any = None) -> View:
    return where(reduced("amax", dim, x).apply("eq", -math.inf), 0, softmax(x, dim, False))


@in_result_dtype("_log_softmax")
def log_softmax(x: View, dim: int, half_to_float: bool) -> View:
    shifted = x - reduced("amax", dim, x)
    return shifted - reduced("sum", dim, shifted.apply("exp")).apply("log")


@in_result_dtype("_softmax_backward_data")
def softmax_backward(gradient: View, output: View, dim: int, dtype: Any) -> View:
    return output * (gradient - reduced("dot", dim, gradient, output))


@in_result_dtype("_log_softmax_backward_data")
def log_softmax_backward(gradient: View, output: View, dim: int, dtype: Any) -> View:
    return output.apply("exp").apply("mul_add", -reduced("sum", dim, gradient), gradient)


@in_result_dtype()
def cumsum(x: View, dim: int, dtype: Any = None) -> View:
    return x.value.graph.cumsum(x, dim % len(x.shape)) if x.shape and x.shape[dim] > 1 else x


@in_result_dtype("mm", "bmm")
def matmul(a: View, b: View) -> View:
    """The statement's last three axes are the rows, the columns and the sum."""
    rank = len(b.shape)
    columns = b.permute([*range(rank - 2), rank - 1, rank - 2]).unsqueeze(-3)
    return a.value.graph.reduce("dot", [rank], a.unsqueeze(-2), columns).select(-1, 0)


@in_result_dtype("addmm", "baddbmm")
def addmm(bias: View, a: View, b: View, beta: float = 1, alpha: float = 1) -> View:
    if bias.dtype == I64:
        raise NotImplementedError
    product = matmul(a, b) * alpha
    return product + bias * beta if beta else product


in_result_dtype("mv")(lambda a, b: matmul(a, b.unsqueeze(1)))
in_result_dtype("dot", "vdot")(lambda a, b: reduced("dot", 0, a, b))

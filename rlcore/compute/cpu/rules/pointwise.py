"""Elementwise operators: arithmetic, comparisons, activations and their gradients."""

import functools
import math
from typing import Any

import torch

from rlcore.compute.cpu.graph import F32, I64, Operand, View
from rlcore.compute.cpu.rules.registry import Call, arithmetic, dtype_name, in_result_dtype, rule
from rlcore.compute.tracing import Ref


def where(flag: View, a: Operand, b: Operand) -> View:
    dtype = next((x.dtype for x in (a, b) if isinstance(x, View)), flag.dtype)
    return flag.value.graph.map("where", dtype, flag, a, b)


def above(x: View, bound: Operand) -> View:
    return x.value.graph.map("lt", x.dtype, bound, x)


def _primitive(op: str, x: View, *others: Operand) -> View:
    if x.dtype == I64 and op in ("floor", "trunc", "round"):
        return x
    return x.apply(op, *others)


for _op in (
    *("neg", "abs", "maximum", "minimum", "relu", "sqrt", "lerp", "floor", "trunc", "sin", "cos"),
    *("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf"),
):
    in_result_dtype(_op)(functools.partial(_primitive, _op))
in_result_dtype("tanh_backward")(functools.partial(_primitive, "tanh_gradient"))
in_result_dtype("sigmoid_backward")(functools.partial(_primitive, "sigmoid_gradient"))
in_result_dtype("clamp_min")(functools.partial(_primitive, "maximum"))
in_result_dtype("clamp_max")(functools.partial(_primitive, "minimum"))
in_result_dtype("mul")(lambda a, b: a * b)
in_result_dtype("sub")(lambda a, b, alpha=1: a - b * alpha)
in_result_dtype("rsub")(lambda a, b, alpha=1: b - a * alpha)
in_result_dtype("reciprocal")(lambda x: 1 / x)
in_result_dtype("rsqrt")(lambda x: 1 / x.apply("sqrt"))
in_result_dtype("ceil")(lambda x: -_primitive("floor", -x))
in_result_dtype("log2")(lambda x: x.apply("log") * (1 / math.log(2)))
in_result_dtype("sign", "sgn")(lambda x: above(x, 0) - x.apply("lt", 0))
in_result_dtype("addcmul")(lambda a, b, c, value=1: (b * value).apply("mul_add", c, a))
in_result_dtype("addcdiv")(lambda a, b, c, value=1: a + b * value / c)
in_result_dtype("hardshrink")(lambda x, lambd=0.5: x.apply("hardshrink", lambd))
in_result_dtype("hardtanh")(lambda x, low=-1, high=1: x.apply("clamp", low, high))
in_result_dtype("leaky_relu")(lambda x, slope=0.01: where(above(x, 0), x, x * slope))
in_result_dtype("_prelu_kernel")(lambda x, slope: where(above(x, 0), x, x * slope))
in_result_dtype("atanh")(lambda x: (x.apply("log1p") - (-x).apply("log1p")) * 0.5)
in_result_dtype("silu")(lambda x: x * x.apply("sigmoid"))


@rule()
def add(call: Call, a: Any, b: Any, alpha: float = 1) -> View:
    a, b = call.view(a), call.view(b) if isinstance(b, View) else b
    total = b.apply("mul_add", alpha, a) if isinstance(b, View) and alpha != 1 else a + b * alpha
    return total.apply("ne", 0) if call.stored == "bool" else total


@in_result_dtype("div", "true_divide")
def div(a: View, b: Operand, rounding_mode: str | None = None) -> View:
    if rounding_mode == "floor":
        return floor_divide(a, b)
    if rounding_mode is not None:
        raise NotImplementedError
    return a / b


@in_result_dtype()
def floor_divide(a: View, b: Operand) -> View:
    if a.dtype != I64:
        raise NotImplementedError
    return a.apply("floor_divide", b)


@in_result_dtype()
def remainder(a: View, b: Operand) -> View:
    return a - floor_divide(a, b) * b


@in_result_dtype("round")
def nearest(x: View, decimals: int = 0) -> View:
    if decimals:
        raise NotImplementedError
    return _primitive("round", x)


@in_result_dtype("pow")
def power(x: View, exponent: Operand) -> View:
    if not isinstance(exponent, View):
        if exponent in (1, 2, 3):
            return x if exponent == 1 else x * power(x, exponent - 1)
        if x.dtype != I64 and exponent in (0.5, -0.5, -1, -2):
            return 1 / power(x, -exponent) if exponent < 0 else x.apply("sqrt")
    if x.dtype == I64:
        raise NotImplementedError
    return x.apply("pow", exponent)


@in_result_dtype()
def clamp(x: View, min: Any = None, max: Any = None) -> View:
    if min is None or max is None:
        return x.apply("minimum", max) if min is None else x.apply("maximum", min)
    return x.apply("clamp", min, max)


@rule()
def nan_to_num(call: Call, x: View, nan: Any = None, high: Any = None, low: Any = None) -> View:
    if call.stored != x.dtype or x.dtype == I64:
        raise NotImplementedError
    limit = torch.finfo(getattr(torch, x.dtype)).max
    x = where(x.apply("eq", x), x, nan or 0)
    x = where(x.apply("eq", math.inf), limit if high is None else high, x)
    return where(x.apply("eq", -math.inf), -limit if low is None else low, x)


@in_result_dtype()
def xlogy(x: View, y: Operand) -> View:
    if not isinstance(y, View):
        raise NotImplementedError
    return where(x.apply("eq", 0) * y.apply("eq", y), 0, x * y.apply("log"))


def _compare(op: str, swapped: bool, call: Call, a: View, b: Operand) -> View:
    examples: list[Any] = [
        torch.empty(x.shape[:1], dtype=x.storage.dtype, device="meta") if isinstance(x, Ref) else x
        for x in call.args[:2]
    ]
    common = dtype_name(torch.result_type(*examples))
    # These are exact in float32, which is what a flag is most often wanted in.
    dtype = F32 if common in ("uint8", "int8", "int16") else arithmetic(common)
    return call.graph.map(op, dtype, *((b, a) if swapped else (a, b)))


for _name, _op in {"eq": "eq", "ne": "ne", "lt": "lt", "le": "le", "gt": "lt", "ge": "le"}.items():
    rule(_name)(functools.partial(_compare, _op, _name != _op))


def flags(x: View, traced: Ref) -> View:
    """1 where the tensor is not 0."""
    if traced.storage.dtype is torch.bool:
        return x.cast(F32)
    return x.cast(arithmetic(x.dtype)).apply("ne", 0).cast(F32)


def _logical(op: str, bitwise: bool, call: Call, a: View, b: Operand = 0) -> View:
    if bitwise and call.stored != "bool":
        raise NotImplementedError
    b = flags(b, call.args[1]) if isinstance(b, View) else bool(b)
    return flags(a, call.args[0]).apply(op, b)


for _name, _op in {"and": "mul", "or": "maximum", "xor": "ne", "not": "eq"}.items():
    rule(f"logical_{_name}")(functools.partial(_logical, _op, False))
    rule(f"bitwise_{_name}")(functools.partial(_logical, _op, True))


@rule()
def isnan(call: Call, x: View) -> View:
    x = x.cast(arithmetic(x.dtype))
    return x.apply("ne", x)


@rule()
def isinf(call: Call, x: View) -> View:
    if arithmetic(x.dtype) == I64:
        raise NotImplementedError
    return x.cast(arithmetic(x.dtype)).apply("abs").apply("eq", math.inf)


@rule("where")
def choose(call: Call, flag: View, a: Operand, b: Operand) -> View:
    return where(flags(flag, call.args[0]), call.view(a), call.view(b))


@rule()
def masked_fill(call: Call, x: View, mask: View, value: Operand) -> View:
    return where(mask, call.view(value), call.view(x))


@rule("_to_copy", "clone")
def converted(call: Call, x: View, **formats: Any) -> View:
    return flags(x, call.args[0]) if call.stored == "bool" else x


@rule()
def copy(call: Call, to: View, source: View, non_blocking: bool = False) -> View:
    return flags(source, call.args[1]) if call.stored == "bool" else source


def _filled(value: Any, call: Call, *args: Any, **formats: Any) -> View:
    return call.view(args[-1] if value is None else value)


rule("ones", "ones_like", "new_ones")(functools.partial(_filled, 1))
rule("full", "full_like", "new_full", "fill")(functools.partial(_filled, None))
rule("zeros", "zeros_like", "new_zeros", "zero", "empty", "empty_like", "new_empty")(
    functools.partial(_filled, 0)
)
rule("new_empty_strided")(functools.partial(_filled, 0))


@in_result_dtype()
def threshold_backward(gradient: View, x: View, threshold: float) -> View:
    return gradient.apply("relu_gradient", x - threshold)


@in_result_dtype()
def hardtanh_backward(gradient: View, x: View, low: float, high: float) -> View:
    return where(x.apply("le", low) + (-x).apply("le", -high), 0, gradient)


@in_result_dtype()
def leaky_relu_backward(gradient: View, x: View, slope: Operand, is_result: bool) -> View:
    return where(above(x, 0), gradient, gradient * slope)


@in_result_dtype("_prelu_kernel_backward")
def prelu_backward(gradient: View, x: View, slope: View) -> tuple[View, View]:
    return leaky_relu_backward(gradient, x, slope, False), where(above(x, 0), 0, gradient * x)


@in_result_dtype()
def silu_backward(gradient: View, x: View) -> View:
    return gradient.apply("silu_gradient", x, x.apply("sigmoid"))


@in_result_dtype()
def mish(x: View) -> View:
    return x * softplus(x).apply("tanh")


@in_result_dtype()
def mish_backward(gradient: View, x: View) -> View:
    gate = softplus(x).apply("tanh")
    return gradient * (gate + (x * x.apply("sigmoid")).apply("tanh_gradient", gate))


@in_result_dtype()
def elu(x: View, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> View:
    return where(above(x, 0), x * scale, (x * input_scale).apply("expm1") * (alpha * scale))


@in_result_dtype()
def elu_backward(
    gradient: View, alpha: float, scale: float, input_scale: float, is_result: bool, x: View
) -> View:
    below = x + alpha * scale if is_result else (x * input_scale).apply("exp") * (alpha * scale)
    return gradient * where(x.apply("le", 0), below * input_scale, scale)


@in_result_dtype()
def softplus(x: View, beta: float = 1, threshold: float = 20) -> View:
    return where(above(x * beta, threshold), x, (x * beta).apply("exp").apply("log1p") / beta)


@in_result_dtype()
def softplus_backward(gradient: View, x: View, beta: float, threshold: float) -> View:
    return where(above(x * beta, threshold), gradient, gradient * (x * beta).apply("sigmoid"))


@in_result_dtype()
def log_sigmoid_forward(x: View) -> tuple[View, View]:
    small = (-x.apply("abs")).apply("exp")
    return x.apply("minimum", 0) - small.apply("log1p"), small


@in_result_dtype()
def log_sigmoid_backward(gradient: View, x: View, small: View) -> View:
    return gradient * (-x).apply("sigmoid")


_CUBIC, _TANH_SCALE = 0.044715, math.sqrt(2 / math.pi)


def _gelu_gate(x: View, approximate: str) -> View:
    """Runs from -1 to 1."""
    if approximate == "none":
        return (x * math.sqrt(0.5)).apply("erf")
    return (x * (x * x).apply("mul_add", _CUBIC * _TANH_SCALE, _TANH_SCALE)).apply("tanh")


@in_result_dtype()
def gelu(x: View, approximate: str = "none") -> View:
    return x * _gelu_gate(x, approximate).apply("mul_add", 0.5, 0.5)


@in_result_dtype()
def gelu_backward(gradient: View, x: View, approximate: str = "none") -> View:
    gate = _gelu_gate(x, approximate)
    if approximate == "none":
        density = (x * x).apply("mul_add", -0.5, -0.5 * math.log(math.tau)).apply("exp")
    else:
        inner = (x * x).apply("mul_add", 1.5 * _CUBIC * _TANH_SCALE, 0.5 * _TANH_SCALE)
        density = inner.apply("tanh_gradient", gate)
    return gradient * x.apply("mul_add", density, gate.apply("mul_add", 0.5, 0.5))

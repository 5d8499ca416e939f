"""Normalisation, attention and losses, with their gradients."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from rlcore.compute.cpu.graph import I64, View
from rlcore.compute.cpu.rules.pointwise import log_sigmoid_forward, where
from rlcore.compute.cpu.rules.reductions import (
    count_of,
    logsumexp,
    matmul,
    mean,
    reduced,
    softmax,
    softmax_backward,
    var,
)
from rlcore.compute.cpu.rules.registry import Call, in_result_dtype, rule

_NONE, _MEAN, _SUM = range(3)


def _standardized(x: View, centre: View, scale: View) -> View:
    return (x - centre) * scale


def _affine(x: View, weight: View | None, bias: View | None) -> View:
    if weight is not None and bias is not None:
        return x.apply("mul_add", weight, bias)
    return x * (1 if weight is None else weight) + (0 if bias is None else bias)


def _through_statistics(gradient: View, standard: View, scale: View, axes: Sequence[int]) -> View:
    """The gradient of the input, where the mean and deviation along `axes` were its own."""
    along = reduced("dot", axes, gradient, standard) * (-1 / count_of(standard, axes))
    return gradient.apply("norm_gradient", standard, along, mean(gradient, axes), scale)


def _affine_gradients(
    gradient: View, standard: View, axes: Sequence[int], wanted: list[bool]
) -> list[View | None]:
    graph = gradient.value.graph
    return [
        graph.reduce("dot", axes, gradient, standard) if wanted[1] else None,
        graph.reduce("sum", axes, gradient) if wanted[2] else None,
    ]


@in_result_dtype()
def native_layer_norm(x: View, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    axes = range(len(x.shape) - len(shape), len(x.shape))
    centre, scale = mean(x, axes), 1 / (var(x, axes, 0) + eps).apply("sqrt")
    return _affine(_standardized(x, centre, scale), weight, bias), centre, scale


@in_result_dtype()
def native_layer_norm_backward(
    gradient: View, x: View, shape: list[int], centre: View, scale: View, weight: Any, *rest: Any
) -> Any:
    first, wanted, standard = len(x.shape) - len(shape), rest[1], _standardized(x, centre, scale)
    inner = _affine(gradient, weight, None)
    to_input = _through_statistics(inner, standard, scale, range(first, len(x.shape)))
    return to_input if wanted[0] else None, *_affine_gradients(
        gradient, standard, range(first), wanted
    )


@in_result_dtype()
def native_batch_norm(
    x: View, weight: Any, bias: Any, means: Any, variances: Any, *settings: Any
) -> Any:
    (training, momentum, eps), axes = settings, [0]
    if len(x.shape) > 2:
        raise NotImplementedError
    centre, variance = (mean(x, axes), var(x, axes, 0)) if training else (means, variances)
    scale, count = 1 / (variance + eps).apply("sqrt"), count_of(x, axes)
    results = [_affine(_standardized(x, centre, scale), weight, bias), centre, scale]
    if training and means is not None:
        results.append(means.apply("lerp", centre, momentum))
        results.append(variances.apply("lerp", variance * (count / (count - 1)), momentum))
    return results


@in_result_dtype()
def native_batch_norm_backward(gradient: View, x: View, weight: Any, *rest: Any) -> Any:
    means, variances, centre, scale, training, eps, wanted = rest
    if len(x.shape) > 2:
        raise NotImplementedError
    if not training:
        centre, scale = means, 1 / (variances + eps).apply("sqrt")
    standard, inner = _standardized(x, centre, scale), _affine(gradient, weight, None)
    to_input = _through_statistics(inner, standard, scale, [0]) if training else inner * scale
    return to_input if wanted[0] else None, *_affine_gradients(gradient, standard, [0], wanted)


def _by_group(vector: View | None, groups: int) -> Any:
    return None if vector is None else vector.reshape([groups, vector.shape[0] // groups, 1])


@in_result_dtype()
def native_group_norm(x: View, weight: Any, bias: Any, *sizes: Any) -> Any:
    rows, channels, places, groups, eps = sizes
    x = x.reshape([rows, groups, channels // groups, places])
    weight, bias = _by_group(weight, groups), _by_group(bias, groups)
    return native_layer_norm(x, [channels // groups, places], weight, bias, eps)


@in_result_dtype()
def native_group_norm_backward(
    gradient: View, x: View, centre: View, scale: View, weight: Any, *sizes: Any
) -> Any:
    rows, channels, places, groups, wanted = sizes
    gradient, x = (v.reshape([rows, groups, channels // groups, places]) for v in (gradient, x))
    centre, scale = (each.reshape([rows, groups, 1, 1]) for each in (centre, scale))
    standard, inner = (
        _standardized(x, centre, scale),
        _affine(gradient, _by_group(weight, groups), None),
    )
    to_input = _through_statistics(inner, standard, scale, [2, 3])
    return to_input if wanted[0] else None, *_affine_gradients(gradient, standard, [0, 3], wanted)


@in_result_dtype("_weight_norm_interface")
def weight_norm(direction: View, size: View, dim: int = 0) -> tuple[View, View]:
    others = [axis for axis in range(len(direction.shape)) if axis != dim]
    norms = direction.value.graph.reduce("dot", others, direction, direction).apply("sqrt")
    return direction * (size / norms), norms


@in_result_dtype("_weight_norm_interface_backward")
def weight_norm_backward(gradient: View, direction: View, size: View, norms: View, dim: int) -> Any:
    others = [axis for axis in range(len(direction.shape)) if axis != dim]
    along = direction.value.graph.reduce("dot", others, gradient, direction) / norms
    return (gradient - direction * (along / norms)) * (size / norms), along


def _attention_scores(query: View, key: View, dropout: float, causal: bool, options: Any) -> Any:
    if dropout or causal or options.get("attn_mask") is not None or query.shape[1] != key.shape[1]:
        raise NotImplementedError
    scale = options.get("scale") or query.shape[-1] ** -0.5
    return matmul(query, _transposed(key)) * scale, scale


def _transposed(x: View) -> View:
    return x.permute([0, 1, 3, 2])


@in_result_dtype("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    query: View, key: View, value: View, dropout: float = 0, causal: bool = False, **options: Any
) -> tuple[View, View]:
    scores, _ = _attention_scores(query, key, dropout, causal, options)
    return matmul(softmax(scores, -1, False), value), logsumexp(scores, -1)


@in_result_dtype("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    gradient: View, query: View, key: View, value: View, *rest: Any, **options: Any
) -> Any:
    scores, scale = _attention_scores(query, key, rest[2], rest[3], options)
    shares = softmax(scores, -1, False)
    to_scores = softmax_backward(matmul(gradient, _transposed(value)), shares, -1, None) * scale
    to_key, to_value = matmul(_transposed(to_scores), query), matmul(_transposed(shares), gradient)
    return matmul(to_scores, key), to_key, to_value


@in_result_dtype()
def binary_cross_entropy_with_logits(
    x: View, target: View, weight: Any = None, positive: Any = None, reduction: int = _MEAN
) -> View:
    if weight is not None or positive is not None:
        raise NotImplementedError
    return _loss((1 - target) * x - log_sigmoid_forward(x)[0], reduction)


def _loss(errors: View, reduction: int) -> View:
    return errors if reduction == _NONE else mean(errors) if reduction == _MEAN else _total(errors)


def _total(x: View) -> View:
    return reduced("sum", None, x)


def _share(gradient: View, errors: View, reduction: int) -> View:
    return gradient * (1 / math.prod(errors.shape)) if reduction == _MEAN else gradient


@in_result_dtype()
def mse_loss(x: View, target: View, reduction: int = _MEAN) -> View:
    return _loss((x - target) * (x - target), reduction)


@in_result_dtype()
def mse_loss_backward(gradient: View, x: View, target: View, reduction: int) -> View:
    return (x - target) * (_share(gradient, x - target, reduction) * 2)


def _huber(smooth: bool, x: View, target: View, reduction: int = _MEAN, delta: float = 1) -> View:
    if not delta:
        raise NotImplementedError
    size = (x - target).apply("abs")
    within = size.apply("minimum", delta)
    return _loss(within * within.apply("mul_add", -0.5, size) / (delta if smooth else 1), reduction)


def _huber_backward(
    smooth: bool, gradient: View, x: View, target: View, reduction: int, delta: float
) -> View:
    if not delta:
        raise NotImplementedError
    error = (x - target).apply("clamp", -delta, delta)
    return error * (_share(gradient, error, reduction) / (delta if smooth else 1))


for _name, _smooth in {"huber_loss": False, "smooth_l1_loss": True}.items():
    in_result_dtype(_name)(functools.partial(_huber, _smooth))
    in_result_dtype(f"{_name}_backward")(functools.partial(_huber_backward, _smooth))


def _labels(call: Call, x: View, target: View, weight: Any, ignored: int) -> tuple[View, View]:
    """Each row's class, shaped [B, 1], and whether the row counts."""
    if weight is not None or len(x.shape) != 2:
        raise NotImplementedError
    target = target.cast(I64).unsqueeze(1)
    counts = target.apply("ne", ignored)
    return target * counts, call.view(counts)


@rule()
def nll_loss_forward(
    call: Call, x: View, target: View, weight: Any, reduction: int, ignored: int
) -> tuple[View, View]:
    labels, counts = _labels(call, x, target, weight, ignored)
    errors = where(counts, -call.graph.gather(x, 1, labels), 0)
    if reduction == _NONE:
        return errors, call.view(0)
    return _total(errors) / (_total(counts) if reduction == _MEAN else 1), _total(counts)


@rule()
def nll_loss_backward(
    call: Call, gradient: View, x: View, target: View, weight: Any, *rest: Any
) -> View:
    reduction, ignored, total = rest
    labels, counts = _labels(call, x, target, weight, ignored)
    each = gradient.unsqueeze(-1) / (total if reduction == _MEAN else 1)
    zeros = call.view(0).expand(x.shape)
    return call.graph.scatter("scatter", zeros, 1, labels, where(counts, -each, 0))

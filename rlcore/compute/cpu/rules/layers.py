"""Normalisation layers and losses, with their gradients."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from rlcore.compute.cpu.graph import I64, View
from rlcore.compute.cpu.rules.pointwise import where
from rlcore.compute.cpu.rules.reductions import count_of, mean, reduced, var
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
    return (standard.apply("mul_add", along, gradient) - mean(gradient, axes)) * scale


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
    if not training or len(x.shape) > 2:
        raise NotImplementedError
    centre, variance = mean(x, axes), var(x, axes, 0)
    scale, count = 1 / (variance + eps).apply("sqrt"), count_of(x, axes)
    results = [_affine(_standardized(x, centre, scale), weight, bias), centre, scale]
    if means is not None:
        results.append(means.apply("lerp", centre, momentum))
        results.append(variances.apply("lerp", variance * (count / (count - 1)), momentum))
    return results


@in_result_dtype()
def native_batch_norm_backward(gradient: View, x: View, weight: Any, *rest: Any) -> Any:
    _, _, centre, scale, training, _, wanted = rest
    if not training or len(x.shape) > 2:
        raise NotImplementedError
    standard = _standardized(x, centre, scale)
    to_input = _through_statistics(_affine(gradient, weight, None), standard, scale, [0])
    return to_input if wanted[0] else None, *_affine_gradients(gradient, standard, [0], wanted)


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

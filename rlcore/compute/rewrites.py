"""Equivalent forms of the torch functions whose usual ones cannot be captured."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rlcore.compute import cells
from rlcore.compute.guards import Watcher
from rlcore.compute.tracing import Recorder

# These read a tensor's memory without going through an operator.
_RAW_READS = {"numpy", "tolist", "__array__", "__dlpack__", "__repr__", "__format__", "apply_"}
_RAW_READS |= {"__float__", "__int__", "__index__"}
# These read the tensors in a list that they are given in the same way.
_FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor", "new", "__getitem__", "__setitem__"}
_SCALED = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
_AUGMENTED: dict[str, Callable[..., Any]] = {
    "add_": torch.add,
    "sub_": torch.sub,
    "mul_": torch.mul,
    "div_": torch.div,
}
_AUGMENTED |= {"__idiv__": torch.div, "__itruediv__": torch.div, "pow_": torch.pow}


class Rewriter(TorchFunctionMode):
    def __init__(self, watcher: Watcher, recorder: Recorder) -> None:
        super().__init__()
        self._watcher, self._recorder = watcher, recorder

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if self._watcher.paused:
            return func(*args, **kwargs)
        if name in _RAW_READS:
            with self._recorder.reading(args[0], name):
                return func(*args, **kwargs)
        if name == "__set__" and func.__self__.__name__ == "data":
            self._watcher.refuse("replaces a tensor's data")
        if name == "item" and _called_by("torch.optim.optimizer"):
            # torch's optimisers take a tensor for their count of steps, as they do under compile.
            return args[0].double()
        if isinstance(kwargs.get(_SCALED.get(name.rstrip("_"), "")), Tensor):
            return _scaled(func, name.rstrip("_"), args, dict(kwargs))
        if name == "one_hot":
            return _one_hot(func, *args, **kwargs)
        if name == "lstm" and len(args) == 9 and isinstance(args[1], list | tuple):
            return _lstm(func, *args)
        if name in _FROM_LISTS:
            indices = args[1] if name.startswith("__") and isinstance(args[1], tuple) else args
            if any(map(_holds_tensors, (*indices, *kwargs.values()))):
                self._watcher.refuse(f"reads tensors' values in Python ({name})")
        if args and name in _AUGMENTED and any(args[0] is rate for _, rate in self._watcher.rates):
            # It stands for a float, which `*=` does not change in place.
            return _AUGMENTED[name](*args)
        return func(*args, **kwargs)


def _called_by(module: str) -> bool:
    return bool(sys._getframe(2).f_globals.get("__name__") == module)


def _holds_tensors(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(
        isinstance(part, Tensor) or _holds_tensors(part) for part in value
    )


def _scaled(
    func: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The factor goes into an operand, since as a keyword it would be read in Python."""
    factor = kwargs.pop(_SCALED[name])
    return func(args[0], args[1] * factor, *args[2:], **kwargs)


def _one_hot(func: Callable[..., Any], tensor: Tensor, num_classes: int = -1) -> Any:
    if num_classes < 0 or tensor.dtype != torch.int64:
        return func(tensor, num_classes)
    return tensor.new_zeros(*tensor.shape, num_classes).scatter_(-1, tensor[..., None], 1)


def _lstm(func: Callable[..., Any], x: Tensor, state: Any, weights: Any, *settings: Any) -> Any:
    """Step by step, and not as one call of oneDNN."""
    biased, layers, dropout, training, bidirectional, batch_first = settings
    each = 4 if biased else 2
    if not x.is_cpu or bidirectional or (dropout and training) or len(weights) != layers * each:
        return func(x, state, weights, *settings)
    x, last = x.transpose(0, 1) if batch_first else x, []
    for layer, (output, cell) in enumerate(zip(*state, strict=True)):
        to_input, to_state, *biases = weights[layer * each : (layer + 1) * each]
        outputs = []
        for driven in functional.linear(x, to_input, biases[0] + biases[1] if biased else None):
            output, cell = cells.lstm(driven, output, cell, to_state)
            outputs.append(output)
        x = torch.stack(outputs)
        last.append((output, cell))
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*last, strict=True))

"""The multi-layer perceptron, and ensembles of them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlcore import _core, checks, kernels
from rlcore.configs import Activation

ACTIVATIONS = {"tanh": torch.tanh, "relu": torch.relu}
# Past this width torch's own products are the faster.
_WIDEST_NATIVE = 512


class MLP(nn.Module):
    """Linear layers of the given `sizes`, input first, with `activation` between them.

    With an `output_gain` the weights are orthogonal, the last layer's scaled by it, and the biases
    are zero. Without one, the layers start as torch's do. On a CPU in float32, a native kernel runs
    the whole forward pass, and another the backward.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Activation = "tanh",
        output_gain: float | None = None,
    ) -> None:
        super().__init__()
        checks.one_of("activation", activation, ACTIVATIONS)
        if len(sizes) < 2:
            raise ValueError(f"sizes is {sizes!r}, expected at least an input and an output size")
        self.activation = activation
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
        self.layers = nn.ModuleList(layers)
        if output_gain is not None:
            for layer in layers:
                nn.init.orthogonal_(layer.weight, output_gain if layer is layers[-1] else 2**0.5)
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        native = self._kernel()
        if native is not None and native.takes(x):
            return native.run(x, True)
        activate = ACTIVATIONS[self.activation]
        *hidden, last = self.layers
        for layer in hidden:
            x = activate(layer(x))
        return last(x)  # type: ignore[no-any-return]

    def is_native(self) -> bool:
        """Whether the kernels would run it now."""
        return self._kernel() is not None

    def _kernel(self) -> "_Native | None":
        return kernels.kernel_for(self, lambda: _Native.of([self], ()))

    def native(self) -> _core.Net:
        """The kernels' view of the parameters."""
        parameters = list(self.parameters())
        if (
            len(parameters) != 2 * len(self.layers)
            or max(max(p.shape) for p in parameters) > _WIDEST_NATIVE
        ):
            raise kernels.UnsuitedError
        return _core.Net(tuple(map(kernels.view, parameters)), self.activation == "tanh")


class Ensemble(nn.Module):
    """`count` MLPs on the same input, such as twin critics. The output is [count, ..., outputs]."""

    def __init__(self, count: int, sizes: Sequence[int], activation: Activation = "tanh") -> None:
        super().__init__()
        self.members = nn.ModuleList(
            MLP(sizes, activation) for _ in range(checks.integer("count", count))
        )

    def forward(self, x: Tensor, *, train_weights: bool = True) -> Tensor:
        """`train_weights=False` passes gradients to `x` alone."""
        members: list[Any] = list(self.members)
        native = kernels.kernel_for(self, lambda: _Native.of(members, (len(members),)))
        if native is not None and native.takes(x):
            return native.run(x, train_weights)
        if train_weights:
            return torch.stack([member(x) for member in members])
        frozen = [{name: p.detach() for name, p in m.named_parameters()} for m in members]
        return torch.stack(
            [
                torch.func.functional_call(m, weights, x)
                for m, weights in zip(members, frozen, strict=True)
            ]
        )


class _Native(NamedTuple):
    nets: list[_core.Net]
    parameters: list[Tensor]
    activation: str
    leading: tuple[int, ...]

    @classmethod
    def of(cls, members: list[MLP], leading: tuple[int, ...]) -> "_Native":
        if any(type(m) is not MLP for m in members):
            raise kernels.UnsuitedError
        if len({(m.activation, *(p.shape for p in m.parameters())) for m in members}) > 1:
            raise kernels.UnsuitedError
        parameters: list[Tensor] = [p for member in members for p in member.parameters()]
        return cls(
            [member.native() for member in members], parameters, members[0].activation, leading
        )

    def takes(self, x: Tensor) -> bool:
        return (
            kernels.is_plain(x) and x.numel() > 0 and x.shape[-1:] == self.parameters[0].shape[1:]
        )

    def run(self, x: Tensor, train_weights: bool) -> Tensor:
        if torch.is_grad_enabled():
            parameters = self.parameters if train_weights else [p.detach() for p in self.parameters]
            if x.requires_grad or any(p.requires_grad for p in parameters):
                return _Pass.apply(self, x, *parameters)  # type: ignore[no-any-return, no-untyped-call]
        return self.shaped(_core.forward(self.nets, _rows(x)), x)

    def shaped(self, output: Any, x: Tensor) -> Tensor:
        return torch.from_numpy(output.reshape(*self.leading, *x.shape[:-1], output.shape[-1]))

    def in_torch(self, x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        each, outputs = len(parameters) // len(self.nets), []
        for start in range(0, len(parameters), each):
            value = x
            for at in range(start, start + each, 2):
                value = ACTIVATIONS[self.activation](value) if at > start else value
                value = nn.functional.linear(value, parameters[at], parameters[at + 1])
            outputs.append(value)
        return torch.stack(outputs) if self.leading else outputs[0]


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, native: _Native, x: Tensor, *parameters: Tensor) -> Tensor:
        output, ctx.kept = _core.forward_and_keep(native.nets, _rows(x))
        ctx.native = native
        ctx.save_for_backward(x, *parameters)
        return native.shaped(output, x)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (x, *parameters), (_, *needed) = ctx.saved_tensors, ctx.needs_input_grad
        differentiable = torch.is_grad_enabled()
        if (
            differentiable
            or not kernels.usable()
            or torch._C._functorch.is_legacy_batchedtensor(slope)
        ):
            with torch.enable_grad():
                # Aliases, so that this stops at them even where x itself came from the parameters.
                x, *parameters = inputs = [each.view_as(each) for each in (x, *parameters)]
                output = ctx.native.in_torch(x, parameters)
            wanted = [each for each, need in zip(inputs, needed, strict=True) if need]
            found = iter(torch.autograd.grad(output, wanted, slope, create_graph=differentiable))
            return None, *(next(found) if need else None for need in needed)

        to_input, flat = ctx.kept.backward(kernels.array(slope), needed[0], any(needed[1:]))
        gradients: list[Tensor | None] = [None] * len(parameters)
        if flat is not None:
            flat, end = flat.ravel(), 0
            for index, parameter in enumerate(parameters):
                start, end = end, end + parameter.numel()
                gradients[index] = torch.from_numpy(flat[start:end].reshape(parameter.shape))
        return None, torch.from_numpy(to_input.reshape(x.shape)) if needed[0] else None, *gradients


def _rows(x: Tensor) -> Any:
    return kernels.array(x).reshape(-1, x.shape[-1])

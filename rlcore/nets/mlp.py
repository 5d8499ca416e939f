"""The multi-layer perceptron, and ensembles of them."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlcore.base import checks
from rlcore.configs import Activation

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "silu": functional.silu,
}


class MLP(nn.Module):
    """Linear layers of the given `sizes`, input first, with `activation` between them.

    With an `output_gain` the weights are orthogonal, the last layer's scaled by it, and the biases
    are zero. Without one, the layers start as torch's do. `layer_norm` precedes each activation.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Activation = "tanh",
        output_gain: float | None = None,
        *,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        checks.one_of("activation", activation, ACTIVATIONS)
        if len(sizes) < 2:
            raise ValueError(f"sizes is {sizes!r}, expected at least an input and an output size")
        self.activation = activation
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
        self.layers = nn.ModuleList(layers)
        self.norms = nn.ModuleList(map(nn.LayerNorm, sizes[1:-1])) if layer_norm else None
        if output_gain is not None:
            for layer in layers:
                nn.init.orthogonal_(layer.weight, output_gain if layer is layers[-1] else 2**0.5)
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        activate = ACTIVATIONS[self.activation]
        *hidden, last = self.layers
        for at, layer in enumerate(hidden):
            x = activate(layer(x) if self.norms is None else self.norms[at](layer(x)))
        return last(x)  # type: ignore[no-any-return]


class Ensemble(nn.Module):
    """`count` MLPs on the same input, such as twin critics. The output is [count, ..., outputs]."""

    def __init__(
        self,
        count: int,
        sizes: Sequence[int],
        activation: Activation = "tanh",
        *,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            MLP(sizes, activation, layer_norm=layer_norm)
            for _ in range(checks.integer("count", count))
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self.members])

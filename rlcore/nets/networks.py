"""Encoders joined to the layers that follow them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlcore.configs import Activation
from rlcore.data.nest import Nest
from rlcore.data.spec import Space
from rlcore.nets.encoders import EncoderFactory, build_encoder
from rlcore.nets.images import ImageSettings
from rlcore.nets.mlp import MLP, Ensemble


@dataclass(frozen=True)
class NetworkSpec:
    """What all of a learner's networks are built from."""

    space: Space
    net: EncoderFactory | None
    hidden: tuple[int, ...]
    activation: Activation
    images: ImageSettings

    def encoder(self) -> tuple[nn.Module, int]:
        return build_encoder(self.space, self.net, self.images)


class Network(nn.Module):
    """An encoder of prepared observations, then an MLP to `outputs` numbers."""

    def __init__(
        self, network_spec: NetworkSpec, outputs: int, output_gain: float | None = None
    ) -> None:
        super().__init__()
        self.images, (self.encoder, features) = network_spec.images, network_spec.encoder()
        self.head = MLP(
            (features, *network_spec.hidden, outputs), network_spec.activation, output_gain
        )

    def forward(self, inputs: Nest) -> Tensor:
        return through(self.head, self.encoder(inputs))


class Critics(nn.Module):
    """Twin estimates [2, B] of the value of actions [B, A] in prepared observations."""

    def __init__(self, network_spec: NetworkSpec, action_size: int) -> None:
        super().__init__()
        self.encoder, features = network_spec.encoder()
        self.heads = Ensemble(
            2, (features + action_size, *network_spec.hidden, 1), network_spec.activation
        )

    def forward(self, inputs: Nest, action: Tensor) -> Tensor:
        joined = torch.cat([self.encoder(inputs), action], 1)
        return through(self.heads, joined).squeeze(2)


def in_dtype_of(module: nn.Module, features: Tensor) -> Tensor:
    return features.to(next(module.parameters()).dtype)


def through(module: nn.Module, features: Tensor) -> Tensor:
    """Run a module in and out in its weights' dtype, so that losses stay precise under autocast."""
    features = in_dtype_of(module, features)
    return module(features).to(features.dtype)  # type: ignore[no-any-return]

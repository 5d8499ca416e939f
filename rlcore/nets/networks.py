"""Encoders joined to the layers that follow them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from rlcore.compute.guards import Unwatched
from rlcore.configs import Activation
from rlcore.data.nest import Nest
from rlcore.data.spec import Space
from rlcore.nets.action_scale import ActionScale
from rlcore.nets.encoders import EncoderFactory, build_encoder
from rlcore.nets.images import ImageSettings
from rlcore.nets.mlp import MLP, Ensemble

_FEATURES_PER_AXIS, _LARGEST_GAIN = 3, 8
_TOWARDS_HIGHER = 0.25


@dataclass(frozen=True)
class NetworkSpec(Unwatched):
    """What all of a learner's networks are built from."""

    space: Space
    net: EncoderFactory | None
    hidden: tuple[int, ...]
    activation: Activation
    images: ImageSettings
    layer_norm: bool = False
    plain_spaces: bool = False
    privileged: Space | None = None
    """The part of an observation that only a critic reads. Its inputs are then a pair."""

    def encoder(self) -> tuple[nn.Module, int]:
        """A new encoder, and how many features it gives."""
        encoder, features = build_encoder(self.space, self.net, self.images, self.plain_spaces)
        if self.privileged is None:
            return encoder, features
        second, more = build_encoder(self.privileged, None, self.images, self.plain_spaces)
        return _SideBySide([encoder, second]), features + more

    def without_net(self) -> Self:
        """The spec as a network keeps it, which can be pickled whatever function `net` is."""
        return dataclasses.replace(self, net=None)

    def mlp(self, sizes: Sequence[int], output_gain: float | None = None) -> MLP:
        return MLP(sizes, self.activation, output_gain, layer_norm=self.layer_norm)


class _SideBySide(nn.ModuleList):
    def forward(self, inputs: tuple[Nest, ...]) -> Tensor:
        return torch.cat([encoder(own) for encoder, own in zip(self, inputs, strict=True)], 1)


class Network(nn.Module):
    """An encoder of prepared observations, then an MLP to `outputs` numbers."""

    def __init__(self, spec: NetworkSpec, outputs: int, output_gain: float | None = None) -> None:
        super().__init__()
        self.spec, (self.encoder, features) = spec.without_net(), spec.encoder()
        self.head = spec.mlp((features, *spec.hidden, outputs), output_gain)
        self.action_scale: ActionScale | None = None

    def forward(self, inputs: Nest) -> Tensor:
        output = through(self.head, self.encoder(inputs))
        return output if self.action_scale is None else self.action_scale.spread(output)


class Critics(nn.Module):
    """Twin estimates [2, B] of the value of actions [B, A] in prepared observations.

    With `choices` they take no actions, and give [2, B, choices]. `normalized` is the config's
    `critic` of that name.
    """

    def __init__(
        self, spec: NetworkSpec, action_size: int = 0, *, choices: int = 1, normalized: bool = False
    ) -> None:
        super().__init__()
        self.encoder, features = spec.encoder()
        sizes = (features + action_size, *spec.hidden, choices)
        self.heads = Ensemble(2, sizes, spec.activation, layer_norm=spec.layer_norm or normalized)
        # Among many features an action would be lost, and the actor would follow noise.
        gain = features / (_FEATURES_PER_AXIS * max(action_size, 1)) if normalized else 1
        self._action_gain, self._normalized = min(max(gain, 1), _LARGEST_GAIN), normalized

    def cautious(self, values: Tensor) -> Tensor:
        """One estimate from the twins' [2, ...], lowered against their errors' being sought out."""
        first, second = values
        lower = torch.minimum(first, second)
        return lower + _TOWARDS_HIGHER * (first - second).abs() if self._normalized else lower

    def forward(self, inputs: Nest, action: Tensor | None = None) -> Tensor:
        if action is None:
            return through(self.heads, self.encoder(inputs))
        joined = torch.cat([self.encoder(inputs), action * self._action_gain], 1)
        return through(self.heads, joined).squeeze(2)


def critic_head(spec: NetworkSpec, features: int, hidden: Sequence[int]) -> nn.Module:
    """A value from features that a critic shares with its actor, and from any privileged inputs."""
    if spec.privileged is None:
        return spec.mlp((features, *hidden, 1), 1.0)
    encoder, more = build_encoder(spec.privileged, None, spec.images, spec.plain_spaces)
    return nn.Sequential(
        _SideBySide([nn.Identity(), encoder]), spec.mlp((features + more, *hidden, 1), 1.0)
    )


def in_dtype_of(module: nn.Module, features: Tensor) -> Tensor:
    return features.to(next(module.parameters()).dtype)


def through(module: nn.Module, features: Tensor) -> Tensor:
    """Run a module in and out in its weights' dtype, so that losses stay precise under autocast."""
    features = in_dtype_of(module, features)
    return module(features).to(features.dtype)  # type: ignore[no-any-return]

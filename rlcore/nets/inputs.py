"""From raw observations to what a network reads."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlcore import _core, kernels
from rlcore.configs import Activation
from rlcore.nest import Nest, leaves, map_leaves
from rlcore.nets.mlp import MLP, Ensemble
from rlcore.nets.normalizer import Normalizer
from rlcore.spec import Space, integer_bounds, leaf_spaces

EncoderFactory: TypeAlias = Callable[[], nn.Module]

_CLIP = 10.0


def to_tensors(nest: Nest, device: torch.device) -> Nest:
    """Arrays as tensors on `device`, sharing memory where torch can."""

    def convert(leaf: Any) -> Tensor:
        if not isinstance(leaf, Tensor):
            leaf = np.asarray(leaf)
            shareable = leaf.flags.c_contiguous and leaf.flags.writeable
            leaf = torch.from_numpy(leaf if shareable else leaf.copy())
        return leaf.to(device)  # type: ignore[no-any-return]

    return map_leaves(convert, nest)


class Inputs(nn.Module):
    """Keeps the nesting, and makes Box leaves float32 and the others int64.

    With `normalize`, Box leaves are also standardised and clipped to 10 deviations.
    """

    def __init__(self, space: Space, normalize: bool) -> None:
        super().__init__()
        self.spaces = leaf_spaces(space)
        boxes = [leaf for leaf in leaves(self.spaces) if isinstance(leaf, spaces.Box)]
        self._normalizers = [Normalizer(box.shape) for box in boxes] if normalize else []
        self.normalizers = nn.ModuleList(self._normalizers)

    def forward(self, obs: Nest) -> Nest:
        normalizers = iter(self._normalizers)

        def prepare(space: Space, leaf: Tensor) -> Tensor:
            if not isinstance(space, spaces.Box):
                return leaf.long()
            normalizer = next(normalizers, None)
            return (
                leaf.float()
                if normalizer is None
                else normalizer(leaf).float().clamp(-_CLIP, _CLIP)
            )

        return map_leaves(prepare, self.spaces, obs)

    def native(self) -> _core.Scaler:
        """The same for the kernels, which take observations that are one array of floats."""
        space = self.spaces
        if not isinstance(space, spaces.Box) or space.dtype not in (np.float32, np.float64):
            raise kernels.UnsuitedError
        return (
            self._normalizers[0].native() if self._normalizers else _core.Scaler(space.low.size, ())
        )

    def update(self, obs: Nest) -> None:
        """Move the statistics towards raw observations shaped [B, ...]."""
        normalizers = iter(self._normalizers)

        def take_in(space: Space, leaf: Tensor) -> None:
            if isinstance(space, spaces.Box) and (normalizer := next(normalizers, None)):
                normalizer.update(leaf)

        map_leaves(take_in, self.spaces, obs)


class Flatten(nn.Module):
    """The default encoder: every leaf side by side in [B, F], the categorical ones one-hot."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self._spaces = list(leaves(leaf_spaces(space)))
        self._coders = [
            _OneHot(leaf) if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete) else None
            for leaf in self._spaces
        ]
        self.coders = nn.ModuleList(coder for coder in self._coders if coder)

    def forward(self, inputs: Nest) -> Tensor:
        parts = []
        for leaf, space, coder in zip(leaves(inputs), self._spaces, self._coders, strict=True):
            flat = leaf if leaf.dim() == 2 else leaf.reshape(leaf.shape[0], math.prod(space.shape))
            parts.append(coder(flat) if coder else flat.float())
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class _OneHot(nn.Module):
    offsets: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        low, high = map(np.ravel, integer_bounds(space) or ())
        sizes = high - low + 1
        self._width = int(sizes.sum())
        self.register_buffer(
            "offsets", torch.tensor(sizes.cumsum() - sizes - low), persistent=False
        )

    def forward(self, values: Tensor) -> Tensor:
        # torch's own one_hot reads the largest value on the host.
        coded = torch.zeros(values.shape[0], self._width, device=values.device)
        return coded.scatter_(1, values + self.offsets, 1.0)


class Network(nn.Module):
    """An encoder of prepared observations, then an MLP to `outputs` numbers."""

    def __init__(
        self,
        space: Space,
        outputs: int,
        *,
        net: EncoderFactory | None = None,
        hidden: tuple[int, ...] = (64, 64),
        activation: Activation = "tanh",
        output_gain: float | None = None,
    ) -> None:
        super().__init__()
        self.encoder, features = _encoder(space, net)
        self.head = MLP((features, *hidden, outputs), activation, output_gain)

    def native(self) -> _core.Net:
        """The kernels' view of it, which has no place for an encoder that learns."""
        if type(self.encoder) is not Flatten or type(self.head) is not MLP:
            raise kernels.UnsuitedError
        return self.head.native()

    def forward(self, inputs: Nest) -> Tensor:
        return self.head(_in_dtype_of(self.head, self.encoder(inputs)))  # type: ignore[no-any-return]


class Critics(nn.Module):
    """Twin estimates [2, B] of the value of actions [B, A] in prepared observations."""

    def __init__(
        self,
        space: Space,
        action_size: int,
        *,
        net: EncoderFactory | None,
        hidden: tuple[int, ...],
        activation: Activation,
    ) -> None:
        super().__init__()
        self.encoder, features = _encoder(space, net)
        self.heads = Ensemble(2, (features + action_size, *hidden, 1), activation)

    def native(self) -> list[_core.Net]:
        if type(self.encoder) is not Flatten or type(self.heads) is not Ensemble:
            raise kernels.UnsuitedError
        members: list[Any] = list(self.heads.members)
        return [member.native() for member in members]

    def forward(self, inputs: Nest, action: Tensor, *, train_weights: bool = True) -> Tensor:
        joined = _in_dtype_of(self.heads, torch.cat([self.encoder(inputs), action], 1))
        return self.heads(joined, train_weights=train_weights).squeeze(2)  # type: ignore[no-any-return]


def _in_dtype_of(module: nn.Module, features: Tensor) -> Tensor:
    return features.to(next(module.parameters()).dtype)


def _encoder(space: Space, net: EncoderFactory | None) -> tuple[nn.Module, int]:
    """The user's encoder or the default, and how many features it gives."""
    if isinstance(net, nn.Module) or not (net is None or callable(net)):
        raise TypeError(f"net is {type(net).__name__}, expected a function that builds a module")
    encoder = Flatten(space) if net is None else net()

    def example(leaf: Space) -> Tensor:
        low, _ = integer_bounds(leaf) or (np.float32(0), None)
        return torch.tensor(np.broadcast_to(low, (2, *(leaf.shape or ()))))

    if not isinstance(encoder, nn.Module):
        raise TypeError(f"net returned {encoder!r}, expected a torch module")
    with torch.no_grad():
        features = encoder.eval()(map_leaves(example, leaf_spaces(space)))
    if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 2:
        came = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise ValueError(f"net's module gave {came} for 2 observations, expected (2, features)")
    return encoder, features.shape[1]

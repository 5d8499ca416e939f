"""Encoders, which turn prepared observations into a row of features each."""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from rlcore.data.nest import Nest, leaves, map_leaves
from rlcore.data.spec import Space, integer_bounds, leaf_spaces
from rlcore.nets.images import ImageReader, ImageSettings, is_image

EncoderFactory: TypeAlias = Callable[[], nn.Module]

# The filters, kernel and stride of each layer, by the shortest side that they are for.
_CONVOLUTIONS = {36: ((32, 8, 4), (64, 4, 2), (64, 3, 1)), 12: ((16, 3, 2), (32, 3, 2))}
_MOST_ONE_HOT, _MOST_TABLE_ROWS, _EMBEDDING_SIZE = 512, 4096, 32


class StockEncoder(nn.Module):
    """Every leaf side by side: categories one-hot or embedded, all but small images through a CNN.

    `plain` is the config's `plain_spaces`.
    """

    def __init__(
        self, space: Space, images: ImageSettings, plain: bool = False, *, convolve: bool = True
    ) -> None:
        super().__init__()

        def coder(leaf: Space) -> nn.Module | None:
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                low, high = map(np.ravel, integer_bounds(leaf) or ())
                few = plain or (high - low < _MOST_ONE_HOT).all()
                return (_OneHot if few else _Embedding)(low, high - low + 1)
            convolves = convolve and is_image(leaf)
            return _cnn(ImageReader(leaf, images).shape, plain) if convolves else None

        found = [coder(leaf) for leaf in leaves(leaf_spaces(space))]
        self._coded = [each is not None for each in found]
        self.coders = nn.ModuleList(each for each in found if each is not None)

    def forward(self, inputs: Nest) -> Tensor:
        coders = iter(self.coders)
        parts = [
            next(coders)(leaf) if coded else _rows(leaf).float()
            for leaf, coded in zip(leaves(inputs), self._coded, strict=True)
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class _OneHot(nn.Module):
    offsets: Tensor

    def __init__(self, low: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
        super().__init__()
        self._width = int(sizes.sum())
        self.register_buffer(
            "offsets", torch.tensor(sizes.cumsum() - sizes - low), persistent=False
        )

    def forward(self, values: Tensor) -> Tensor:
        # torch's own one_hot reads the largest value on the host.
        coded = torch.zeros(values.shape[0], self._width, device=values.device)
        return coded.scatter_(1, _rows(values) + self.offsets, 1.0)


class _Embedding(nn.Module):
    """A learned vector for each axis: the sum of one for each of its value's digits in base 4,096.

    One row for every value would have each step of the optimiser go through them all.
    """

    def __init__(self, low: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
        super().__init__()
        self._low, self.tables = low.tolist(), nn.ModuleList()
        for size in sizes.tolist():
            self.tables.append(digits := nn.ModuleList())
            while size > 1 or not digits:
                digits.append(nn.Embedding(min(size, _MOST_TABLE_ROWS), _EMBEDDING_SIZE))
                size = -(-size // _MOST_TABLE_ROWS)

    def forward(self, values: Tensor) -> Tensor:
        vectors = []
        digits: Any
        for value, low, digits in zip(_rows(values).unbind(1), self._low, self.tables, strict=True):
            rest, total = value - low, 0
            for table in digits:
                rest, total = rest // _MOST_TABLE_ROWS, total + table(rest % _MOST_TABLE_ROWS)
            vectors.append(total)
        return torch.cat(vectors, 1)  # type: ignore[arg-type]


class _Convolutions(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        # The layout that oneDNN and cuDNN work in.
        return super().forward(input.contiguous(memory_format=torch.channels_last))  # type: ignore[no-any-return, no-untyped-call]


def _cnn(shape: tuple[int, ...], plain: bool) -> nn.Module | None:
    (depth, *sides), layers = shape, list[nn.Module]()
    fitting = (plan for side, plan in _CONVOLUTIONS.items() if min(shape[1:]) >= side)
    for filters, kernel, stride in next(fitting, ()):
        least = 1 if (kernel, stride) == (3, 2) else 0
        pads = [least if plain else _padding(side, kernel, stride, least) for side in sides]
        layers += [nn.Conv2d(depth, filters, kernel, stride, (pads[0], pads[1])), nn.ReLU()]
        sides = [
            (side + 2 * pad - kernel) // stride + 1 for side, pad in zip(sides, pads, strict=True)
        ]
        depth = filters
    return _Convolutions(*layers, nn.Flatten()) if layers else None


def _padding(side: int, kernel: int, stride: int, least: int) -> int:
    """The least with which the stride leaves nothing but padding unread at the far edge."""
    return next(pad for pad in itertools.count(least) if (side + 2 * pad - kernel) % stride <= pad)


def _rows(leaf: Tensor) -> Tensor:
    return leaf if leaf.dim() == 2 else leaf.reshape(leaf.shape[0], math.prod(leaf.shape[1:]))


def build_encoder(
    space: Space, net: EncoderFactory | None, images: ImageSettings, plain: bool
) -> tuple[nn.Module, int]:
    """The user's encoder or the stock one, and how many features it gives."""
    if isinstance(net, nn.Module) or not (net is None or callable(net)):
        raise TypeError(f"net is {type(net).__name__}, expected a function that builds a module")
    encoder = StockEncoder(space, images, plain) if net is None else net()
    if not isinstance(encoder, nn.Module):
        raise TypeError(f"net returned {encoder!r}, expected a torch module")
    # The learner moves it to its own device, along with the rest.
    return encoder.cpu(), count_features(encoder, space, images)


def count_features(encoder: nn.Module, space: Space, images: ImageSettings) -> int:
    def example(leaf: Space) -> Tensor:
        low, _ = integer_bounds(leaf) or (np.float32(0), None)
        shape = ImageReader(leaf, images).shape if is_image(leaf) else leaf.shape
        return torch.tensor(np.broadcast_to(low, (2, *(shape or ()))))

    modes = {part: part.training for part in encoder.modules()}
    with torch.no_grad():
        features = encoder.eval()(map_leaves(example, leaf_spaces(space)))
    for part, training in modes.items():
        part.training = training
    if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 2:
        came = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise ValueError(f"net's module gave {came} for 2 observations, expected (2, features)")
    return features.shape[1]

"""How uint8 arrays are read as pictures."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlcore.compute import ranks
from rlcore.configs import Channels
from rlcore.data.spec import Space
from rlcore.nets.normalizer import Precise


@dataclass(frozen=True)
class ImageSettings:
    """The settings of the same names in a learner's config."""

    pixel_scale: float | None = None
    channels: Channels = "auto"
    categories: tuple[int, ...] = ()
    stretch: bool = False
    """Without a `pixel_scale`, 0 to 1 is the range of the pixels seen, and not of the space."""


def is_image(space: Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and 2 <= len(space.shape) <= 4


class ImageReader(Precise):
    """Turns a batch of one image leaf into floats [B, *shape], whose shape is (C, H, W).

    Two axes are a single channel. Of four, the first is a stack of frames, which join the channels.
    """

    offsets: Tensor
    darkest: Tensor
    brightest: Tensor

    def __init__(self, space: Space, images: ImageSettings) -> None:
        super().__init__()
        self._given = given = space.shape or ()
        frame = given[-3:] if len(given) > 2 else (1, *given)
        last = frame[2] < frame[0] if images.channels == "auto" else images.channels == "last"
        self._last = last and len(given) > 2
        depth, *sides = (frame[2], *frame[:2]) if self._last else frame
        self._raw, self._images = (math.prod(given[:-3]) * depth, *sides), images
        if images.categories and len(images.categories) != depth:
            raise ValueError(
                f"categories is {images.categories}, expected a count for each of the {depth} "
                f"channels of an image of shape {given}; channels says which axis they are"
            )
        sizes = np.tile(np.array(images.categories, np.int64), math.prod(given[:-3]))
        self.shape = (int(sizes.sum()) or self._raw[0], *sides)
        offsets = torch.tensor(sizes.cumsum() - sizes)[:, None, None]
        self.register_buffer("offsets", offsets, persistent=False)
        assert isinstance(space, spaces.Box)
        self._scale = images.pixel_scale or max(float(space.high.max(initial=0)), 1)
        self._stretches = images.stretch and not (images.pixel_scale or images.categories)
        if self._stretches:
            # Crossed until some pixels have been seen.
            self.register_buffer("darkest", torch.tensor(255.0))
            self.register_buffer("brightest", torch.tensor(0.0))

    def forward(self, leaf: Tensor) -> Tensor:
        image = (leaf.movedim(-1, -3) if self._last else leaf).reshape(-1, *self._raw)
        if self._stretches:
            span = self.brightest - self.darkest
            low = torch.where(span < 0, 0, self.darkest)
            return (image.float() - low) / torch.where(span < 0, self._scale, span.clamp(min=1))
        if not self._images.categories:
            return image.float() / self._scale
        coded = torch.zeros(image.shape[0], *self.shape, device=image.device)
        return coded.scatter_(1, image.long() + self.offsets, 1.0)

    def update(self, leaf: Tensor) -> None:
        """Widen the range of the pixels seen, where that is what it scales by."""
        if self._stretches and leaf.numel():
            low, high = (ranks.mean(each.float()) for each in (leaf.amin(), leaf.amax()))
            self.darkest.copy_(self.darkest.minimum(low))
            self.brightest.copy_(self.brightest.maximum(high))

    def check(self, leaf: Any) -> None:
        """Refuse a cell beyond its channel's categories, which would pass for the next one's."""
        counts, given = self._images.categories, self._given
        # A wrong shape is refused elsewhere, by name.
        if not (counts and isinstance(leaf, np.ndarray) and leaf.shape[-len(given) :] == given):
            return
        for channel, count in enumerate(counts):
            cells = leaf.take(channel, -1 if self._last else -3) if len(counts) > 1 else leaf
            if (largest := cells.max(initial=0)) >= count:
                raise ValueError(
                    f"channel {channel} of an image has the value {largest}, "
                    f"but categories gives it only {count}"
                )

    def __str__(self) -> str:
        cells = "scaled to their range" if self._stretches else f"divided by {self._scale:g}"
        cells = "one-hot" if self._images.categories else cells
        return f"images with channels {'last' if self._last else 'first'}, {cells}"

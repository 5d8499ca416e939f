"""From raw observations to what a network reads."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlcore import _core, kernels
from rlcore.nest import Nest, leaves, map_leaves
from rlcore.nets.images import ImageReader, Images, is_image
from rlcore.nets.normalizer import Normalizer
from rlcore.spec import Space, leaf_spaces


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

    Images are read as `images` says. With `normalize`, other Box leaves are standardised and
    clipped to 10 deviations.
    """

    def __init__(self, space: Space, normalize: bool, images: Images) -> None:
        super().__init__()

        def reader(leaf: Space) -> Normalizer | ImageReader | None:
            if is_image(leaf):
                return ImageReader(leaf, images)
            numbers = isinstance(leaf, spaces.Box) and leaf.dtype != np.bool_
            return Normalizer(leaf.shape or ()) if normalize and numbers else None

        self.spaces, self._images = leaf_spaces(space), images
        self._readers = found = [reader(leaf) for leaf in leaves(self.spaces)]
        self.normalizers = nn.ModuleList(r for r in found if isinstance(r, Normalizer))
        self.image_readers = nn.ModuleList(r for r in found if isinstance(r, ImageReader))

    def forward(self, obs: Nest) -> Nest:
        readers = iter(self._readers)

        def prepare(space: Space, leaf: Tensor) -> Any:
            if (reader := next(readers)) is None:
                return leaf.float() if isinstance(space, spaces.Box) else leaf.long()
            return reader.clipped(leaf) if isinstance(reader, Normalizer) else reader(leaf)

        return map_leaves(prepare, self.spaces, obs)

    def check(self, obs: Nest) -> None:
        """What `forward` cannot see without reading a tensor on the host, for arrays."""
        if self._images.categories:
            self._each(ImageReader, ImageReader.check, obs)

    def update(self, obs: Nest) -> None:
        """Move the statistics towards raw observations shaped [B, ...]."""
        self._each(Normalizer, Normalizer.update, obs)

    def native(self) -> _core.Scaler:
        """The same for the kernels, which take one array of floats or of channels-first pixels."""
        if not isinstance(space := self.spaces, spaces.Box):
            raise kernels.UnsuitedError
        (reader,) = self._readers
        if isinstance(reader, ImageReader) and reader.only_scales:
            return _core.Scaler(space.low.size, (), self._images.pixel_scale)
        if isinstance(reader, ImageReader) or space.dtype not in (np.float32, np.float64):
            raise kernels.UnsuitedError
        return _core.Scaler(space.low.size, ()) if reader is None else reader.native()

    def _each(self, kind: type, method: Any, obs: Nest) -> None:
        readers = iter(self._readers)
        map_leaves(
            lambda _, x: isinstance(r := next(readers), kind) and method(r, x), self.spaces, obs
        )

"""The preprocessor, which turns raw observations into what a network reads."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlcore.data.nest import Nest, leaves, map_leaves
from rlcore.data.spec import Space, leaf_spaces
from rlcore.nets.images import ImageReader, ImageSettings, is_image
from rlcore.nets.normalizer import Normalizer


class Preprocessor(nn.Module):
    """Keeps the nesting, and makes Box leaves float32 and the others int64.

    Images are read as `images` says. With `normalize`, other Box leaves are standardised and
    clipped to 10 deviations.
    """

    placement: Tensor

    def __init__(self, space: Space, normalize: bool, images: ImageSettings) -> None:
        super().__init__()

        def reader(leaf: Space) -> Normalizer | ImageReader | None:
            if is_image(leaf):
                return ImageReader(leaf, images)
            numbers = isinstance(leaf, spaces.Box) and leaf.dtype != np.bool_
            return Normalizer(leaf.shape or ()) if normalize and numbers else None

        self.spaces = leaf_spaces(space)
        self.checks_on_host = bool(images.categories)
        """Whether `check` has anything to do."""
        found = [reader(leaf) for leaf in leaves(self.spaces)]
        self._kinds = [type(each) for each in found]
        self.normalizers = nn.ModuleList(r for r in found if isinstance(r, Normalizer))
        self.image_readers = nn.ModuleList(r for r in found if isinstance(r, ImageReader))
        # It follows `to`, and so has the networks' device and dtype whatever layers they have.
        self.register_buffer("placement", torch.zeros(()), persistent=False)

    def forward(self, obs: Nest) -> Nest:
        readers, wide = self._readers(), self.placement.dtype is torch.float64

        def prepare(space: Space, leaf: Tensor) -> Any:
            reader = next(readers)
            if not isinstance(space, spaces.Box):
                return leaf.long()
            if reader is not None:
                leaf = reader.clipped(leaf) if isinstance(reader, Normalizer) else reader(leaf)
            return leaf.double() if wide else leaf.float()

        return map_leaves(prepare, self.spaces, obs)

    def check(self, obs: Nest) -> None:
        """What `forward` cannot see without reading a tensor on the host, for arrays."""
        if self.checks_on_host:
            self._each(ImageReader, ImageReader.check, obs)

    def update(self, obs: Nest) -> None:
        """Move the statistics towards raw observations shaped [B, ...]."""
        self._each(Normalizer, Normalizer.update, obs)
        self._each(ImageReader, ImageReader.update, obs)

    def _readers(self) -> Iterator[nn.Module | None]:
        """The normaliser or image reader of each leaf in turn, or None where it has neither."""
        parts: Any = self._modules
        lists = {Normalizer: iter(parts["normalizers"]), ImageReader: iter(parts["image_readers"])}
        return iter([next(lists[kind]) if kind in lists else None for kind in self._kinds])

    def _each(self, kind: type, method: Any, obs: Nest) -> None:
        readers = self._readers()
        map_leaves(
            lambda _, x: isinstance(r := next(readers), kind) and method(r, x), self.spaces, obs
        )

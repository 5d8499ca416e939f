"""Copies between the host and a GPU that neither has to wait for."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlcore.compute.cuda import runtime
from rlcore.data.nest import Nest, leaves, map_leaves

_ALIGNMENT = 256

# Outside the modules, so that copying or pickling one takes no stream with it.
_stagings: "weakref.WeakKeyDictionary[object, tuple[torch.device, Staging | None]]" = (
    weakref.WeakKeyDictionary()
)


def staging_for(owner: object, device: torch.device) -> "Staging | None":
    """The owner's own, or None on a device that needs none."""
    known, staging = _stagings.get(owner, (None, None))
    if known != device:
        cuda = runtime.for_device(device)
        staging = None if cuda is None else Staging(cuda)
        _stagings[owner] = device, staging
    return staging


def span(size: int) -> int:
    """The bytes that an array of this size takes among others."""
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class Staging:
    """Two pinned buffers, each with a twin on the device, that take turns.

    While the device works on one upload, the next is filled and crosses on the side stream. All of
    its arrays cross in one copy, in their own dtypes.
    """

    def __init__(self, cuda: runtime.Runtime) -> None:
        self.cuda = cuda
        self._next, self._other = _Slot(cuda, 0), _Slot(cuda, 0)

    def lend(self, like: Nest) -> Nest:
        """Pinned arrays shaped as these. As the start of the next upload, they need no copying."""
        places = iter(self._claim(list(leaves(like)))[0])
        return map_leaves(lambda _: next(places), like)

    def upload(self, nest: Nest) -> Nest:
        """The arrays as tensors on the device, for work that is queued before the next upload."""
        cuda, nest = self.cuda, map_leaves(_on_host, nest)
        arrays = [leaf for leaf in leaves(nest) if isinstance(leaf, np.ndarray)]
        places, tensors, size = self._claim(arrays)
        slot, lent = self._next, self._next.host.numpy()
        moves = [
            # One that was lent for another place could be overwritten before its turn.
            (place, array.copy() if np.may_share_memory(array, lent) else array)
            for place, array in zip(places, arrays, strict=True)
            if place.__array_interface__ != array.__array_interface__
        ]
        for place, array in moves:
            place[...] = array

        self._other.used = cuda.mark()
        cuda.wait(slot.used, side=True)
        cuda.copy(slot.device[:size], slot.host[:size], side=True)
        slot.copied = cuda.mark(side=True)
        cuda.wait(slot.copied)
        self._next, self._other = self._other, slot
        staged = iter(tensors)
        return map_leaves(lambda leaf: next(staged) if isinstance(leaf, np.ndarray) else leaf, nest)

    def download(self, nest: Nest) -> Callable[[], Nest]:
        """Queue one copy of the tensors to the host. The function returned waits for it alone."""
        # The widest items first, so that each array is aligned.
        found = {id(tensor): tensor for tensor in leaves(nest) if tensor is not None}
        tensors = sorted(found.values(), key=lambda tensor: -tensor.itemsize)
        flat = [_bytes(tensor) for tensor in tensors]
        host = self.cuda.pinned(sum(map(len, flat)))
        self.cuda.copy(host, flat[0] if len(flat) == 1 else torch.cat(flat))
        copied = self.cuda.mark()
        arrays = {
            id(tensor): part.view(tensor.dtype).view(tensor.shape).numpy()
            for tensor, part in zip(tensors, host.split([len(each) for each in flat]), strict=True)
        }
        arriving = map_leaves(lambda tensor: arrays.get(id(tensor)), nest)

        def result() -> Nest:
            self.cuda.finish(copied)
            return arriving

        return result

    def _claim(self, arrays: list[NDArray[Any]]) -> tuple[list[NDArray[Any]], list[Tensor], int]:
        """Where they go in the next slot, on both sides, and the bytes that takes."""
        self.cuda.finish(self._next.copied)
        spans = [span(array.nbytes) for array in arrays]
        if sum(spans) > len(self._next.host):
            self._next = _Slot(self.cuda, sum(spans))
        form = tuple((array.dtype, array.shape) for array in arrays)
        places, tensors = self._next.views(form, spans)
        return places, tensors, sum(spans)


class _Slot:
    """Its tensors are never inference tensors, which a later call in another mode could not use."""

    @torch.inference_mode(False)
    def __init__(self, cuda: runtime.Runtime, size: int) -> None:
        self.host = cuda.pinned(size)
        self.device = torch.empty(size, dtype=torch.uint8, device=cuda.device)
        self.copied = cuda.mark(side=True)
        """After this, the host may write to its side again."""
        # Even now, since the allocator hands out memory that queued work may still be using.
        self.used = cuda.mark()
        """After this, a copy may write to the device's side again."""
        self._forms: dict[Any, tuple[list[NDArray[Any]], list[Tensor]]] = {}

    def views(self, form: Any, spans: list[int]) -> tuple[list[NDArray[Any]], list[Tensor]]:
        if form not in self._forms:
            start, (places, tensors) = 0, self._forms.setdefault(form, ([], []))
            for (dtype, shape), size in zip(form, spans, strict=True):
                places.append(place := np.ndarray(shape, dtype, self.host.numpy().data, start))
                kind = torch.from_numpy(place).dtype
                with torch.inference_mode(False):
                    tensors.append(self.device[start : start + place.nbytes].view(kind).view(shape))
                start += size
        return self._forms[form]


def _on_host(leaf: Any) -> Any:
    """An array, unless it is a tensor that is already elsewhere."""
    if isinstance(leaf, Tensor):
        return leaf.numpy(force=True) if leaf.is_cpu else leaf
    return None if leaf is None else np.asarray(leaf)


def _bytes(tensor: Tensor) -> Tensor:
    flat = tensor.detach().reshape(-1)
    # One item counts as contiguous with any stride, which a view as another dtype refuses.
    dense = flat if flat.stride(0) == 1 else flat.clone(memory_format=torch.contiguous_format)
    return dense.view(torch.uint8)

"""A trace less the tensors and generators of its own call, so that one plan serves all like it."""

import hashlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlcore.compute.tracing import Operation, Ref, Storage, Trace

Inputs = list[tuple[Ref, slice | None]]
"""Each input, with the axes that make up its rows, if any."""

_PLAIN = {type(None), str, torch.dtype, torch.device, torch.layout, torch.memory_format}
_NUMBERS = {bool, int, float, complex}


@dataclass(frozen=True)
class GeneratorSlot:
    """Stands for the generator at this index of `Bindings.generators`."""

    index: int


@dataclass(frozen=True)
class Bindings:
    """What an outline leaves out."""

    tensors: list[Tensor | None]
    """For each of the outline's storages, a tensor in it if it was there before the call."""
    generators: list[torch.Generator]


class Outline:
    """Two outlines are equal if their calls differ only in their bindings.

    An outline keeps no memory of the call alive, other than its constants.
    """

    def __init__(
        self, trace: Trace, inputs: Inputs, outputs: list[Ref], bindings: Bindings
    ) -> None:
        """Fills `bindings`."""
        copier = _Copier(bindings)
        self.trace = Trace(
            [Operation(*map(copier.copy, operation)) for operation in trace.operations],
            copier.copy(trace.externals),
            copier.copy(trace.branches),
        )
        self.inputs: Inputs = copier.copy(inputs)
        self.outputs: list[Ref] = copier.copy(outputs)
        self.storages = [own for _, own in copier.storages.values()]
        self._key = tuple(copier.key)
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Outline) and self._key == other._key


class _Copier:
    """Copies the parts of a trace, and adds all that a plan may depend on to `key`."""

    def __init__(self, bindings: Bindings) -> None:
        self.key: list[object] = []
        self.storages: dict[Storage, tuple[int, Storage]] = {}
        self._bindings = bindings

    def copy(self, value: Any) -> Any:
        kind, note = type(value), self.key.append
        if kind is Ref:
            note(value[1:])
            return Ref(self._storage(value.storage), *value[1:])
        if kind in _PLAIN:
            note(value)
        elif kind in _NUMBERS or kind is slice:
            # As text, since 1 equals 1.0 and 0.0 equals -0.0.
            note((repr(value),))
        elif isinstance(value, list | tuple):
            note((kind, len(value)))
            parts = [self.copy(part) for part in value]
            return parts if isinstance(value, list) else tuple(parts)
        elif kind is dict:
            note((kind, *value))
            return {name: self.copy(part) for name, part in value.items()}
        elif kind is Storage:
            return self._storage(value)
        elif kind is torch.Generator:
            note(kind)
            self._bindings.generators.append(value)
            return GeneratorSlot(len(self._bindings.generators) - 1)
        elif isinstance(value, Tensor):
            items = value.flatten().contiguous().view(torch.uint8).numpy()
            note((value.dtype, value.shape, hashlib.sha256(items.data).digest()))
        else:
            # An operator, mostly. The outline holds it, so no other object can come to have its id.
            note(id(value))
        return value

    def _storage(self, storage: Storage) -> Storage:
        if storage not in self.storages:
            blank, size = None, None
            if storage.tensor is not None:
                size = storage.tensor.untyped_storage().nbytes() // storage.dtype.itemsize
                blank = torch.empty(size, dtype=storage.dtype, device="meta")
            own = Storage(storage.dtype, blank, storage.constant, storage.written)
            self.key.append((own.dtype, size, own.constant, own.written))
            self.storages[storage] = len(self.storages), own
            self._bindings.tensors.append(storage.tensor)
        index, own = self.storages[storage]
        self.key.append(index)
        return own

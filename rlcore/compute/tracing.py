"""Records the aten operations of one real call of a function, and can undo what they changed."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from rlcore.compute.guards import Watcher
from rlcore.compute.randomness import global_generator

aten = torch.ops.aten

_LARGEST_CONSTANT = 1 << 16
# These take a tensor only for its shape and dtype.
_SHAPE_ONLY = ("_like", "new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided")


@dataclass(eq=False)
class Storage:
    """Memory that tensors view. One with a `tensor` was there before the call."""

    dtype: torch.dtype
    tensor: Tensor | None = None
    constant: bool = False
    written: bool = False
    """Something changes it in place."""


class Ref(NamedTuple):
    """A tensor, as a view of its storage. An axis of length 1 has the stride 0."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Operation(NamedTuple):
    """A call of an operator, with a Ref in place of each tensor."""

    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    written: list[Ref]
    constants: list[Tensor] | None
    """The results, if they are the same at every call."""
    ordered: bool
    """The operation draws random numbers or talks to other ranks, so it is not dropped or moved."""


@dataclass
class Trace:
    operations: list[Operation] = field(default_factory=list)
    externals: list[Storage] = field(default_factory=list)
    branches: list[tuple[int, Ref, bool]] = field(default_factory=list)
    """Each flag that Python read: after how many operations, and what it was."""
    generators: list[torch.Generator] = field(default_factory=list)


def map_refs(function: Callable[[Any], Any], value: Any, kind: type = Ref) -> Any:
    """Apply `function` to whatever is of this kind among an operator's arguments or results."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, list | tuple):
        parts = [map_refs(function, part, kind) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    if isinstance(value, dict):
        return {name: map_refs(function, part, kind) for name, part in value.items()}
    return value


def refs_in(value: Any, kind: type = Ref) -> list[Any]:
    found: list[Any] = []
    map_refs(found.append, value, kind)
    return found


class Recorder(TorchDispatchMode):
    """While active, fills `trace`, and tells the watcher of anything that cannot be replayed."""

    def __init__(self, watcher: Watcher, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.trace, self._watcher, self._device = Trace(), watcher, device
        # The weak references keep an address from being reused, without keeping the data.
        self._storages: dict[int, tuple[Storage, StorageWeakRef]] = {}
        self._undo: list[Callable[[], object]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch imports its compiler, which takes longer than most traces."""
        return False

    def ref(self, tensor: Tensor, *, made: bool = False) -> Ref:
        """`made` says that a storage which has not been seen yet is new."""
        memory = tensor.untyped_storage()
        known = self._storages.get(memory._cdata)
        if known is None:
            known = Storage(tensor.dtype, None if made else tensor), StorageWeakRef(memory)
            self._storages[memory._cdata] = known
            if not made:
                self.trace.externals.append(known[0])
        if known[0].dtype is not tensor.dtype and self._device.type == "cpu":
            self._watcher.refuse("views a tensor as another dtype")
        shape = tuple(tensor.shape)
        strides = tuple([s if n > 1 else 0 for n, s in zip(shape, tensor.stride(), strict=True)])
        return Ref(known[0], int(tensor.storage_offset()), shape, strides)

    def undo(self) -> None:
        """Put the tensors and generators that were there before the call back as they were."""
        for step in reversed(self._undo):
            step()

    def remember(self, generator: torch.Generator) -> None:
        if all(each._cdata != generator._cdata for each in self.trace.generators):  # type: ignore[attr-defined]
            self.trace.generators.append(generator)
            self._undo.append(functools.partial(generator.set_state, generator.get_state()))

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._watcher.paused or self._watcher.refusal or func.namespace == "profiler":
            return func(*args, **kwargs)
        if func.is_view and func is not aten.lift_fresh.default:
            return func(*args, **kwargs)
        with self._watcher.pause():
            return self._record(func, args, kwargs)

    def _record(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        facts, tensors = _facts(func), refs_in((args, kwargs), Tensor)
        on_gpu = self._device.type != "cpu"
        if on_gpu and func.overloadpacket is aten.set_ and self.ref(args[0]).storage.tensor is None:
            # How cuDNN's RNNs view their weights as one array, which CUDA's capture can follow.
            return func(*args, **kwargs)
        if reason := facts.refusal or self._fault(func, args, tensors):
            self._watcher.refuse(reason)
            return func(*args, **kwargs)
        literal = func is aten.lift_fresh.default
        given = map_refs(lambda x: self.ref(x, made=literal), (args, kwargs), Tensor)
        read = [] if literal or facts.shape_only else refs_in(given)
        constant = all(ref.storage.constant for ref in read) and not facts.ordered
        changed = [args[at] if at < len(args) else kwargs.get(name) for at, name in facts.writes]
        if func is aten.native_batch_norm.default and args[5]:
            changed = list(args[3:5])
        written = [self._before_write(tensor) for tensor in refs_in(changed, Tensor)]
        if facts.random:
            self.remember(kwargs.get("generator") or global_generator(args, kwargs))

        result = func(*args, **kwargs)
        if facts.reads_host:
            self._read_by_python(constant, read, result)
            return result
        outputs = refs_in(result, Tensor)
        if reason := self._fault(func, (), outputs):
            self._watcher.refuse(reason)
            return result
        refs = map_refs(lambda x: self.ref(x, made=True), result, Tensor)
        made = refs_in(refs)
        if written and made and made[0].storage is written[0].storage and made[0] != written[0]:
            self._watcher.refuse(f"resizes a tensor ({func.__name__})")
        sources = [ref.storage for ref in read]
        if made and not written and all(ref.storage in sources for ref in made):
            return result
        constants = None
        small = literal or not read or all(x.numel() <= _LARGEST_CONSTANT for x in outputs)
        if constant and small and not (written or facts.fills):
            constants = [tensor.detach().clone() for tensor in outputs]
        for ref in made if not written and (constants or facts.fills) else ():
            ref.storage.constant = True
        self.trace.operations.append(
            Operation(func, given[0], given[1], refs, written, constants, facts.ordered)
        )
        return result

    def _fault(self, func: Any, args: tuple[Any, ...], tensors: list[Tensor]) -> str | None:
        for tensor in tensors:
            if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
                return f"gives {func.__name__} a sparse tensor or a subclass of Tensor"
            if tensor.is_nested or tensor.is_quantized or tensor.is_neg() or tensor.is_conj():
                return f"gives {func.__name__} a tensor that is not plain"
            if tensor.device != self._device and (self._device.type == "cpu" or tensor.dim()):
                return f"gives {func.__name__} a tensor on {tensor.device}"
        indices = refs_in(args[1:2], Tensor) if func is aten.index.Tensor else []
        if any(index.dtype in (torch.bool, torch.uint8) for index in indices):
            return "indexes with a mask, which gives a shape that depends on values"
        return None

    def _before_write(self, tensor: Tensor) -> Ref:
        ref = self.ref(tensor)
        if ref.storage.tensor is not None and not ref.storage.written:
            memory = tensor.untyped_storage()
            self._undo.append(functools.partial(memory.copy_, memory.clone()))
        ref.storage.written, ref.storage.constant = True, False
        return ref

    def _read_by_python(self, constant: bool, read: list[Ref], result: Any) -> None:
        if constant:
            return
        if len(read) == 1 and read[0].storage.dtype is torch.bool and self._device.type == "cpu":
            self.trace.branches.append((len(self.trace.operations), read[0], bool(result)))
        else:
            self._watcher.refuse("reads a tensor's value in Python")

    @contextlib.contextmanager
    def reading(self, tensor: Tensor, how: str) -> Iterator[None]:
        """Around a read of a tensor's memory that no operator makes."""
        with self._watcher.pause():
            if not self.ref(tensor).storage.constant:
                self._watcher.refuse(f"reads a tensor's values in Python ({how})")
            yield


class _Facts(NamedTuple):
    writes: list[tuple[int, str]]
    random: bool
    ordered: bool
    reads_host: bool
    shape_only: bool
    fills: bool
    refusal: str | None


@functools.cache
def _facts(func: Any) -> _Facts:
    name, tags, schema = func.overloadpacket.__name__, func.tags, func._schema
    in_place_view = torch.Tag.inplace_view in tags
    writes = [
        (at, argument.name)
        for at, argument in enumerate(schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write and not in_place_view
    ]
    random, shape_only = torch.Tag.nondeterministic_seeded in tags, name.endswith(_SHAPE_ONLY)
    # Tagged as random for its dropout, which this kernel refuses.
    random = random and name != "_scaled_dot_product_flash_attention_for_cpu"
    reads_host = torch.Tag.data_dependent_output in tags or any(
        "Tensor" not in str(result.type) for result in schema.returns
    )
    refusal = None
    if torch.Tag.dynamic_output_shape in tags and func is not aten.index.Tensor:
        refusal = f"calls {name}, which gives a shape that depends on values"
    elif name.startswith(("resize", "set_")) or func.namespace == "c10d":
        refusal = f"calls {name}"
    fills = not random and (shape_only or name in ("zeros", "ones", "full", "empty"))
    # Nothing is known of what another library's operator does on the side.
    ordered = random or (func.namespace != "aten" and torch.Tag.pt2_compliant_tag not in tags)
    ordered |= not (schema.returns or writes)
    return _Facts(writes, random, ordered, reads_host, shape_only, fills, refusal)

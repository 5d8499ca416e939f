"""Reductions over the learners that torchrun started. With one learner they change nothing."""

import atexit
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

# Not torch's own state: a program may have a process group and still train a model per rank.
_count, _rank = 1, 0
# A group for values on the host, which NCCL does not carry.
_on_host: Any = None
_leaving = contextlib.ExitStack()


def count() -> int:
    return _count


def rank() -> int:
    return _rank


def launched() -> bool:
    """Whether this process is one of several under torchrun."""
    return dist.is_available() and dist.is_torchelastic_launched() and _world_size() > 1


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Within the block, learners and loop stages work as one with those of the other ranks."""
    global _count, _rank, _on_host
    if not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # Left open for the rest of the process: under torchrun, a second start is unreliable.
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    _on_host = None if "gloo" in dist.get_backend() else dist.new_group(backend="gloo")
    _count, _rank = dist.get_world_size(), dist.get_rank()
    try:
        with _leaving:
            yield
    finally:
        _count, _rank, _on_host = 1, 0, None


def on_leaving(function: Callable[[], object]) -> None:
    """Call it when the ranks part, however that comes about."""
    _leaving.callback(function)


def mean(tensor: Tensor) -> Tensor:
    """Over the ranks, on the tensor's device."""
    if _count == 1:
        return tensor
    return _summed(tensor.detach()) / _count  # type: ignore[no-any-return]


def mean_of_each(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """The mean of each tensor over the ranks, in one exchange."""
    if _count == 1:
        return tensors
    flat = mean(torch.cat([tensor.reshape(-1) for tensor in tensors]))
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)]


def moments(values: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance along the first axis, which is as long on every rank."""
    centre = mean(values.mean(0))
    return centre, mean((values - centre).square_().mean(0))


def anywhere(*flags: bool) -> list[bool]:
    """Whether each flag is set on some rank."""
    if _count == 1:
        return list(flags)
    votes = torch.tensor(flags, dtype=torch.int32)
    dist.all_reduce(votes, group=_on_host)
    return [vote > 0 for vote in votes.tolist()]


def gathered(value: Any) -> list[Any]:
    """Every rank's value, in order."""
    values = [value] * _count
    if _count > 1:
        dist.all_gather_object(values, value, group=_on_host)
    return values


def copy_from_first(module: torch.nn.Module) -> None:
    """Give every rank the first one's parameters and buffers."""
    if _count > 1:
        for tensor in (*module.parameters(), *module.buffers()):
            dist.broadcast(tensor.detach(), 0)


def _sum_over_ranks(tensor: Tensor) -> Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


# An operator of its own, so that a trace holds it as one call.
_library = torch.library.Library("rlcore", "DEF")
_library.define("sum_over_ranks(Tensor tensor) -> Tensor")
_library.impl("sum_over_ranks", _sum_over_ranks, "CompositeExplicitAutograd")
# Looked up now, since torch caches the first lookup, which a trace would see as a change of state.
_summed = torch.ops.rlcore.sum_over_ranks.default


def _world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))

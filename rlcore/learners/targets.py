"""Networks that lag behind the ones being trained."""

import copy
from typing import Any, TypeVar

import torch
from torch import nn

_ModuleT = TypeVar("_ModuleT", bound=nn.Module)


def target_of(network: _ModuleT) -> _ModuleT:
    target = copy.deepcopy(network).requires_grad_(False)
    # Not as an attribute, which would make the network a part of its target.
    vars(target)["target_of"] = network
    return target


def source_of(target: nn.Module) -> nn.Module | None:
    """The network that a target was made from."""
    return vars(target).get("target_of")


def targets_in(module: nn.Module) -> list[nn.Module]:
    return [part for part in module.children() if source_of(part) is not None]


def mirror(owner: nn.Module, target: str, source: str, replaced: set[str]) -> None:
    """Give the owner's target of this name copies of the source's `replaced` modules, or make it
    anew if the two still differ in their tensors' names, shapes or dtypes."""
    network, lagging = owner.get_submodule(source), owner.get_submodule(target)
    for name in () if "" in replaced else sorted(replaced):
        parent, _, last = name.rpartition(".")
        if parent not in replaced:
            part = copy.deepcopy(network.get_submodule(name)).requires_grad_(False)
            lagging.get_submodule(parent).add_module(last, part.eval())
    if "" in replaced or _form(lagging) != _form(network):
        owner.add_module(target, target_of(network).eval())
    else:
        vars(lagging)["target_of"] = network


def _form(network: nn.Module) -> list[Any]:
    tensors = (*network.named_parameters(), *network.named_buffers())
    names = [name for name, _ in network.named_modules(remove_duplicate=False)]
    return [*names, *((name, tensor.shape, tensor.dtype) for name, tensor in tensors)]


@torch.no_grad()
def polyak_update(target: nn.Module, network: nn.Module, tau: float = 1.0) -> None:
    """Move the target's weights the share `tau` of the way. Buffers are copied."""
    torch._foreach_lerp_([*target.parameters()], [*network.parameters()], tau)
    for lagging, current in zip(target.buffers(), network.buffers(), strict=True):
        lagging.copy_(current)

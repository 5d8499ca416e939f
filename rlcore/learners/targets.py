"""Networks that lag behind the ones being trained."""

import copy
from typing import TypeVar

import torch
from torch import nn

_ModuleT = TypeVar("_ModuleT", bound=nn.Module)


def target_of(network: _ModuleT) -> _ModuleT:
    target = copy.deepcopy(network).requires_grad_(False)
    vars(target)["is_target"] = True
    return target


def targets_in(module: nn.Module) -> list[nn.Module]:
    return [part for part in module.children() if vars(part).get("is_target")]


@torch.no_grad()
def polyak_update(target: nn.Module, network: nn.Module, tau: float = 1.0) -> None:
    """Move the target's weights the share `tau` of the way. Buffers are copied."""
    torch._foreach_lerp_([*target.parameters()], [*network.parameters()], tau)
    for lagging, current in zip(target.buffers(), network.buffers(), strict=True):
        lagging.copy_(current)

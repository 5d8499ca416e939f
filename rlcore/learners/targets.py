"""Networks that lag behind the ones being trained."""

import copy
from typing import TypeVar

import torch
from torch import nn

_ModuleT = TypeVar("_ModuleT", bound=nn.Module)


def target_of(network: _ModuleT) -> _ModuleT:
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def follow(target: nn.Module, network: nn.Module, tau: float = 1.0) -> None:
    """Move the target's weights the share `tau` of the way. Buffers are copied."""
    torch._foreach_lerp_([*target.parameters()], [*network.parameters()], tau)
    for lagging, current in zip(target.buffers(), network.buffers(), strict=True):
        lagging.copy_(current)

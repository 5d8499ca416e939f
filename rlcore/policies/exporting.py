"""A policy as a program that needs only torch."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rlcore.compute.devices import to_tensors
from rlcore.data import masks
from rlcore.data.nest import Nest, map_leaves
from rlcore.data.spec import Space, Spec, integer_bounds
from rlcore.nets.preprocessor import Preprocessor


class Exportable(Protocol):
    """The parts of a policy that its deterministic step is made of."""

    spec: Spec
    inputs: Preprocessor
    recurrent: bool
    needs_mask: bool

    @property
    def device(self) -> torch.device: ...
    def initial_state(self, n: int) -> Nest: ...
    def best_action(self, output: Tensor) -> Nest: ...
    def read(
        self, obs: Nest, state: Tensor | None, mask: Tensor | None
    ) -> tuple[Tensor, Tensor | None]: ...


def export(policy: Exportable) -> torch.export.ExportedProgram:
    def example(space: Space) -> Any:
        low, _ = integer_bounds(space) or (0, None)
        return np.full((2, *(space.shape or ())), low, space.dtype)

    given = [map_leaves(example, policy.inputs.spaces)]
    if policy.needs_mask:
        given.append(np.ones((2, masks.width(policy.spec.action_space)), np.int8))
    if policy.recurrent:
        given.append(policy.initial_state(2))
    # Without a bound, older torch takes the largest int64 for a case that the slices get wrong.
    batch = torch.export.Dim("batch", max=2**31 - 1)
    examples = to_tensors(tuple(given), policy.device)
    obs, *more = map_leaves(lambda _: {0: batch}, examples)
    shapes = (obs, tuple(more)) if more else (obs,)
    return torch.export.export(_Batched(policy), examples, dynamic_shapes=shapes, strict=False)


class _Batched(nn.Module):
    """A policy on batches of tensors alone, which has no branch on their shape to trace."""

    def __init__(self, policy: Exportable) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, obs: Nest, *more: Tensor) -> Any:
        policy = self.policy
        output, state = policy.read(
            obs, more[-1] if policy.recurrent else None, more[0] if policy.needs_mask else None
        )
        action = policy.best_action(output)
        return action if state is None else (action, state)

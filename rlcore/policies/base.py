"""What every memoryless policy shares."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlcore import _core
from rlcore.nest import Nest, leaves, map_leaves
from rlcore.nets.inputs import Inputs, Network, to_tensors
from rlcore.spec import Space, Spec

if TYPE_CHECKING:
    from rlcore.envs import Step

Choice: TypeAlias = tuple[Nest, Nest, dict[str, Nest]]
"""Actions in the env's units, the next state, and extras."""


class FeedForwardPolicy(nn.Module):
    """Observations go through `inputs` and `network`; a subclass makes actions of the output."""

    def __init__(self, spec: Spec, network: Network, normalize: bool, seed: int) -> None:
        super().__init__()
        self.spec = spec
        self.inputs = Inputs(spec.observation_space, normalize)
        self.network = network
        self.noise = _core.Noise(seed)

    @property
    def device(self) -> torch.device:
        return self.network.head.layers[0].weight.device  # type: ignore[return-value]

    def best_action(self, output: Tensor) -> Tensor:
        """In the env's units."""
        raise NotImplementedError

    def explore(self, output: Tensor, ids: NDArray[np.int64], state: Nest) -> Choice:
        """What `act` returns when exploring."""
        raise NotImplementedError

    def forward(self, obs: Nest) -> Any:
        """Deterministic actions for one observation or many: a tensor for tensors, else NumPy."""
        if isinstance(next(leaves(obs)), Tensor):
            return self._best_for(obs)
        with torch.no_grad():
            arrays = map_leaves(lambda _, leaf: np.asarray(leaf), self.inputs.spaces, obs)
            return self._best_for(to_tensors(arrays, self.device)).numpy(force=True)[()]

    def initial_state(self, n: int) -> Nest:
        return None

    def act(self, step: "Step", state: Nest, *, explore: bool) -> Choice:
        with torch.inference_mode():
            output = self.network(self.inputs(to_tensors(step.obs, self.device)))
            if not explore:
                return self.best_action(output).numpy(force=True), state, {}
            return self.explore(output, step.ids, state)

    def _best_for(self, obs: Nest) -> Tensor:
        leading: list[tuple[int, ...]] = []

        def as_rows(space: Space, leaf: Tensor) -> Tensor:
            shape = space.shape or ()
            split = leaf.dim() - len(shape)
            if split < 0 or tuple(leaf.shape[split:]) != shape:
                raise ValueError(
                    f"obs has shape {tuple(leaf.shape)}, expected it to end in {shape}"
                )
            leading.append(leaf.shape[:split])
            return leaf.reshape(-1, *shape)

        action = self.best_action(
            self.network(self.inputs(map_leaves(as_rows, self.inputs.spaces, obs)))
        )
        return action.reshape((*leading[0], *action.shape[1:]))

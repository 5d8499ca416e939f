"""What every memoryless policy shares."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlcore import _core, kernels, seeding
from rlcore.nest import Nest, leaves, map_leaves
from rlcore.nets.inputs import Inputs, Network, to_tensors
from rlcore.spec import Space, Spec, integer_bounds

if TYPE_CHECKING:
    from rlcore.envs import Step

Choice: TypeAlias = tuple[Nest, Nest, dict[str, Nest]]
"""Actions in the env's units, the next state, and extras."""


Head: TypeAlias = tuple[_core.Head, int, int, tuple[NDArray[Any], ...]]
"""For the native loop: the kind, the number or size of actions, the first choice, any arrays."""


class FeedForwardPolicy(nn.Module):
    """Observations go through `inputs` and `network`; a subclass makes actions of the output."""

    def __init__(
        self, spec: Spec, network: Network, *, normalize: bool = True, seed: int | None = None
    ) -> None:
        super().__init__()
        self.spec = spec
        self.inputs = Inputs(spec.observation_space, normalize)
        self.network = network
        self.noise = _core.Noise(seeding.derive(seed, "exploration"))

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

    def _describe(self, explore: bool, state: Nest) -> _core.NativePolicy | None:
        """The policy as plain arrays for a collector's native loop, if that can run it."""

        def build() -> _core.PolicyDescription:
            scaler, space = self.inputs.native(), self.spec.observation_space
            return _core.PolicyDescription(
                self.network.native(), scaler, space.dtype == np.float64, *self._head()
            )

        description = kernels.kernel_for(self, build)
        if description is None:
            return None
        return _core.NativePolicy(
            description, self.noise if explore else None, *self._exploration(), state
        )

    def _head(self) -> Head:
        raise kernels.UnsuitedError

    def _exploration(self) -> tuple[float, float]:
        """Epsilon, and the mean length of a random action."""
        return 0.0, 1.0

    def export(self) -> torch.export.ExportedProgram:
        """The deterministic policy, from a batch of raw observations of any size to its actions."""

        def example(space: Space) -> Tensor:
            low, _ = integer_bounds(space) or (0, None)
            return torch.tensor(
                np.full((2, *(space.shape or ())), low, space.dtype), device=self.device
            )

        obs = map_leaves(example, self.inputs.spaces)
        batch = torch.export.Dim("batch")
        return torch.export.export(
            _Batched(self), (obs,), dynamic_shapes=(map_leaves(lambda _: {0: batch}, obs),)
        )

    def get_extra_state(self) -> dict[str, Any]:
        return {"noise": torch.from_numpy(self.noise.state().view(np.int64))}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.noise = _core.Noise.from_state(
            state["noise"].numpy(force=True).view(np.uint64).tolist()
        )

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


class _Batched(nn.Module):
    """A policy on batches of tensors alone, which has no branch on their shape to trace."""

    def __init__(self, policy: FeedForwardPolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, obs: Nest) -> Tensor:
        return self.policy.best_action(self.policy.network(self.policy.inputs(obs)))

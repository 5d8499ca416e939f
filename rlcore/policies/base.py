"""What every trained policy shares."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from rlcore import _core, kernels, masks, seeding
from rlcore.cuda.staging import staging_for
from rlcore.nest import Nest, leaves, map_leaves
from rlcore.nets.inputs import Inputs, to_tensors
from rlcore.nets.networks import Network
from rlcore.nets.recurrent import RecurrentNetwork
from rlcore.policies.exporting import export
from rlcore.spec import Space, Spec

if TYPE_CHECKING:
    from rlcore.envs import Step

Choice: TypeAlias = tuple[Nest, Nest, dict[str, Nest]]
"""Actions in the env's units, the next state, and extras."""


Head: TypeAlias = tuple[_core.Head, int, int, tuple[NDArray[Any], ...]]
"""For the native loop: the kind, the number or size of actions, the first choice, any arrays."""

FORBIDDEN = -1e30
"""The score of a masked action. Unlike infinity, its product with a probability of 0 is 0."""


def restrict(scores: Tensor, mask: Tensor | None) -> Tensor:
    return scores if mask is None else scores.masked_fill(~masks.allowed(mask), FORBIDDEN)


class NetworkPolicy(nn.Module):
    """Observations go through `inputs` and `network`; a subclass makes actions of the output."""

    def __init__(
        self,
        spec: Spec,
        network: Network | RecurrentNetwork,
        *,
        normalize: bool = True,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.spec, self.recurrent = spec, isinstance(network, RecurrentNetwork)
        self.inputs = Inputs(spec.observation_space, normalize, network.images)
        self.network = network
        self.noise = _core.Noise(seeding.derive(seed, "exploration"))
        self.mask_in_obs = masks.in_observation(spec)
        self.needs_mask = False
        """It was trained with masks from the info, so its scores of masked actions mean nothing."""

    @property
    def device(self) -> torch.device:
        return self.network.head.layers[0].weight.device  # type: ignore[return-value]

    def best_action(self, output: Tensor) -> Tensor:
        """In the env's units."""
        raise NotImplementedError

    def explore(self, output: Tensor, ids: NDArray[np.int64], state: Nest) -> Choice:
        """What `act` returns when exploring."""
        raise NotImplementedError

    def forward(self, obs: Nest, mask: Any = None) -> Any:
        """Deterministic actions for one observation or many: a tensor for tensors, else NumPy."""
        if self.recurrent:
            raise TypeError(
                "a recurrent policy needs its state; run it with rlcore.evaluate or a Collector, "
                "or call its act()"
            )
        if mask is None and self.needs_mask:
            raise ValueError("the policy was trained with action masks; call policy(obs, mask)")
        if isinstance(next(leaves(obs)), Tensor):
            return self._best_for(obs, mask)
        with torch.no_grad():
            arrays = map_leaves(lambda _, leaf: np.asarray(leaf), self.inputs.spaces, obs)
            self.inputs.check(arrays)
            return self._best_for(to_tensors(arrays, self.device), mask).numpy(force=True)[()]

    def initial_state(self, n: int) -> Nest:
        if not isinstance(self.network, RecurrentNetwork):
            return None
        return np.zeros((n, self.network.state_size), np.float32)

    def act(self, step: "Step", state: Nest, *, explore: bool) -> Choice:
        self.inputs.check(step.obs)
        given = {"obs": step.obs, "state": state} if self.recurrent else {"obs": step.obs}
        if masks.KEY in step.info and isinstance(self.spec.action_space, spaces.Discrete):
            given["mask"] = step.info[masks.KEY]
            self.needs_mask |= explore and not self.mask_in_obs
        elif self.needs_mask:
            raise ValueError(
                "the policy was trained with action masks, but has none: the env must give one in "
                "its info, and a pool of your own needs info_keys=['action_mask']"
            )
        with torch.inference_mode():
            output, memory = self.read(**self._upload(given))
            if explore:
                action, state, extras = self.explore(output, step.ids, state)
            else:
                action, extras = self._download(self.best_action(output)), {}
            return action, state if memory is None else self._download(memory), extras

    def read(
        self, obs: Nest, state: Tensor | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """What `best_action` and `explore` take, and the next state, from batches of tensors."""
        inputs = self.inputs(obs)
        output, state = (
            self.network(inputs, state) if self.recurrent else (self._output(inputs), None)
        )
        return restrict(self._scores(output), obs[masks.KEY] if self.mask_in_obs else mask), state

    def export(self) -> torch.export.ExportedProgram:
        """The deterministic policy, from a batch of raw observations of any size to its actions.

        After them it takes any mask that it needs, and then any state, which it also returns.
        """
        return export(self)

    def get_extra_state(self) -> dict[str, Any]:
        noise = torch.from_numpy(self.noise.state().view(np.int64))
        return {"noise": noise} | ({"needs_mask": True} if self.needs_mask else {})

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.needs_mask = state.get("needs_mask", False)
        self.noise = _core.Noise.from_state(
            state["noise"].numpy(force=True).view(np.uint64).tolist()
        )

    def _output(self, inputs: Nest) -> Tensor:
        return self.network(inputs)  # type: ignore[no-any-return]

    def _scores(self, output: Tensor) -> Tensor:
        """For discrete actions, one number each that a mask can strike out."""
        return output

    def _upload(self, arrays: Nest) -> Nest:
        staging = staging_for(self, device := self.device)
        return staging.upload(arrays) if staging else to_tensors(arrays, device)

    def _download(self, tensor: Tensor) -> NDArray[Any]:
        staging = staging_for(self, tensor.device)
        return staging.download(tensor)() if staging else tensor.numpy(force=True)

    def _describe(self, explore: bool, state: Nest) -> _core.NativePolicy | None:
        """The policy as plain arrays for a collector's native loop, if that can run it."""

        def build() -> _core.PolicyDescription:
            if not isinstance(self.network, Network):
                raise kernels.UnsuitedError
            scaler, item = self.inputs.native(), self.inputs.spaces.dtype.itemsize
            return _core.PolicyDescription(self.network.native(), scaler, item, *self._head())

        exploration = self._exploration()
        if self.needs_mask or exploration is None:
            return None
        description = kernels.kernel_for(self, build)
        if description is None:
            return None
        return _core.NativePolicy(description, self.noise if explore else None, *exploration, state)

    def _head(self) -> Head:
        raise kernels.UnsuitedError

    def _exploration(self) -> tuple[float, float] | None:
        """Epsilon and the mean length of a random action, if those are all there is to it."""
        return 0.0, 1.0

    def _best_for(self, obs: Nest, mask: Any) -> Tensor:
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

        rows = map_leaves(as_rows, self.inputs.spaces, obs)
        if mask is not None:
            mask, actions = to_tensors(mask, self.device), self.spec.action_space
            if not isinstance(actions, spaces.Discrete) or mask.shape != (*leading[0], actions.n):
                raise ValueError(
                    f"mask has shape {tuple(mask.shape)}, "
                    f"expected a flag for each observation and each action of {actions}"
                )
            mask = mask.reshape(-1, mask.shape[-1])
        action = self.best_action(self.read(rows, mask=mask)[0])
        return action.reshape((*leading[0], *action.shape[1:]))

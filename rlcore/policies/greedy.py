"""Acting on action values."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from rlcore import _core, kernels
from rlcore.nest import Nest
from rlcore.nets.inputs import Network
from rlcore.policies.base import Choice, FeedForwardPolicy, Head
from rlcore.spec import Spec

_NONE_HELD = -1


class EpsilonGreedyPolicy(FeedForwardPolicy):
    """Takes the action of highest value or, on a share `epsilon` of exploring steps, a random one.

    A random action is held for a geometric number of steps whose mean is `hold`.
    The network's first outputs rank the actions; a dueling one has the state's value after them.
    """

    def __init__(
        self,
        spec: Spec,
        network: Network,
        *,
        normalize: bool = True,
        seed: int | None = None,
        epsilon: float = 0.05,
        hold: float = 1.0,
    ) -> None:
        super().__init__(spec, network, normalize=normalize, seed=seed)
        assert isinstance(spec.action_space, spaces.Discrete)
        self.count, self.start = int(spec.action_space.n), int(spec.action_space.start)
        self.epsilon, self.hold = epsilon, hold

    def action_values(self, output: Tensor) -> Tensor:
        """[B, actions], from the network's output."""
        if output.shape[1] == self.count:
            return output
        advantage, value = torch.split(output, [self.count, 1], dim=1)
        return advantage + (value - advantage.mean(1, keepdim=True))

    def best_action(self, output: Tensor) -> Tensor:
        return output[:, : self.count].argmax(1) + self.start

    def _head(self) -> Head:
        if self.spec.action_space.dtype != np.int64:
            raise kernels.UnsuitedError
        return _core.Head.GREEDY, self.count, self.start, ()

    def _exploration(self) -> tuple[float, float]:
        return self.epsilon, self.hold

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"epsilon": self.epsilon}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.epsilon = state["epsilon"]

    def initial_state(self, n: int) -> Nest:
        """The random action that each env is holding, if actions are held at all."""
        return np.full(n, _NONE_HELD) if self.hold > 1 else None

    def explore(self, output: Tensor, ids: NDArray[np.int64], state: Nest) -> Choice:
        chance, choice, release = self.noise.uniform(ids, 3).T
        # Longer holds start more rarely, so that epsilon stays the share of random steps.
        starts = chance < self.epsilon / (self.epsilon + self.hold * (1 - self.epsilon))
        random = np.where(starts, (choice * self.count).astype(np.int64), _NONE_HELD)
        if state is not None:
            random = np.where(state == _NONE_HELD, random, state)
            state = np.where(release < 1 / self.hold, _NONE_HELD, random)
        best = output.numpy(force=True)[:, : self.count].argmax(1)
        return np.where(random == _NONE_HELD, best, random) + self.start, state, {}

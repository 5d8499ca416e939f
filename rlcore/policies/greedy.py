"""Acting on action values."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcore.data.nest import Nest
from rlcore.data.spec import Spec
from rlcore.nets.networks import Network
from rlcore.nets.recurrent import RecurrentNetwork
from rlcore.policies.base import Choice, NetworkPolicy
from rlcore.policies.distributions import MASKED_LOGIT, Categorical, Product

_NONE_HELD = -1


def spread_epsilon(epsilon: Any, spread: float, index: Any, count: int) -> Any:
    """The epsilon of one of `count` explorers, whose exponents run from 1 to 1 + `spread`."""
    return epsilon ** (1 + spread * index / max(count - 1, 1))


class EpsilonGreedyPolicy(NetworkPolicy):
    """Takes the action of highest value or, on a share `epsilon` of exploring steps, a random one.

    A random action is held for a geometric number of steps whose mean is `hold`. With a `spread`,
    each env has an epsilon of its own. The network's first outputs rank the actions; a dueling one
    has the state's value after them. With a `support` of returns, each is a logit per return.
    With several discrete axes, each has values of its own and explores on its own.
    """

    support: Tensor | None
    _epsilon: Tensor

    def __init__(
        self,
        spec: Spec,
        network: Network | RecurrentNetwork,
        *,
        normalize: bool = True,
        seed: int | None = None,
        epsilon: float = 0.05,
        hold: float = 1.0,
        spread: float = 0.0,
        support: Tensor | None = None,
    ) -> None:
        super().__init__(spec, network, normalize=normalize, seed=seed)
        self.count = self.codec.width
        self.hold, self.spread = hold, spread
        # A tensor, so that a schedule can move it without a new trace.
        self.register_buffer("_epsilon", torch.tensor(epsilon, dtype=torch.float64), False)
        self.register_buffer("support", support, persistent=False)

    @property
    def epsilon(self) -> float:
        return float(self._epsilon)

    @epsilon.setter
    def epsilon(self, share: float) -> None:
        self._epsilon.fill_(share)

    def action_values(self, output: Tensor) -> Tensor:
        """[..., actions], from the network's output."""
        if self.support is None:
            return self._dueled(output)
        return (self.log_probs(output).exp() * self.support).sum(-1)

    def log_probs(self, output: Tensor) -> Tensor:
        """[B, actions, atoms]: of each return in the support."""
        assert self.support is not None
        by_atom = output.unflatten(1, (len(self.support), -1))
        return self._dueled(by_atom).log_softmax(1).transpose(1, 2)

    def best_action(self, output: Tensor) -> Nest:
        return self.codec.to_env(self.codec.by_axis(output).argmax(-1))

    def distribution_of(self, output: Tensor) -> Categorical | Product:
        def with_epsilon(scores: Tensor) -> Tensor:
            allowed = (scores != MASKED_LOGIT).to(scores.dtype)
            best = torch.zeros_like(scores).scatter(-1, scores.argmax(-1, keepdim=True), 1)
            probs = torch.lerp(best, allowed / allowed.sum(-1, keepdim=True), self.epsilon)
            return probs.log().clamp(min=MASKED_LOGIT)

        if self.codec.is_discrete:
            return Categorical(with_epsilon(output))
        return Product([with_epsilon(each) for each in self.codec.runs(output)], None)

    def initial_state(self, n: int) -> Nest:
        """The network's memory, or else the random action that each env is holding, if any."""
        shape = n if self.codec.is_discrete else (n, len(self.codec.choices))
        return np.full(shape, _NONE_HELD) if self._holds else super().initial_state(n)

    def draws_per_step(self) -> tuple[int, int]:
        return 3 * len(self.codec.choices), 0

    def explore(self, output: Tensor, draws: Tensor, ids: Tensor, state: Tensor | None) -> Choice:
        output = self.codec.by_axis(output)
        chance, choice, release = draws.unflatten(1, (3, *output.shape[1:-1])).unbind(1)
        epsilon, envs, allowed = self._epsilon, self.spec.num_envs, output != MASKED_LOGIT
        if self.spread:
            epsilon = spread_epsilon(epsilon, self.spread, ids % envs, envs)
            epsilon = epsilon if self.codec.is_discrete else epsilon[:, None]
        # Longer holds start more rarely, so that epsilon stays the share of random steps.
        starts = chance < epsilon / (epsilon + self.hold * (1 - epsilon))
        any_allowed = Categorical(torch.zeros_like(output), allowed).sample(choice)
        random = torch.where(starts, any_allowed, _NONE_HELD)
        if self._holds and state is not None:
            kept = (state != _NONE_HELD) & allowed.gather(-1, state.clamp(min=0)[..., None])[..., 0]
            random = torch.where(kept, state, random)
            state = torch.where(release < 1 / self.hold, _NONE_HELD, random)
        chosen = torch.where(random == _NONE_HELD, output.argmax(-1), random)
        return self.codec.to_env(chosen), state, {}

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"epsilon": self.epsilon}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.epsilon = state["epsilon"]

    @property
    def _holds(self) -> bool:
        return self.hold > 1 and not self.recurrent

    def _dueled(self, output: Tensor) -> Tensor:
        if output.shape[-1] == self.count:
            return output
        advantage, value = torch.split(output, [self.count, 1], dim=-1)
        return advantage + (value - advantage.mean(-1, keepdim=True))

    def scores(self, output: Tensor) -> Tensor:
        return output[:, : self.count] if self.support is None else self.action_values(output)

"""A policy's distribution as its user sees it: over the env's own actions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcore.compute.devices import to_tensors
from rlcore.data.nest import Nest, map_leaves
from rlcore.data.spec import leaf_spaces
from rlcore.policies.action_codec import ActionCodec


class ActionDistribution:
    """Over the actions for some observations. Results are tensors, with their leading axes.

    A density is per unit of the env's actions, and that of a draw before any clipping to a Box.
    """

    def __init__(
        self, flat: Any, codec: ActionCodec, leading: tuple[int, ...], draws: Callable[[], Tensor]
    ) -> None:
        """`flat` is a distribution of flat actions, and `draws` gives its random numbers."""
        self._flat, self._codec, self._leading, self._draws = flat, codec, leading, draws
        self._has_gradients = torch.is_grad_enabled()

    def sample(self) -> Nest:
        """A fresh action for each observation."""
        return self._shaped(self._codec.to_env(self._draw()))

    def mode(self) -> Nest:
        """The deterministic actions."""
        return self._shaped(self._codec.to_env(self._flat.mode()))

    def log_prob(self, action: Nest) -> Tensor:
        """The log of each action's probability, or of its density."""

        def as_rows(space: Any, leaf: Any) -> Tensor:
            given = leaf if isinstance(leaf, Tensor) else np.asarray(leaf, space.dtype)
            tensor: Tensor = to_tensors(given, self._codec.padded.device)
            return tensor.expand((*self._leading, *space.shape)).reshape(-1, *space.shape)

        flat = self._codec.from_env(map_leaves(as_rows, leaf_spaces(self._codec.space), action))
        return self._shaped(self._flat.log_prob(flat) - self._codec.log_scale())  # type: ignore[no-any-return]

    def entropy(self) -> Tensor:
        """The entropy. Where tanh squashes the actions, it is an estimate from one sample."""
        exact = getattr(self._flat, "entropy", None)
        entropy = exact() if exact else -self._flat.log_prob(self._draw())
        return self._shaped(entropy + self._codec.log_scale())  # type: ignore[no-any-return]

    @property
    def probs(self) -> Tensor:
        """The probability of each action of a Discrete space, from its first."""
        if not self._codec.is_discrete:
            raise TypeError(f"probs is for a Discrete space, not {self._codec.space}; use log_prob")
        return self._shaped(self._flat.log_probs.exp())  # type: ignore[no-any-return]

    def _draw(self) -> Tensor:
        draws = self._draws()
        return self._flat.sample(draws[:, 0] if self._codec.is_discrete else draws)  # type: ignore[no-any-return]

    def _shaped(self, rows: Nest) -> Nest:
        rows = rows if self._has_gradients else map_leaves(Tensor.detach, rows)
        return map_leaves(lambda x: x.reshape((*self._leading, *x.shape[1:])), rows)

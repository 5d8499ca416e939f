"""A network with a memory."""

import contextlib
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlcore.compute import cells
from rlcore.configs import Memory
from rlcore.data.nest import Nest
from rlcore.nets.mlp import ACTIVATIONS
from rlcore.nets.networks import NetworkSpec, in_dtype_of, through


class RecurrentNetwork(nn.Module):
    """An encoder and the hidden layers, an LSTM or GRU, and a head that reads both of those.

    A state is [B, state_size], all zeros at an episode's start: the output, then an LSTM's cell.
    Sequences of prepared observations are flattened with time first, to [T * B, ...].
    """

    def __init__(
        self,
        spec: NetworkSpec,
        outputs: int,
        memory: Memory,
        size: int,
        output_gain: float | None = None,
    ) -> None:
        super().__init__()
        self.spec, (self.encoder, features) = spec.without_net(), spec.encoder()
        self.activation, self.size, self._is_lstm = spec.activation, size, memory == "lstm"
        self.torso = spec.mlp((features, *spec.hidden)) if spec.hidden else None
        width = (features, *spec.hidden)[-1]
        self.core = (nn.LSTM if self._is_lstm else nn.GRU)(width, size)
        self.state_size, self.feature_size = size * (1 + self._is_lstm), size + width
        self.head = spec.mlp((self.feature_size, size, outputs), output_gain)

    def forward(self, inputs: Nest, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step's outputs, and the state after it."""
        features, state = self.advance(inputs, state)
        return self.head(features), state

    def train(self, mode: bool = True) -> Self:
        # cuDNN gives gradients only in training mode, which without dropout changes nothing else.
        super().train(mode)
        self.core.train()
        return self

    def advance(self, inputs: Nest, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step's features, which the head reads, and the state after it."""
        seen = self._embed(inputs)
        parts = self._step(self._drive(seen), self._parts(state))
        return torch.cat([parts[0], seen], 1), torch.cat(parts, 1)

    def burn_in(self, inputs: Nest, state: Tensor, steps: Tensor) -> Tensor:
        """The state of each sequence after its own number of `steps` [B]."""
        parts = self._parts(state)
        for time, driven in enumerate(self._drive(self._embed(inputs)).split(len(state))):
            pairs = zip(self._step(driven, parts), parts, strict=True)
            parts = tuple(torch.where((steps > time)[:, None], new, old) for new, old in pairs)
        return torch.cat(parts, 1)

    def unroll(self, inputs: Nest, state: Tensor) -> Tensor:
        """The outputs [T, B, outputs] along sequences that each lie within one episode."""
        seen = self._embed(inputs).unflatten(0, (-1, len(state)))
        parts = tuple(part[None].contiguous() for part in self._parts(state))
        with _without_autocast(seen):
            remembered, _ = self.core(seen, parts if self._is_lstm else parts[0])
        return through(self.head, torch.cat([remembered, seen], 2))

    def unroll_episodes(
        self, inputs: Nest, state: Tensor, first: Tensor, resumed: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """What `advance` gives at every step, flattened.

        Where `first` is set the state is cleared, or becomes that row of `resumed`.
        """
        seen, parts, states = self._embed(inputs), self._parts(state), []
        starts = first[:, None].split(len(state))
        for time, driven in enumerate(self._drive(seen).split(len(state))):
            if resumed is None:
                parts = tuple(part.masked_fill(starts[time], 0) for part in parts)
            else:
                given = self._parts(resumed[time * len(state) : (time + 1) * len(state)])
                parts = tuple(a.where(starts[time], b) for a, b in zip(given, parts, strict=True))
            parts = self._step(driven, parts)
            states.append(parts)
        after = [torch.cat(each) for each in zip(*states, strict=True)]
        return torch.cat([after[0], seen], 1), torch.cat(after, 1)

    def _parts(self, state: Tensor) -> tuple[Tensor, ...]:
        """The output, and then an LSTM's cell."""
        return tuple(in_dtype_of(self.core, state).split(self.size, 1))

    def _embed(self, inputs: Nest) -> Tensor:
        features = self.encoder(inputs)
        if self.torso is None:
            return in_dtype_of(self.core, features)
        return ACTIVATIONS[self.activation](through(self.torso, features))

    def _drive(self, seen: Tensor) -> Tensor:
        """What the input adds to the gates, which needs no state and so is done for all steps."""
        to_input, _, input_bias, state_bias = self.core.all_weights[0]
        with _without_autocast(seen):
            return functional.linear(
                seen, to_input, input_bias + state_bias if self._is_lstm else input_bias
            )

    def _step(self, driven: Tensor, parts: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        _, to_state, _, state_bias = self.core.all_weights[0]
        with _without_autocast(driven):
            if self._is_lstm:
                return cells.lstm(driven, parts[0], parts[1], to_state)
            return (cells.gru(driven, parts[0], to_state, state_bias),)


def _without_autocast(tensor: Tensor) -> contextlib.AbstractContextManager[Any]:
    """Under any autocast, cuDNN's RNNs run in float16, in which small gradients vanish."""
    kind = tensor.device.type
    on = not torch.compiler.is_compiling() and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if on else contextlib.nullcontext()

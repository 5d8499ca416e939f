"""Policies that choose one point of a Box, and explore by adding noise."""

import torch
from torch import Tensor

from rlcore.data.nest import Nest
from rlcore.data.spec import Spec
from rlcore.nets.networks import Network, NetworkSpec
from rlcore.policies.base import Choice
from rlcore.policies.box import BoxPolicy
from rlcore.policies.distributions import Gaussian


class DeterministicPolicy(BoxPolicy):
    """tanh keeps the output in the Box. `deviation` is the noise's, where the Box is -1 to 1."""

    def __init__(
        self,
        spec: Spec,
        network: Network,
        *,
        normalize: bool = True,
        seed: int | None = None,
        deviation: float = 0.1,
    ) -> None:
        super().__init__(spec, network, normalize=normalize, seed=seed)
        self.deviation = deviation

    def best_action(self, output: Tensor) -> Tensor:
        return self.env_action(output.tanh())

    def explore(self, output: Tensor, draws: Tensor, ids: Tensor, state: Tensor | None) -> Choice:
        return self.env_action(self._perturbed(output, draws)), None, {}

    def distribution_of(self, output: Tensor) -> Gaussian:
        return Gaussian(output.tanh(), torch.full_like(output[0], self.deviation).log())

    def _perturbed(self, output: Tensor, normal: Tensor) -> Tensor:
        return output.tanh().add(normal, alpha=self.deviation).clamp(-1, 1)


class LatentPolicy(DeterministicPolicy):
    """The network chooses a latent within `latent_range`, and a decoder makes the action of it.

    The decoder also predicts `changes` numbers about the next state. The extra is the `latent`.
    """

    latent_range: Tensor

    def __init__(
        self,
        spec: Spec,
        network_spec: NetworkSpec,
        latent_size: int,
        changes: int,
        *,
        normalize: bool,
        seed: int | None,
        deviation: float,
    ) -> None:
        network = Network(network_spec, latent_size)
        super().__init__(spec, network, normalize=normalize, seed=seed, deviation=deviation)
        self.latent_size, (self.context, self.context_size) = latent_size, network_spec.encoder()
        sizes = (
            self.context_size + latent_size,
            *network_spec.hidden,
            self.codec.continuous + changes,
        )
        self.decoder = network_spec.mlp(sizes)
        self.register_buffer("latent_range", torch.tensor([[-1.0], [1.0]]).repeat(1, latent_size))

    def draws_per_step(self) -> tuple[int, int]:
        return 0, self.latent_size

    def distribution_of(self, output: Tensor) -> Gaussian:
        raise TypeError("a LatentPolicy's noise is in its latents, so only its samples are known")

    def latent(self, unit: Tensor) -> Tensor:
        """The latent within `latent_range` for a point within -1 to 1."""
        low, high = self.latent_range[0], self.latent_range[1]
        return low + (high - low) * (unit + 1) / 2

    def decode(self, context: Tensor, latent: Tensor) -> tuple[Tensor, Tensor]:
        """The actions in [-1, 1], and the predicted changes."""
        decoded, size = self.decoder(torch.cat([context, latent], 1)), self.codec.continuous
        return decoded[:, :size].tanh(), decoded[:, size:]

    def best_action(self, output: Tensor) -> Tensor:
        chosen, context = output.tensor_split([self.latent_size], 1)
        return self.env_action(self.decode(context, self.latent(chosen.tanh()))[0])

    def explore(self, output: Tensor, draws: Tensor, ids: Tensor, state: Tensor | None) -> Choice:
        chosen, context = output.tensor_split([self.latent_size], 1)
        latent = self.latent(self._perturbed(chosen, draws))
        action = self.env_action(self.decode(context, latent)[0])
        return action, None, {"latent": latent}

    def _output(self, inputs: Nest) -> Tensor:
        return torch.cat([self.network(inputs), self.context(inputs)], 1)

"""What every learner shares."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rlcore import seeding
from rlcore.batch import Batch, Sample
from rlcore.configs import Config
from rlcore.learners.adam import Adam
from rlcore.nest import Nest, map_leaves
from rlcore.nets.inputs import EncoderFactory, Network, to_tensors
from rlcore.policies import FeedForwardPolicy
from rlcore.spec import Spec


@dataclass(frozen=True)
class Update:
    """What one call of `update` gives back, as tensors on the learner's device."""

    metrics: dict[str, Tensor]
    priorities: Tensor | None = None
    """One per row of the batch, from learners that train on replay."""


class Learner(nn.Module):
    """Trains `policy`. Its state dict holds the networks, the optimiser and the normalisers."""

    Config: ClassVar[type[Config]]
    policy: FeedForwardPolicy

    def __init__(
        self,
        spec: Spec,
        config: Any = None,
        *,
        net: EncoderFactory | None = None,
        device: str | torch.device = "cpu",
        seed: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(spec, Spec):
            raise TypeError(f"spec is {spec!r}, expected a Spec such as envs.spec")
        if not isinstance(config, self.Config | None):
            raise TypeError(f"config is {config!r}, expected a {type(self).__name__}.Config")
        self.spec, self.config, self.device = spec, config or self.Config(), _usable(device)
        self.own_net, self.updates = net is not None, 0
        self._shuffling = torch.Generator().manual_seed(seeding.derive(seed, "minibatches"))
        with seeded_torch(seeding.derive(seed, "weights")):
            self.build(net, seed)
        self.to(self.device).eval()
        self._optimizers = [module for module in self.modules() if isinstance(module, Adam)]
        # Stock networks act alike in both modes, and switching costs as much as a small layer.
        self._has_modes = self.own_net or not type(self).__module__.startswith("rlcore.")

    def update(self, batch: Batch) -> Update:
        """Learn from one batch, without reading any tensor on the host."""
        if isinstance(batch, Sample) and batch.gamma != self.config.gamma:
            raise ValueError(
                f"the buffer's gamma is {batch.gamma}, but the learner's is {self.config.gamma}"
            )
        self.updates += 1
        if self._has_modes:
            self.train()
        try:
            with torch.enable_grad():
                return self._update(batch)
        finally:
            if self._has_modes:
                self.eval()

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        """Make `policy` and the other modules, under a seeded torch generator."""
        raise NotImplementedError

    def network(
        self, outputs: int, net: EncoderFactory | None = None, output_gain: float | None = None
    ) -> Network:
        """A network from prepared observations to `outputs` numbers, as the config describes."""
        shape: dict[str, Any] = {"hidden": self.config.hidden, "activation": self.config.activation}
        return Network(
            self.spec.observation_space, outputs, net=net, output_gain=output_gain, **shape
        )

    def uses_kernels(self) -> bool:
        """Whether the policy's MLP runs natively."""
        return self.policy.network.head.is_native()

    def scale_lr(self, factor: float) -> None:
        """Set every optimiser's learning rate to this multiple of its first."""
        for optimizer in self._optimizers:
            optimizer.lr.fill_(optimizer.first_lr * factor)

    def get_extra_state(self) -> dict[str, Any]:
        return {"updates": self.updates, "shuffling": self._shuffling.get_state()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        self._shuffling.set_state(state["shuffling"].cpu())

    def _shuffled(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self._shuffling)

    def _minibatches(self, rows: Nest, count: int, epochs: int) -> Iterator[Nest]:
        """Shuffled passes over tensors of `count` rows."""
        for _ in range(epochs):
            for chosen in self._shuffled(count).to(self.device).split(self.config.batch_size):
                yield map_leaves(lambda x, chosen=chosen: x.index_select(0, chosen), rows)

    def _update(self, batch: Batch) -> Update:
        raise NotImplementedError

    def _tensors(self, batch: Batch, *names: str) -> tuple[Any, ...]:
        if missing := [name for name in names if name not in batch]:
            raise ValueError(f"{type(self).__name__} needs the batch fields {', '.join(missing)}")
        return to_tensors(tuple(batch[name] for name in names), self.device)  # type: ignore[no-any-return]


@contextlib.contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Seed torch's global CPU generator, and put it back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _usable(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ValueError(f"device is {name!r}, expected one such as 'cpu' or 'cuda'") from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device is {name!r}, but this torch finds no CUDA device")
    return device

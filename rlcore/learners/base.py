"""What every learner shares."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rlcore import checks, seeding
from rlcore.batch import Batch
from rlcore.learners.adam import Adam
from rlcore.nets.inputs import EncoderFactory, to_tensors
from rlcore.nets.mlp import ACTIVATIONS, Activation
from rlcore.policies import FeedForwardPolicy
from rlcore.spec import Spec


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings that every learner has."""

    num_envs: int = 16
    """Envs to collect from, unless the run is given a pool."""
    horizon: int = 128
    """Steps of each env between rounds of learning."""
    batch_size: int = 256
    """Transitions per gradient step."""
    hidden: tuple[int, ...] = (64, 64)
    """Widths of the hidden layers."""
    activation: Activation = "tanh"
    """Between the hidden layers."""
    normalize_obs: bool = True
    """Standardise Box observations by their running statistics."""
    lr: float = 3e-4
    """Adam's learning rate."""
    anneal_lr: bool = True
    """Lower the learning rate linearly to 0 over the run."""
    max_grad_norm: float = 0.5
    """Gradients are scaled down to this norm."""
    gamma: float = 0.99
    """The discount."""
    eval_every: int | None = None
    """Steps between evaluations; by default a twentieth of the run, and 0 for none."""
    eval_episodes: int = 20
    """Episodes in each of those evaluations."""

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, list | tuple):
            raise TypeError(f"hidden is {self.hidden!r}, expected widths such as (64, 64)")
        object.__setattr__(self, "hidden", tuple(checks.integer("hidden", w) for w in self.hidden))
        checks.one_of("activation", self.activation, ACTIVATIONS)
        checks.fields(self, checks.integer, "num_envs", "horizon", "batch_size", "eval_episodes")
        checks.fields(self, checks.positive, "lr", "max_grad_norm")
        checks.fields(self, checks.fraction, "gamma")
        checks.fields(self, checks.flag, "normalize_obs", "anneal_lr")
        if self.eval_every is not None:
            checks.integer("eval_every", self.eval_every, 0)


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
    optimizer: Adam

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
        self._own_net = net is not None
        with seeded_torch(seeding.derive(seed, "weights")):
            self._build(net, seed)
        self.to(self.device).eval()

    def update(self, batch: Batch) -> Update:
        """Learn from one batch, without reading any tensor on the host."""
        # Stock networks act alike in both modes, and switching costs as much as a small layer.
        if self._own_net:
            self.train()
        try:
            with torch.enable_grad():
                return self._update(batch)
        finally:
            if self._own_net:
                self.eval()

    def _build(self, net: EncoderFactory | None, seed: int | None) -> None:
        raise NotImplementedError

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

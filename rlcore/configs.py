"""The learners' settings. They import no torch, so that help and typos are answered at once."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, get_args

from rlcore import checks

Activation: TypeAlias = Literal["tanh", "relu"]


@dataclass(frozen=True, kw_only=True)
class Config:
    """What every learner has. No schedule depends on a run's `steps`, so a run can be extended."""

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
    lr_steps: int = 1_000_000
    """Steps over which the learning rate falls linearly to a tenth; 0 keeps it constant."""
    max_grad_norm: float = 0.5
    """Gradients are scaled down to this norm."""
    gamma: float = 0.99
    """The discount."""
    eval_every: int | None = None
    """Steps between evaluations, or 0 for none. By default the gap grows from 2,000 to 50,000."""
    eval_episodes: int = 20
    """Episodes in each of those evaluations."""

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, list | tuple):
            raise TypeError(f"hidden is {self.hidden!r}, expected widths such as (64, 64)")
        vars(self).update(hidden=tuple(checks.integer("hidden", width) for width in self.hidden))
        checks.one_of("activation", self.activation, get_args(Activation))
        checks.fields(self, checks.integer, "num_envs", "horizon", "batch_size", "eval_episodes")
        checks.fields(self, checks.positive, "lr", "max_grad_norm")
        checks.fields(self, checks.fraction, "gamma")
        checks.fields(self, checks.flag, "normalize_obs")
        checks.fields(self, checks.count, "lr_steps")
        if self.eval_every is not None:
            checks.fields(self, checks.count, "eval_every")

    @classmethod
    def named(cls, settings: Mapping[str, Any]) -> Self:
        """Build one, and answer an unknown name with the nearest known."""
        for name in settings:
            checks.one_of("setting", name, (field.name for field in dataclasses.fields(cls)))
        return cls(**settings)


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(Config):
    """For learners that pass over each rollout several times."""

    epochs: int = 10
    """Passes over each rollout."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.integer, "epochs")


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(Config):
    """For learners that train on samples of replay."""

    num_envs: int = 8
    """Envs to collect from, unless the run is given a pool."""
    horizon: int = 4
    """Steps of each env between rounds of learning."""
    batch_size: int = 128
    """Transitions per gradient step."""
    hidden: tuple[int, ...] = (128, 128)
    """Widths of the hidden layers."""
    activation: Activation = "relu"
    """Between the hidden layers."""
    lr: float = 1e-3
    """Adam's learning rate."""
    max_grad_norm: float = 10.0
    """Gradients are scaled down to this norm."""
    steps_per_update: float = 16.0
    """Transitions collected for each gradient step."""
    capacity: int = 100_000
    """Slots of replay."""
    warm_up: int = 1000
    """Random steps before learning starts."""
    n_step: int = 3
    """Steps in each return."""
    alpha: float = 0.6
    """The exponent of priorities; 0 samples uniformly."""
    beta: float = 0.4
    """The exponent of importance weights."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.integer, "capacity", "n_step")
        checks.fields(self, checks.positive, "steps_per_update")
        checks.fields(self, checks.fraction, "alpha", "beta")
        checks.fields(self, checks.count, "warm_up")


@dataclass(frozen=True, kw_only=True)
class PPOConfig(RolloutConfig):
    lam: float = 0.95
    """The decay of the advantage trace."""
    clip: float = 0.2
    """How far from 1 the probability ratio is rewarded for going."""
    value_weight: float = 0.5
    """Of the critic's squared error, in units of the returns' deviation."""
    entropy_weight: float = 0.0
    """Of the bonus for entropy."""
    initial_std: float = 0.6
    """Of continuous actions, where the Box is -1 to 1."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.fraction, "lam")
        checks.fields(self, checks.positive, "clip", "initial_std")
        checks.fields(self, checks.number, "value_weight", "entropy_weight")


@dataclass(frozen=True, kw_only=True)
class DQNConfig(ReplayConfig):
    double: bool = True
    """Choose the next action with the online network, and value it with the target."""
    dueling: bool = True
    """Predict the state's value and each action's advantage apart."""
    target_period: int = 100
    """Updates between copies into the target network."""
    epsilon_start: float = 1.0
    """The share of random actions at first."""
    epsilon_end: float = 0.05
    """The share of random actions once it has fallen."""
    epsilon_steps: int = 30_000
    """Steps over which it falls."""
    hold: float = 1.0
    """Mean steps for which a random action is repeated; more reaches further where moves cancel."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.flag, "double", "dueling")
        checks.fields(self, checks.integer, "target_period")
        checks.fields(self, checks.count, "epsilon_steps")
        checks.fields(self, checks.fraction, "epsilon_start", "epsilon_end")
        checks.fields(self, lambda name, value: checks.number(name, value, 1), "hold")


@dataclass(frozen=True, kw_only=True)
class SACConfig(ReplayConfig):
    num_envs: int = 4
    """Envs to collect from, unless the run is given a pool."""
    horizon: int = 1
    """Steps of each env between rounds of learning."""
    batch_size: int = 256
    """Transitions per gradient step."""
    hidden: tuple[int, ...] = (256, 256)
    """Widths of the hidden layers."""
    lr: float = 3e-4
    """Adam's learning rate."""
    steps_per_update: float = 1.0
    """Transitions collected for each gradient step."""
    capacity: int = 1_000_000
    """Slots of replay."""
    n_step: int = 1
    """Steps in each return. Only the last of them gets the bonus for entropy."""
    alpha: float = 0.0
    """The exponent of priorities; 0 samples uniformly."""
    tau: float = 0.005
    """How far the target critics move towards the critics at each update."""
    initial_temperature: float = 0.2
    """The weight of entropy at first; it is then learned."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.fraction, "tau")
        checks.fields(self, checks.positive, "initial_temperature")


CONFIGS: dict[str, type[Config]] = {"dqn": DQNConfig, "ppo": PPOConfig, "sac": SACConfig}

"""The settings that several learners share."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, get_args

from rlcore.base import checks
from rlcore.configs.hints import hint

Activation: TypeAlias = Literal["tanh", "relu"]
Channels: TypeAlias = Literal["auto", "first", "last"]
Memory: TypeAlias = Literal["lstm", "gru"]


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
    """Standardise Box observations, other than images, by their running statistics."""
    pixel_scale: float = 255.0
    """Images, which are uint8 arrays of 2 to 4 axes, are divided by this."""
    channels: Channels = "auto"
    """Where an image has its channels; auto takes the shorter of those two axes."""
    categories: tuple[int, ...] = ()
    """Read an image's cells as categories, not pixels: how many there are in each channel."""
    lr: float = 3e-4
    """Adam's learning rate."""
    lr_steps: int = 1_000_000
    """Steps over which the learning rate falls linearly to a tenth; 0 keeps it constant."""
    max_grad_norm: float = 0.5
    """Gradients are scaled down to this norm."""
    gamma: float = 0.99
    """The discount."""
    eval_every: int | None = None
    """Steps between evaluations, or 0 for none. By default, as often as their budget allows."""
    eval_episodes: int | None = None
    """Episodes in each evaluation. By default 20, or fewer if they are long."""
    eval_max_length: int | None = None
    """Steps after which evaluation cuts an episode. By default, well past the longest known."""
    capture: bool = False
    """On CUDA, run each update as one CUDA graph."""
    bf16: bool = False
    """Multiply the layers' matrices in bfloat16, on a GPU or a CPU that has the instructions."""

    def __new__(cls, *args: Any, **settings: Any) -> Self:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in settings:
            checks.one_of("setting", name, known, hint(name, known))
        return super().__new__(cls)

    def __post_init__(self) -> None:
        checks.fields(self, _sizes, "hidden", "categories")
        checks.one_of("channels", self.channels, get_args(Channels))
        checks.one_of("activation", self.activation, get_args(Activation))
        checks.fields(self, checks.integer, "num_envs", "horizon", "batch_size")
        checks.fields(self, checks.positive, "lr", "max_grad_norm", "pixel_scale")
        checks.fields(self, checks.fraction, "gamma")
        checks.fields(self, checks.flag, "normalize_obs", "capture", "bf16")
        checks.fields(self, checks.count, "lr_steps")
        if self.eval_every is not None:
            checks.fields(self, checks.count, "eval_every")
        for name in ("eval_episodes", "eval_max_length"):
            if getattr(self, name) is not None:
                checks.fields(self, checks.integer, name)


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(Config):
    """For learners that pass over each rollout several times."""

    epochs: int = 10
    """Passes over each rollout."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.integer, "epochs")


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(Config):
    """The settings of replay, less the exponent of priorities, whose name varies by learner."""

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
    beta: float = 0.4
    """The exponent of importance weights."""
    frame_stack: int = 1
    """How many frames the first axis of an observation has, so that replay stores each once."""
    hold_ratio: bool = True
    """Actors wait for the learner to keep to steps_per_update. Without it they never wait."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.integer, "capacity", "n_step", "frame_stack")
        checks.fields(self, checks.positive, "steps_per_update")
        checks.fields(self, checks.fraction, "beta")
        checks.fields(self, checks.count, "warm_up")
        checks.fields(self, checks.flag, "hold_ratio")

    @property
    def prioritization(self) -> float:
        """The exponent of priorities."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(OffPolicyConfig):
    """For learners that train on samples of replay."""

    alpha: float = 0.6
    """The exponent of priorities; 0 samples uniformly."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.fraction, "alpha")

    @property
    def prioritization(self) -> float:
        return self.alpha


@dataclass(frozen=True, kw_only=True)
class OfflineConfig(Config):
    """For learners that train only on a dataset."""

    num_envs: int = 1
    """Unused, since nothing is collected."""
    horizon: int = 1
    """Unused, since nothing is collected."""
    hidden: tuple[int, ...] = (256, 256)
    """Widths of the hidden layers."""
    activation: Activation = "relu"
    """Between the hidden layers."""
    lr: float = 1e-3
    """Adam's learning rate."""
    max_grad_norm: float = 10.0
    """Gradients are scaled down to this norm."""


def _sizes(name: str, value: object) -> tuple[int, ...]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} is {value!r}, expected sizes such as (64, 64)")
    return tuple(checks.integer(name, size) for size in value)

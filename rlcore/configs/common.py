"""The settings that several learners share. A subclass restates one to change its default."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

from rlcore.base import checks
from rlcore.configs.fields import (
    Count,
    Fraction,
    Hold,
    Names,
    Pairs,
    Positive,
    Size,
    Sizes,
    checks_of,
)
from rlcore.configs.hints import hint

Activation: TypeAlias = Literal["tanh", "relu", "elu", "gelu", "silu"]
Channels: TypeAlias = Literal["auto", "first", "last"]
Memory: TypeAlias = Literal["lstm", "gru"]

_LEAST_RANDOM_HOLD = 32


@dataclass(frozen=True, kw_only=True)
class Config:
    """Every learner's settings. No schedule depends on `steps`, so a run can be extended."""

    num_envs: Size = 16
    """Number of envs to collect from, unless the run is given a pool."""
    horizon: Size = 128
    """Steps of each env between rounds of learning."""
    batch_size: Size = 256
    """Transitions in each gradient step."""
    hidden: Sizes = (64, 64)
    """Widths of the hidden layers."""
    activation: Activation = "tanh"
    """Activation function between the hidden layers."""
    layer_norm: bool = False
    """Apply layer normalisation before each hidden layer's activation."""
    normalize_obs: bool = True
    """Standardise Box observations, other than images, by their running statistics."""
    pixel_scale: Positive | None = None
    """Divisor of the pixels of images, which are uint8 arrays of 2 to 4 axes. By default they are
    scaled to the range seen so far or, with a net or without normalize_obs, the space's bound."""
    channels: Channels = "auto"
    """Position of an image's channel axis; auto takes the shorter of the first and the last."""
    categories: Sizes = ()
    """Number of categories in each channel of an image whose cells are labels, read as one-hot."""
    plain_spaces: bool = False
    """Use one-hot for any number of categories, no padding for a CNN's strides, and action bounds
    as they stand. Runs of format version 1 have it."""
    lr: Positive = 3e-4
    """Adam's learning rate."""
    lr_half_steps: Size = 200_000
    """Steps after which the learning rate is half of lr. It falls as an inverse square root, to a
    tenth at the least."""
    lr_steps: Count | None = None
    """Steps over which the learning rate falls linearly to a tenth instead; 0 keeps it constant."""
    max_grad_norm: Positive = 0.5
    """Largest norm of the gradient, above which it is scaled down."""
    gamma: Fraction = 0.99
    """Discount factor."""
    eval_every: Count | None = None
    """Steps between evaluations, or 0 for none. By default they take a small share of a run."""
    eval_episodes: Size | None = None
    """Episodes in each evaluation. By default 20, or 400 with many agents, or fewer if long."""
    eval_max_length: Size | None = None
    """Steps after which evaluation cuts an episode. By default, well past the longest known."""
    capture: bool = False
    """On CUDA, run each update and each step of acting as a graph. A CPU captures without this."""
    bf16: bool = False
    """Multiply the layers' matrices in bfloat16, on a GPU or a CPU that has the instructions."""

    def __new__(cls, *args: Any, **settings: Any) -> Self:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in settings:
            checks.one_of("setting", name, known, hint(name, known))
        return super().__new__(cls)

    def __post_init__(self) -> None:
        kind: type = type(self)
        for name, check in checks_of(kind).items():
            checks.fields(self, check, name)

    @property
    def random_hold(self) -> int:
        """Steps for which a warm-up repeats a random action."""
        return 1


@dataclass(frozen=True, kw_only=True)
class CriticSettings:
    """The settings of a learner whose critic is apart from its policy."""

    critic_hidden: Sizes | None = None
    """Widths of the critic's hidden layers; by default the policy's."""
    critic_lr: Positive | None = None
    """Learning rate of the critic; by default lr."""
    critic_only: Names = ()
    """Keys of a Dict observation that the critic reads and the policy does not."""


@dataclass(frozen=True, kw_only=True)
class NoiseSettings:
    """The settings of a learner whose exploration is correlated in time."""

    noise_hold: Hold = 32
    """Most steps for which a draw of exploration noise is kept; 1 draws afresh at each step."""

    @property
    def random_hold(self) -> int:
        """Longer than `noise_hold`, since random actions have no policy to steer them."""
        return max(2 * self.noise_hold, _LEAST_RANDOM_HOLD) if self.noise_hold > 1 else 1


@dataclass(frozen=True, kw_only=True)
class RewardSettings:
    """The settings of a learner that estimates action values."""

    normalize_reward: bool = True
    """Learn values in units of the rewards' root mean square, so that their scale has no effect."""


@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    """The settings of a learner that can train on a PettingZoo env."""

    policies: Pairs = ()
    """Each agent that is to have a policy of some name, and that name. The other agents share one
    where their spaces are the same."""
    self_play: bool | None = None
    """Train against earlier policies too, and evaluate against a fixed opponent. By default it is
    on if the rewards of random play sum to zero."""


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(AgentSettings, Config):
    """The settings of a learner that passes over each rollout several times."""

    epochs: Size = 10
    """Passes over each rollout."""


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(AgentSettings, Config):
    """The settings of replay, less the exponent of priorities, whose name varies by learner."""

    num_envs: int = 8
    horizon: int = 4
    batch_size: int = 128
    hidden: tuple[int, ...] = (128, 128)
    activation: Activation = "relu"
    lr: float = 1e-3
    max_grad_norm: float = 10.0
    steps_per_update: Positive = 16.0
    """Transitions collected for each gradient step."""
    capacity: Size = 100_000
    """Capacity of the replay buffer, in steps."""
    warm_up: Count = 1000
    """Steps before learning starts."""
    random_warm_up: bool = True
    """Take the warm-up's actions at random, and not from the policy."""
    n_step: Size = 3
    """Steps in each n-step return."""
    beta: Fraction = 0.4
    """Exponent of prioritized replay's importance weights."""
    frame_stack: Size = 1
    """Frames that the env stacks on the first axis of an observation. Replay stores each once."""
    hold_ratio: bool = True
    """Limit the rate of actors, so that the replay ratio keeps to steps_per_update."""
    hindsight: Count | None = 0
    """Rows relabelled with an achieved goal for each real one; 0 turns hindsight replay off.
    None is 4 on a goal env whose compute_reward gives its real rewards, and else 0."""
    demo_ratio: Fraction | None = None
    """Chance that each row of a batch is a demonstration; by default 0.25 if there are any."""

    @property
    def prioritization(self) -> float:
        """The exponent of priorities."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(OffPolicyConfig):
    """The settings of a learner that trains on samples of replay."""

    alpha: Fraction = 0.6
    """Exponent of replay's priorities; 0 samples uniformly."""

    @property
    def prioritization(self) -> float:
        return self.alpha


@dataclass(frozen=True, kw_only=True)
class OfflineConfig(Config):
    """The settings of a learner that trains only on a dataset."""

    num_envs: int = 1
    """Number of envs, which is unused since nothing is collected."""
    horizon: int = 1
    """Steps between rounds of learning, which is unused since nothing is collected."""
    hidden: tuple[int, ...] = (256, 256)
    activation: Activation = "relu"
    lr: float = 1e-3
    max_grad_norm: float = 10.0

"""The settings of the learners that act on action values."""

from dataclasses import dataclass
from typing import Annotated

from rlcore.base import checks
from rlcore.configs.common import Memory, NoiseSettings, ReplayConfig, RewardSettings
from rlcore.configs.fields import Count, Fraction, NonNegative, Real, Size, within


@dataclass(frozen=True, kw_only=True)
class QConfig(NoiseSettings, RewardSettings, ReplayConfig):
    """The settings that DQN and R2D2 share."""

    lr_half_steps: int = 20_000
    n_step: int = 5
    dueling: bool = True
    """Predict the state's value and each action's advantage apart."""
    target_period: Size = 100
    """Updates between copies into the target network."""
    tau: Fraction = 0.0
    """Share of the way that the target moves at each update; 0 copies it every target_period."""
    epsilon_start: Fraction = 1.0
    """Share of random actions at first."""
    epsilon_end: Fraction = 0.05
    """Share of random actions after epsilon_steps."""
    epsilon_steps: Count = 30_000
    """Steps over which epsilon falls from epsilon_start to epsilon_end."""
    epsilon_spread: NonNegative | None = None
    """Spread of epsilon, as in Ape-X: explorer i of N has epsilon^(1 + this x i / (N - 1)).
    By default it is 0 for envs and 1 for actors."""


@dataclass(frozen=True, kw_only=True)
class DQNConfig(QConfig):
    """DQN: double, dueling, n-step and prioritized, for discrete actions."""

    hindsight: int | None = None
    double: bool = True
    """Choose the next action with the online network, and value it with the target."""
    hold: Annotated[float, within(1)] = 1.0
    """Mean number of steps for which a random action is repeated, as in ez-greedy exploration."""
    atoms: Count = 0
    """Number of atoms in a distribution of returns (C51); 0 learns only the mean."""
    v_min: Real = -10.0
    """Value of C51's lowest atom. Discounted returns below it are cut off."""
    v_max: Real = 10.0
    """Value of C51's highest atom. Discounted returns above it are cut off."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.atoms == 1:
            raise ValueError("atoms is 1, expected 0 or at least 2")
        if self.v_min >= self.v_max:
            raise ValueError(f"v_min is {self.v_min}, expected less than v_max, {self.v_max}")


@dataclass(frozen=True, kw_only=True)
class R2D2Config(QConfig):
    """R2D2: DQN with a memory, for discrete actions."""

    batch_size: int = 32
    """Sequences in each gradient step."""
    hidden: tuple[int, ...] = (64,)
    """Widths of the layers before the memory."""
    lr_half_steps: int = 200_000
    steps_per_update: float = 32.0
    memory: Memory = "lstm"
    """Kind of recurrent layer."""
    memory_size: Size = 64
    """Hidden size of the LSTM or GRU, and of the layer after it."""
    length: Size = 20
    """Steps that each sequence trains on."""
    burn_in: Count = 4
    """Steps before each sequence that only refresh the stored state."""
    stride: Size | None = None
    """Steps between the starts of sequences; by default their length."""
    rescale: bool = True
    """Learn values squashed by a square root, so that rewards need no clipping."""
    eta: Fraction = 0.9
    """Share of a sequence's priority that is its largest error; the rest is its mean error."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stride is not None:
            checks.integer("stride", self.stride, 1, self.length)


@dataclass(frozen=True, kw_only=True)
class R2D3Config(R2D2Config):
    """R2D3: R2D2 that also learns from an expert's steps, given as --demos."""

    demo_ratio: float | None = 0.25
    """Chance that each sequence of a batch is a demonstration."""
    n_step_weight: NonNegative = 1.0
    """Weight of the squared n-step error in the loss."""
    one_step_weight: NonNegative = 1.0
    """Weight of the squared 1-step error in the loss."""
    margin_weight: NonNegative = 1.0
    """Weight of the margin loss on the expert's steps."""
    margin: NonNegative = 0.8
    """Margin by which the value of the expert's action should lead the others."""
    weight_decay: NonNegative = 1e-5
    """Weight of the sum of the squared parameters in the loss."""
    pretrain_updates: Count = 0
    """Updates on the demonstrations alone, before the policy first acts."""

"""The settings of the learners that act on action values."""

import math
from dataclasses import dataclass
from typing import get_args

from rlcore.base import checks
from rlcore.configs.common import Memory, ReplayConfig


@dataclass(frozen=True, kw_only=True)
class QConfig(ReplayConfig):
    """What DQN and R2D2 share."""

    dueling: bool = True
    """Predict the state's value and each action's advantage apart."""
    target_period: int = 100
    """Updates between copies into the target network."""
    tau: float = 0.0
    """If above 0, the target instead moves this far towards the network at each update."""
    epsilon_start: float = 1.0
    """The share of random actions at first."""
    epsilon_end: float = 0.05
    """The share of random actions once it has fallen."""
    epsilon_steps: int = 30_000
    """Steps over which it falls."""
    epsilon_spread: float | None = None
    """Each env, or each actor, raises epsilon to its own power from 1 to 1 + this. By default it is
    0 for envs and 1 for actors."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.flag, "dueling")
        checks.fields(self, checks.integer, "target_period")
        checks.fields(self, checks.count, "epsilon_steps")
        checks.fields(self, checks.fraction, "tau", "epsilon_start", "epsilon_end")
        if self.epsilon_spread is not None:
            checks.fields(self, checks.number, "epsilon_spread")


@dataclass(frozen=True, kw_only=True)
class DQNConfig(QConfig):
    """DQN: double, dueling, n-step and prioritized, for Discrete actions."""

    double: bool = True
    """Choose the next action with the online network, and value it with the target."""
    hold: float = 1.0
    """Mean steps for which a random action is repeated; more reaches further where moves cancel."""
    atoms: int = 0
    """If above 0, learn the distribution of returns over this many values (C51)."""
    v_min: float = -10.0
    """The lowest of those values."""
    v_max: float = 10.0
    """The highest. Discounted returns outside the two are cut off."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.flag, "double")
        checks.fields(self, lambda name, value: checks.number(name, value, 1), "hold")
        checks.fields(self, lambda name, x: checks.number(name, x, -math.inf), "v_min", "v_max")
        checks.fields(self, checks.count, "atoms")
        if self.atoms == 1:
            raise ValueError("atoms is 1, expected 0 or at least 2")
        if self.v_min >= self.v_max:
            raise ValueError(f"v_min is {self.v_min}, expected less than v_max, {self.v_max}")


@dataclass(frozen=True, kw_only=True)
class R2D2Config(QConfig):
    """R2D2: DQN with a memory, for Discrete actions."""

    batch_size: int = 32
    """Sequences per gradient step."""
    hidden: tuple[int, ...] = (64,)
    """Widths of the layers before the memory."""
    steps_per_update: float = 32.0
    """Transitions collected for each gradient step."""
    n_step: int = 5
    """Steps in each return."""
    memory: Memory = "lstm"
    """The recurrent layer."""
    memory_size: int = 64
    """Its width, and that of the layer after it."""
    length: int = 20
    """Steps that each sequence trains on."""
    burn_in: int = 4
    """Earlier steps that only refresh the stored state."""
    stride: int | None = None
    """Steps between the starts of sequences; by default their length."""
    rescale: bool = True
    """Learn values squashed by a square root, so that rewards need no clipping."""
    eta: float = 0.9
    """A priority is this share of a sequence's largest error, and the rest of its mean."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("memory", self.memory, get_args(Memory))
        checks.fields(self, checks.integer, "memory_size", "length")
        checks.fields(self, checks.count, "burn_in")
        checks.fields(self, checks.flag, "rescale")
        checks.fields(self, checks.fraction, "eta")
        if self.stride is not None:
            checks.fields(self, lambda name, x: checks.integer(name, x, 1, self.length), "stride")


@dataclass(frozen=True, kw_only=True)
class R2D3Config(R2D2Config):
    """R2D3: R2D2 that also learns from an expert's steps, given as --demos."""

    demo_ratio: float = 0.25
    """The chance that each sequence of a batch is a demonstration."""
    n_step_weight: float = 1.0
    """Of the squared n-step error."""
    one_step_weight: float = 1.0
    """Of the squared 1-step error."""
    margin_weight: float = 1.0
    """Of the margin loss on the expert's steps."""
    margin: float = 0.8
    """How far the expert's action should lead the others."""
    weight_decay: float = 1e-5
    """Of the sum of the squared weights."""
    pretrain_updates: int = 0
    """Updates on the demonstrations alone, before the policy first acts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.fraction, "demo_ratio")
        checks.fields(self, checks.count, "pretrain_updates")
        weights = ("n_step_weight", "one_step_weight", "margin_weight", "weight_decay")
        checks.fields(self, checks.number, "margin", *weights)

"""The settings of the learners that train a policy network."""

from dataclasses import dataclass
from typing import get_args

from rlcore.base import checks
from rlcore.configs.common import (
    Memory,
    OfflineConfig,
    OffPolicyConfig,
    ReplayConfig,
    RolloutConfig,
)


@dataclass(frozen=True, kw_only=True)
class PPOConfig(RolloutConfig):
    """PPO: proximal policy optimisation, for Discrete or Box actions."""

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
    memory: Memory | None = None
    """A recurrent layer after the hidden ones, which gradients cross for one horizon."""
    memory_size: int = 64
    """Its width."""
    vtrace: bool = False
    """Correct for rollouts of an older policy. A run with actors turns it on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.fraction, "lam")
        checks.fields(self, checks.positive, "clip", "initial_std")
        checks.fields(self, checks.number, "value_weight", "entropy_weight")
        checks.fields(self, checks.integer, "memory_size")
        checks.fields(self, checks.flag, "vtrace")
        if self.memory is not None:
            checks.one_of("memory", self.memory, get_args(Memory))


@dataclass(frozen=True, kw_only=True)
class TwinCriticConfig(OffPolicyConfig):
    """What SAC and TD3 share."""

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
    """Steps in each return."""
    tau: float = 0.005
    """How far the targets move towards their networks at each update."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.fraction, "tau")


@dataclass(frozen=True, kw_only=True)
class SACConfig(TwinCriticConfig):
    """SAC: soft actor-critic, for a bounded Box."""

    initial_temperature: float = 0.2
    """The weight of entropy at first; it is then learned."""
    priority_exponent: float = 0.0
    """The exponent of replay's priorities; 0 samples uniformly."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.positive, "initial_temperature")
        checks.fields(self, checks.fraction, "priority_exponent")

    @property
    def prioritization(self) -> float:
        return self.priority_exponent


@dataclass(frozen=True, kw_only=True)
class TD3Config(TwinCriticConfig, ReplayConfig):
    """TD3: twin delayed deterministic policy gradients, for a bounded Box."""

    alpha: float = 0.0
    """The exponent of priorities; 0 samples uniformly."""
    exploration_noise: float = 0.1
    """The deviation of the noise in acting, where the Box is -1 to 1."""
    target_noise: float = 0.2
    """The deviation of the noise on the target's action."""
    noise_clip: float = 0.5
    """The bound of that noise."""
    policy_delay: int = 2
    """Updates of the critics for each of the actor and the targets."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.number, "exploration_noise", "target_noise", "noise_clip")
        checks.fields(self, checks.integer, "policy_delay")


@dataclass(frozen=True, kw_only=True)
class TD3VAEConfig(TD3Config):
    """TD3VAE: TD3 in the latent action space of a VAE, for a bounded Box."""

    latent_size: int | None = None
    """Axes of the latent action; by default twice the action's."""
    vae_lr: float = 1e-3
    """The VAE's learning rate."""
    kl_weight: float = 0.01
    """Of the latents' divergence from a standard normal, against the action's squared error."""
    dynamics_weight: float = 0.01
    """Of the squared error in the predicted change of state."""
    reencode_factor: float = 4.0
    """A stored latent is replaced if its error is this many times that of a fresh one."""
    pretrain_updates: int = 1000
    """Updates of the VAE on the warm-up's steps, before the policy first acts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.positive, "vae_lr")
        checks.fields(self, checks.number, "kl_weight", "dynamics_weight", "reencode_factor")
        checks.fields(self, checks.count, "pretrain_updates")
        if self.latent_size is not None:
            checks.fields(self, checks.integer, "latent_size")


@dataclass(frozen=True, kw_only=True)
class BCConfig(OfflineConfig):
    """BC: imitates the actions of a dataset, given as --data."""

    validation: float = 0.1
    """The share of the dataset's episodes that is held out, and scored after each epoch."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, lambda name, value: checks.number(name, value, 0, 0.5), "validation")


@dataclass(frozen=True, kw_only=True)
class IQLConfig(OfflineConfig):
    """IQL: implicit Q-learning, which improves on a dataset, given as --data."""

    n_step: int = 1
    """Steps in each return, where the run builds the buffer from a file."""
    tau: float = 0.005
    """How far the target critics move towards the critics at each update."""
    expectile: float = 0.7
    """0.5 values the data's own behaviour, and more leans towards its better actions."""
    advantage_weight: float = 3.0
    """Actions are imitated in proportion to exp(this times their advantage), up to 100."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.integer, "n_step")
        checks.fields(self, checks.fraction, "tau", "expectile")
        checks.fields(self, checks.number, "advantage_weight")

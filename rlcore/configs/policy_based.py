"""The settings of the learners that train a policy network."""

from dataclasses import dataclass
from typing import Annotated, Literal

from rlcore.configs.common import (
    Activation,
    CriticSettings,
    Memory,
    NoiseSettings,
    OfflineConfig,
    OffPolicyConfig,
    ReplayConfig,
    RewardSettings,
    RolloutConfig,
)
from rlcore.configs.fields import Count, Fraction, NonNegative, Positive, Real, Size, within


@dataclass(frozen=True, kw_only=True)
class PPOConfig(CriticSettings, NoiseSettings, RolloutConfig):
    """PPO: proximal policy optimisation, for any action space."""

    activation: Activation = "silu"
    layer_norm: bool = True
    lr: float = 7e-4
    gamma: float = 0.995
    lam: Fraction = 0.95
    """Lambda of generalised advantage estimation."""
    clip: Positive = 0.2
    """Clipping range of the probability ratio, on either side of 1."""
    value_weight: NonNegative = 0.5
    """Weight of the critic's squared error in the loss, in units of the returns' deviation."""
    entropy_weight: NonNegative = 0.0
    """Weight of the entropy bonus in the loss."""
    entropy_steps: Count = 0
    """Steps over which the weight of entropy moves linearly to entropy_end; 0 keeps it constant."""
    entropy_end: NonNegative = 0.0
    """Weight of the entropy bonus after entropy_steps."""
    target_kl: Positive | None = None
    """KL divergence from the rollout's policy at 1.5 times which an update makes no more steps."""
    value_clip: Positive | None = None
    """Clipping range of the critic's change in one update, in units of the returns' deviation."""
    tanh_mean: bool = False
    """Pass the mean of a Box's actions through tanh, as the policies of BC, SAC and TD3 do."""
    initial_std: Positive = 0.9
    """First standard deviation of continuous actions, where the Box is -1 to 1."""
    memory: Memory | None = None
    """Recurrent layer after the hidden ones, which gradients cross for one horizon."""
    memory_size: Size = 64
    """Hidden size of the LSTM or GRU."""
    vtrace: bool = False
    """Correct with V-trace for rollouts of an older policy. A run with actors turns it on."""


@dataclass(frozen=True, kw_only=True)
class TwinCriticConfig(CriticSettings, NoiseSettings, RewardSettings, OffPolicyConfig):
    """The settings that SAC and TD3 share."""

    num_envs: int = 4
    horizon: int = 1
    lr_half_steps: int = 100_000
    steps_per_update: float = 0.5
    capacity: int = 1_000_000
    warm_up: int = 4000
    noise_hold: int = 16
    hindsight: int | None = None
    critic: Literal["normalized", "plain"] = "normalized"
    """Kind of twin critics. Normalized ones have layer norm, read the action as strongly however
    wide the observation is, and are less pessimistic than plain ones, of which the lower counts."""
    policy_delay: Size = 2
    """Updates of the critics for each of the actor and the targets."""
    tau: Fraction = 0.03
    """Share of the way that the target networks move in each Polyak update."""


@dataclass(frozen=True, kw_only=True)
class SACConfig(TwinCriticConfig):
    """SAC: soft actor-critic, for a bounded Box or Discrete actions."""

    noise_hold: int = 4
    initial_temperature: Positive | None = None
    """First weight of entropy, which is then learned; by default 0.05 of a typical reward."""
    temperature: NonNegative | None = None
    """Fixed weight of entropy, in place of a learned one."""
    target_entropy: Real | None = None
    """Entropy that the temperature is learned towards. By default -0.5 for each axis of a Box,
    and for Discrete actions 0.3 of the most that there can be."""
    priority_exponent: Fraction = 0.0
    """Exponent of replay's priorities; 0 samples uniformly."""

    @property
    def prioritization(self) -> float:
        return self.priority_exponent


@dataclass(frozen=True, kw_only=True)
class TD3Config(TwinCriticConfig, ReplayConfig):
    """TD3: twin delayed deterministic policy gradients, for a bounded Box."""

    alpha: float = 0.0
    exploration_noise: NonNegative = 0.1
    """Standard deviation of the noise in acting, where the Box is -1 to 1."""
    target_noise: NonNegative = 0.2
    """Standard deviation of the noise on the target's action."""
    noise_clip: NonNegative = 0.5
    """Bound of the noise on the target's action."""


@dataclass(frozen=True, kw_only=True)
class TD3VAEConfig(TD3Config):
    """TD3VAE: TD3 in the latent action space of a VAE, for a bounded Box."""

    latent_size: Size | None = None
    """Axes of the latent action; by default twice the action's."""
    vae_lr: Positive = 1e-3
    """Learning rate of the VAE."""
    kl_weight: NonNegative = 0.01
    """Weight of the latents' KL divergence from a standard normal in the VAE's loss."""
    dynamics_weight: NonNegative = 0.01
    """Weight of the squared error in the predicted change of state in the VAE's loss."""
    reencode_factor: NonNegative = 4.0
    """Ratio of a stored latent's error to a fresh one's, above which it is encoded again."""
    pretrain_updates: Count = 1000
    """Updates of the VAE on the warm-up's steps, before the policy first acts."""


@dataclass(frozen=True, kw_only=True)
class BCConfig(OfflineConfig):
    """BC: imitates the actions of a dataset, given as --data."""

    validation: Annotated[float, within(0, 0.5)] = 0.1
    """Share of the dataset's episodes that is held out, and scored after each epoch."""


@dataclass(frozen=True, kw_only=True)
class IQLConfig(RewardSettings, OfflineConfig):
    """IQL: implicit Q-learning, which improves on a dataset, given as --data."""

    n_step: Size = 1
    """Steps in each n-step return, where the run builds the buffer from a file."""
    tau: Fraction = 0.005
    """Share of the way that the target critics move in each Polyak update."""
    expectile: Fraction = 0.7
    """Expectile of the value loss: 0.5 values the data's own actions, and more its better ones."""
    advantage_weight: NonNegative | None = None
    """Inverse temperature: an action is imitated in proportion to exp(this x its advantage). By
    default it is 10 over a typical reward."""

"""The settings of the learners that train a policy network."""

from dataclasses import dataclass
from typing import Annotated

from rlcore.configs.common import (
    CriticSettings,
    Memory,
    OfflineConfig,
    OffPolicyConfig,
    ReplayConfig,
    RolloutConfig,
)
from rlcore.configs.fields import Count, Fraction, NonNegative, Positive, Real, Size, within


@dataclass(frozen=True, kw_only=True)
class PPOConfig(CriticSettings, RolloutConfig):
    """PPO: proximal policy optimisation, for any action space."""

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
    initial_std: Positive = 0.6
    """First standard deviation of continuous actions, where the Box is -1 to 1."""
    memory: Memory | None = None
    """Recurrent layer after the hidden ones, which gradients cross for one horizon."""
    memory_size: Size = 64
    """Hidden size of the LSTM or GRU."""
    vtrace: bool = False
    """Correct with V-trace for rollouts of an older policy. A run with actors turns it on."""


@dataclass(frozen=True, kw_only=True)
class TwinCriticConfig(CriticSettings, OffPolicyConfig):
    """The settings that SAC and TD3 share."""

    num_envs: int = 4
    horizon: int = 1
    batch_size: int = 256
    hidden: tuple[int, ...] = (256, 256)
    lr: float = 3e-4
    steps_per_update: float = 1.0
    capacity: int = 1_000_000
    n_step: int = 1
    hindsight: int | None = None
    tau: Fraction = 0.005
    """Share of the way that the target networks move in each Polyak update."""


@dataclass(frozen=True, kw_only=True)
class SACConfig(TwinCriticConfig):
    """SAC: soft actor-critic, for a bounded Box or Discrete actions."""

    initial_temperature: Positive = 0.2
    """First weight of entropy, which is then learned."""
    temperature: NonNegative | None = None
    """Fixed weight of entropy, in place of a learned one."""
    target_entropy: Real | None = None
    """Entropy that the temperature is learned towards. By default it is -1 for each axis of a Box,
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
    policy_delay: Size = 2
    """Updates of the critics for each of the actor and the targets."""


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
class IQLConfig(OfflineConfig):
    """IQL: implicit Q-learning, which improves on a dataset, given as --data."""

    n_step: Size = 1
    """Steps in each n-step return, where the run builds the buffer from a file."""
    tau: Fraction = 0.005
    """Share of the way that the target critics move in each Polyak update."""
    expectile: Fraction = 0.7
    """Expectile of the value loss: 0.5 values the data's own actions, and more its better ones."""
    advantage_weight: NonNegative = 3.0
    """Inverse temperature: an action is imitated in proportion to exp(this x its advantage)."""

"""The learners' settings. They import no torch, so that help and typos are answered at once."""

from rlcore.configs.common import (
    Activation,
    Channels,
    Config,
    Memory,
    OfflineConfig,
    OffPolicyConfig,
    ReplayConfig,
    RolloutConfig,
)
from rlcore.configs.policy_based import (
    BCConfig,
    IQLConfig,
    PPOConfig,
    SACConfig,
    TD3Config,
    TD3VAEConfig,
)
from rlcore.configs.value_based import DQNConfig, QConfig, R2D2Config, R2D3Config

CONFIGS: dict[str, type[Config]] = {
    "bc": BCConfig,
    "dqn": DQNConfig,
    "iql": IQLConfig,
    "ppo": PPOConfig,
    "r2d2": R2D2Config,
    "r2d3": R2D3Config,
    "sac": SACConfig,
    "td3": TD3Config,
    "td3vae": TD3VAEConfig,
}

__all__ = [
    "CONFIGS",
    "Activation",
    "BCConfig",
    "Channels",
    "Config",
    "DQNConfig",
    "IQLConfig",
    "Memory",
    "OffPolicyConfig",
    "OfflineConfig",
    "PPOConfig",
    "QConfig",
    "R2D2Config",
    "R2D3Config",
    "ReplayConfig",
    "RolloutConfig",
    "SACConfig",
    "TD3Config",
    "TD3VAEConfig",
]

"""Deep Q-learning, with double targets, a dueling head, n-step returns and prioritized replay."""

import copy
from dataclasses import dataclass

import torch
from gymnasium import spaces
from torch import Tensor

from rlcore import checks, seeding
from rlcore.batch import Batch, Sample
from rlcore.learners import base
from rlcore.learners.adam import Adam
from rlcore.nest import Nest
from rlcore.nets.inputs import EncoderFactory, Network
from rlcore.nets.mlp import Activation
from rlcore.policies import EpsilonGreedyPolicy


@dataclass(frozen=True, kw_only=True)
class DQNConfig(base.Config):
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
    double: bool = True
    """Choose the next action with the online network, and value it with the target."""
    dueling: bool = True
    """Predict the state's value and each action's advantage apart."""
    target_period: int = 100
    """Updates between copies into the target network."""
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
    epsilon_start: float = 1.0
    """The chance of a random action at first."""
    epsilon_end: float = 0.05
    """The chance of a random action once it has fallen."""
    epsilon_fraction: float = 0.2
    """The part of the run over which it falls."""
    hold: float = 1.0
    """Mean steps for which a random action is repeated; more reaches further where moves cancel."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, checks.flag, "double", "dueling")
        checks.fields(self, checks.integer, "target_period", "capacity", "n_step")
        checks.fields(self, checks.positive, "steps_per_update")
        checks.fields(
            self,
            checks.fraction,
            "alpha",
            "beta",
            "epsilon_start",
            "epsilon_end",
            "epsilon_fraction",
        )
        checks.number("hold", self.hold, 1)
        checks.integer("warm_up", self.warm_up, 0)


class DQN(base.Learner):
    """For Discrete actions. `update` takes a sample of replay; its priorities are |TD error|."""

    Config = DQNConfig
    config: DQNConfig
    policy: EpsilonGreedyPolicy

    def _build(self, net: EncoderFactory | None, seed: int | None) -> None:
        spec, config = self.spec, self.config
        if not isinstance(spec.action_space, spaces.Discrete):
            raise ValueError(f"the action space is {spec.action_space}; DQN takes a Discrete")
        outputs = int(spec.action_space.n) + config.dueling
        network = Network(spec.observation_space, net, config.hidden, config.activation, outputs)
        self.policy = EpsilonGreedyPolicy(
            spec,
            network,
            config.normalize_obs,
            seeding.derive(seed, "exploration"),
            config.epsilon_start,
            config.hold,
        )
        self.target = copy.deepcopy(network).requires_grad_(False)
        self.optimizer = Adam(network.parameters(), config.lr, config.max_grad_norm, eps=1e-8)
        self.updates = 0

    def action_values(self, obs: Nest) -> Tensor:
        """[B, actions] for raw observations, given as tensors."""
        return self.policy.action_values(self.policy.network(self.policy.inputs(obs)))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.updates)

    def set_extra_state(self, state: Tensor) -> None:
        self.updates = int(state)

    def _update(self, batch: Batch) -> base.Update:
        config, policy = self.config, self.policy
        if isinstance(batch, Sample) and batch.gamma != config.gamma:
            raise ValueError(
                f"the buffer's gamma is {batch.gamma}, but the learner's is {config.gamma}"
            )
        obs, action, reward, next_obs, discount, weight = self._tensors(
            batch, "obs", "action", "reward", "next_obs", "discount", "weight"
        )
        policy.inputs.update(obs)
        with torch.no_grad():
            next_inputs = policy.inputs(next_obs)
            next_values = policy.action_values(self.target(next_inputs))
            ranking = (
                policy.network(next_inputs)[:, : policy.count] if config.double else next_values
            )
            target = (
                reward + discount * next_values.gather(1, ranking.argmax(1, keepdim=True))[:, 0]
            )

        value = self.action_values(obs).gather(1, action.long()[:, None] - policy.start).view(-1)
        loss = (weight * torch.nn.functional.huber_loss(value, target, reduction="none")).mean()
        self.optimizer.minimize(loss)

        self.updates += 1
        if self.updates % config.target_period == 0:
            self.target.load_state_dict(policy.network.state_dict())
        value = value.detach()
        return base.Update({"loss": loss.detach(), "value": value.mean()}, (target - value).abs())

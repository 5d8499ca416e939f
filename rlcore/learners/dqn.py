"""Deep Q-learning, with double targets, a dueling head, n-step returns and prioritized replay."""

import copy

import torch
from gymnasium import spaces
from torch import Tensor

from rlcore.batch import Batch
from rlcore.configs import DQNConfig
from rlcore.learners import base, fused
from rlcore.learners.adam import Adam
from rlcore.nest import Nest
from rlcore.nets.inputs import EncoderFactory
from rlcore.policies import EpsilonGreedyPolicy


class DQN(base.Learner):
    """For Discrete actions. `update` takes a sample of replay; its priorities are |TD error|."""

    Config = DQNConfig
    config: DQNConfig
    policy: EpsilonGreedyPolicy

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        spec, config = self.spec, self.config
        if not isinstance(spec.action_space, spaces.Discrete):
            raise ValueError(f"the action space is {spec.action_space}; DQN takes a Discrete")
        outputs = int(spec.action_space.n) + config.dueling
        network = self.network(outputs, net)
        self.policy = EpsilonGreedyPolicy(
            spec,
            network,
            normalize=config.normalize_obs,
            seed=seed,
            epsilon=config.epsilon_end,
            hold=config.hold,
        )
        self.target = copy.deepcopy(network).requires_grad_(False)
        self.optimizer = Adam(network.parameters(), config.lr, config.max_grad_norm, eps=1e-8)

    def action_values(self, obs: Nest) -> Tensor:
        """[B, actions] for raw observations, given as tensors."""
        return self.policy.action_values(self.policy.network(self.policy.inputs(obs)))

    def _update(self, batch: Batch) -> base.Update:
        update = fused.dqn_update(self, batch) or self._step(batch)
        if self.updates % self.config.target_period == 0:
            self.target.load_state_dict(self.policy.network.state_dict())
        return update

    def _step(self, batch: Batch) -> base.Update:
        config, policy = self.config, self.policy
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
        loss = (
            weight * torch.nn.functional.huber_loss(value, target.to(value.dtype), reduction="none")
        ).mean()
        self.optimizer.minimize(loss)

        value = value.detach()
        return base.Update({"loss": loss.detach(), "value": value.mean()}, (target - value).abs())

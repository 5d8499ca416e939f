"""Deep Q-learning, with double targets, a dueling head, n-step returns and prioritized replay."""

import torch
from torch import Tensor
from torch.nn import functional

from rlcore.configs import DQNConfig
from rlcore.data.batch import Batch
from rlcore.data.nest import Nest
from rlcore.learners import base
from rlcore.learners.adam import Adam
from rlcore.learners.targets import polyak_update, target_of
from rlcore.nets.encoders import EncoderFactory
from rlcore.ops import categorical_projection
from rlcore.policies import EpsilonGreedyPolicy
from rlcore.policies.distributions import mask_logits


class DQN(base.Learner):
    """Deep Q-learning, for Discrete actions. `update` takes a sample of replay.

    Its priorities are |TD error|, or with `atoms` the divergence from the target distribution.
    """

    Config = DQNConfig
    needs = base.TRANSITIONS
    config: DQNConfig
    policy: EpsilonGreedyPolicy

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        config = self.config
        network = self.network(
            (base.action_count(self) + config.dueling) * (config.atoms or 1), net
        )
        self.policy = EpsilonGreedyPolicy(
            self.spec,
            network,
            normalize=config.normalize_obs,
            seed=seed,
            epsilon=config.epsilon_end,
            hold=config.hold,
            spread=config.epsilon_spread or 0,
            support=torch.linspace(config.v_min, config.v_max, config.atoms)
            if config.atoms
            else None,
        )
        self.target = target_of(network)
        self.optimizer = Adam(network.parameters(), config.lr, config.max_grad_norm)

    def action_values(self, obs: Nest) -> Tensor:
        """[B, actions] for raw observations, given as tensors."""
        return self.policy.action_values(self.policy.network(self.policy.inputs(obs)))

    def step(self, batch: Batch) -> base.Update:
        config, policy, reward, discount = self.config, self.policy, batch.reward, batch.discount
        inputs, next_inputs = policy.inputs(batch.obs), policy.inputs(batch.next_obs)
        with torch.no_grad():
            later = self.target(next_inputs)
            ranking = policy.scores(policy.network(next_inputs) if config.double else later)
            best = mask_logits(ranking, self.action_mask(batch, successor=True)).argmax(1)

        output, action = policy.network(inputs), batch.action.long() - policy.start
        value = _of(policy.action_values(output), action)
        if config.atoms:
            next_probs = _of(policy.log_probs(later), best).exp()
            target = categorical_projection(
                next_probs, reward, discount, v_min=config.v_min, v_max=config.v_max
            )
            log_probs = _of(policy.log_probs(output), action)
            errors = (torch.xlogy(target, target) - target * log_probs).sum(1)
            priorities = errors.detach().clamp(min=0)
        else:
            target = reward + discount * _of(policy.action_values(later), best)
            errors = functional.huber_loss(value, target.to(value.dtype), reduction="none")
            priorities = (target - value.detach()).abs()
        loss = (batch.weight * errors).mean()
        self.optimizer.minimize(loss)
        if config.tau or self.every(config.target_period):
            polyak_update(self.target, policy.network, config.tau or 1.0)
        return base.Update({"loss": loss, "value": value.mean()}, priorities)


def _of(by_action: Tensor, action: Tensor) -> Tensor:
    """Each row's entry for its action, from [B, actions, ...], in at least float32."""
    index = action.view(-1, *[1] * (by_action.dim() - 1)).expand(-1, 1, *by_action.shape[2:])
    return by_action.gather(1, index)[:, 0].to(torch.promote_types(by_action.dtype, torch.float32))

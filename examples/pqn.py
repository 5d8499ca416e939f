"""PQN (Gallici et al., 2024): Q(lambda) on rollouts, with no replay and no target network."""

import dataclasses

import gymnasium
import torch
from torch import nn

import rlcore
from rlcore.learners import Learner, RolloutConfig, Update


def normalised_layers(inputs, widths):
    """Layer norm is what keeps bootstrapping stable without a target network."""
    layers = []
    for width in widths:
        layers += [nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU()]
        inputs = width
    return nn.Sequential(*layers)


class PQN(Learner):
    """For a Box of observations and Discrete actions."""

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(RolloutConfig):
        num_envs: int = 32
        horizon: int = 64
        epochs: int = 4
        batch_size: int = 128
        lr: float = 5e-4
        lr_steps: int = 500_000
        max_grad_norm: float = 10.0
        hidden: tuple[int, ...] = ()
        normalised: tuple[int, ...] = (128, 128)
        lam: float = 0.9
        # `train` moves the policy's epsilon by these three.
        epsilon_start: float = 1.0
        epsilon_end: float = 0.05
        epsilon_steps: int = 100_000

    def build(self, net, seed):
        config, size = self.config, gymnasium.spaces.flatdim(self.spec.observation_space)
        encoder = net or (lambda: normalised_layers(size, config.normalised))
        network = self.network(int(self.spec.action_space.n), encoder)
        self.policy = rlcore.policies.EpsilonGreedyPolicy(self.spec, network, seed=seed)
        self.optimizer = torch.optim.AdamW(network.parameters(), config.lr, weight_decay=0)

    def action_values(self, obs):
        return self.policy.network(self.policy.inputs(obs))

    def prepare(self, rollout):
        """Q(lambda)'s targets are the greedy values plus their generalised advantages."""
        steps = rollout.flatten()
        value, next_value = (
            self.action_values(obs).amax(1).view(rollout.shape)
            for obs in (steps.obs, steps.next_obs)
        )
        ends = rollout.terminated, rollout.truncated
        advantage = rlcore.ops.gae(
            rollout.reward, value, next_value, *ends, gamma=self.config.gamma, lam=self.config.lam
        )
        action = self.policy.codec.from_env(steps.action)
        return {"obs": steps.obs, "action": action, "target": (value + advantage).flatten()}

    def step(self, batch):
        value = self.action_values(batch.obs).gather(1, batch.action[:, None])[:, 0]
        loss = nn.functional.mse_loss(value, batch.target)
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters(), self.config.max_grad_norm)
        self.optimizer.step()
        return Update({"loss": loss, "value": value.mean()})


if __name__ == "__main__":
    for env, goal in (("CartPole-v1", 475), ("Acrobot-v1", -90)):
        run = rlcore.train(PQN, env, seed=0, stop_at=goal, eval_episodes=100)
        print(f"{env}: score {run.score:.1f} after {run.steps:,} steps")

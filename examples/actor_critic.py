"""An actor-critic put together from rlcore.compose, which solves CartPole."""

import dataclasses

import torch

import rlcore
from rlcore.compose import Apply, Loss, Plan, Run, Take, Trainee, Updater
from rlcore.learners import Composed
from rlcore.policies import CategoricalPolicy


class ActorCritic(Composed):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(Composed.Config):
        num_envs: int = 32
        horizon: int = 32
        epochs: int = 1
        lr: float = 2e-3

    def compose(self, net, seed):
        actions = int(self.spec.action_space.n)
        self.policy = CategoricalPolicy(self.spec, self.network(actions, net, 0.01), seed=seed)
        self.critic = self.network(1, net, 1.0)
        gamma = self.config.gamma

        def returns(reward, terminated, truncated, next_obs):
            # Rewards are scaled so that the critic's targets stay between 0 and 1.
            next_value = self.critic(self.policy.inputs(next_obs.flatten(0, 1))).view_as(reward)
            return rlcore.ops.discounted_returns(
                (1 - gamma) * reward, terminated, truncated, gamma=gamma, next_value=next_value
            )

        def standardised_advantage(target, value):
            advantage = target - value.detach()[:, 0]
            return (advantage - advantage.mean()) / (advantage.std() + 1e-8)

        rollout = ("reward", "terminated", "truncated", "next_obs")
        value = (
            Take("obs", "draw", "return")
            + Run("policy.inputs", "obs", to="x")
            + Run("critic", "x", to="value")
        )
        critic = value + Apply(
            lambda v, target: (v[:, 0] - target) ** 2, "value", "return", to="value_loss"
        )
        actor = (
            value
            + Apply(standardised_advantage, "return", "value", to="advantage")
            + Run("policy.network", "x", to="logits")
            + Apply(self.policy.log_prob_and_entropy, "logits", "draw", to=("log_prob", "entropy"))
            + Apply(torch.mul, "log_prob", "advantage", to="gain")
        )
        return Plan(
            prepare=Take(*rollout) + Apply(returns, *rollout, to="return"),
            trainees=[
                Trainee(actor, -1 * Loss("gain") + -0.01 * Loss("entropy"), Updater("policy")),
                Trainee(critic, Loss("value_loss"), Updater("critic")),
            ],
        )


if __name__ == "__main__":
    run = rlcore.train(ActorCritic, "CartPole-v1", seed=0, stop_at=475, eval_episodes=100)
    print(f"score {run.score:.1f} after {run.steps:,} steps")

"""Policies as they act, captured against eager."""

import numpy as np
import pytest
import torch

import rlcore
from rlcore import _core, compute
from tests.learners.helpers import build, pool
from tests.toys import Gate, Match, Recall


@pytest.mark.parametrize("explore", [True, False])
@pytest.mark.parametrize(
    ("kind", "env", "settings"),
    [
        (rlcore.PPO, "Acrobot-v1", {}),
        (rlcore.PPO, "Pendulum-v1", {}),
        (rlcore.PPO, lambda: Match(3.0), {}),
        (rlcore.DQN, "CartPole-v1", {"hold": 3, "epsilon_end": 0.5}),
        (rlcore.SAC, "Pendulum-v1", {"hidden": (9,)}),
        (rlcore.TD3VAE, "Pendulum-v1", {"hidden": (9,)}),
        (rlcore.PPO, lambda: Match(nested=True), {"memory": "gru"}),
        (rlcore.DQN, Gate, {"atoms": 5, "hold": 2, "epsilon_end": 0.5, "epsilon_spread": 2}),
        (rlcore.R2D2, Recall, {}),
    ],
)
@pytest.mark.parametrize("count", [1, 4, 70])
def test_acting(kind, env, settings, explore, count, both_ways):
    def rollouts():
        envs = pool(env, count)
        policy = kind(envs.spec, kind.Config(**settings), seed=0).policy
        if count > 4:
            policy.inputs.update(compute.devices.to_tensors(envs.reset().obs, "cpu"))
        policy.network.head.layers[-1].weight.data *= (
            50 if kind is rlcore.PPO and "Pend" not in str(env) else 1
        )
        with envs, rlcore.Collector(policy, envs, explore=explore) as collector:
            return [dict(collector.rollout(12).items()) for _ in range(2)]

    torch.testing.assert_close(*both_ways(rollouts, _core, "CapturedPolicy"), rtol=1e-3, atol=1e-3)


def test_fused_collection_gives_the_bits_of_the_step_by_step_loop_on_any_threads(make):
    def collect(threads, **pacing):
        envs = make("CartPole-v1", 333, seed=0, env_kwargs={"max_episode_steps": 25})
        buffer = rlcore.ReplayBuffer(99_999, envs.spec, n_step=3)
        collector = rlcore.Collector(rlcore.PPO(envs.spec, seed=0).policy, envs, buffer, **pacing)
        with compute.threads(threads):
            rollout, stats = collector.rollout(110), collector.collect(steps=333 * 105)
        episodes = sorted(
            e.obs.tobytes() + e.next_obs.tobytes() + e.action.tobytes() for e in buffer.episodes()
        )
        return dict(rollout.items()), sorted(stats.lengths), episodes, buffer.interruptions

    expected = collect(1, overlap=True)
    for threads in (1, 3):
        np.testing.assert_equal(collect(threads), expected)


def test_a_buffers_fields_and_states_are_filled_without_python(both_ways):
    def stored():
        with pool(Gate, 20) as envs:
            learner = build(rlcore.R2D3, envs.spec, {"length": 3, "burn_in": 1})
            buffer = rlcore.ReplayBuffer(
                999, envs.spec, **learner.replay_settings(info_masks=True), seed=0
            )
            rlcore.Collector(learner.policy, envs, buffer).collect(
                steps=400, tags={"is_expert": True}
            )
        return dict(buffer.sample(50).items())

    torch.testing.assert_close(*both_ways(stored, _core, "CapturedPolicy"))


def test_a_policy_whose_rows_depend_on_each_other_acts_as_it_would_eagerly(make, both_ways):
    class Centred(torch.nn.Module):
        def forward(self, x):
            return x - x.mean(0)

    def steps():
        envs = make("Pendulum-v1", 20, seed=0)
        policy = rlcore.PPO(envs.spec, net=Centred, seed=0).policy
        return rlcore.Collector(policy, envs, overlap=True).rollout(4).log_prob, rlcore.Collector(
            policy, envs
        ).rollout(4).draw

    torch.testing.assert_close(*both_ways(steps))


def test_a_captured_action_that_is_not_finite_gets_the_pools_error(make):
    envs = make("Pendulum-v1", 100, seed=0)
    policy = rlcore.PPO(envs.spec, seed=0).policy
    collector = rlcore.Collector(policy, envs)
    collector.rollout(2)
    policy.log_std.data.fill_(np.nan)
    with pytest.raises(
        ValueError, match=r"env \d+: action is nan at element 0, expected a finite number"
    ):
        collector.rollout(2)

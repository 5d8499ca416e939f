"""Whole training loops, each library with its default threads."""

import pytest
import torch

import rlcore

ENVS, HORIZON = 256, 32


@pytest.mark.parametrize("entrant", ["rlcore", "Stable-Baselines3"])
def test_ppo(entrant, race, peer):
    """Batch 2,048, 2 epochs, separate 64x64 tanh actor and critic. Set-up is timed too."""
    work, steps = "PPO: CartPole-v1 x256 (steps)", 12 * ENVS * HORIZON
    if entrant == "rlcore":
        settings = {
            "num_envs": ENVS,
            "horizon": HORIZON,
            "batch_size": 2048,
            "epochs": 2,
            "lr": 3e-4,
        }

        def run():
            rlcore.train(
                "ppo", "CartPole-v1", steps=steps, seed=0, quiet=True, eval_every=0, **settings
            )
    else:
        sb3 = peer(work, entrant, "stable_baselines3")
        envs = peer(work, entrant, "stable_baselines3.common.env_util").make_vec_env(
            "CartPole-v1", ENVS
        )
        net = {"net_arch": {"pi": [64, 64], "vf": [64, 64]}, "activation_fn": torch.nn.Tanh}

        def run():
            sb3.PPO(
                "MlpPolicy", envs, n_steps=HORIZON, batch_size=2048, n_epochs=2, policy_kwargs=net
            ).learn(steps)

    race(work, entrant, run, steps, rounds=3)

"""The peer for many seeds: Rejax's PPO on CartPole, with the seeds under vmap."""

import sys

import jax
from rejax import PPO

if __name__ == "__main__":
    ppo = PPO.create(
        env="CartPole-v1",
        total_timesteps=100_000,
        eval_freq=100_000,
        num_envs=16,
        num_steps=128,
        num_minibatches=8,
        num_epochs=4,
        learning_rate=1e-3,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
    )
    keys = jax.random.split(jax.random.PRNGKey(0), int(sys.argv[1]))
    _, (_, returns) = jax.jit(jax.vmap(ppo.train))(keys)
    print(f"mean return {returns[:, -1].mean():.1f}")

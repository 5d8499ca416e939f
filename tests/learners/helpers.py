"""Every kind of update, batches for each, and short runs."""

import contextlib

import numpy as np
import pytest

import rlcore
from examples.actor_critic import ActorCritic
from rlcore.configs import RolloutConfig
from tests.envs.helpers import make_for_training
from tests.learners.toys import Lottery, Mimic
from tests.toys import Gate, Match, Recall, Spot

SEQUENCES = {"length": 3, "burn_in": 2, "n_step": 2, "target_period": 2, "memory_size": 8}
LUCK = {"critic_only": ("luck",), "critic_hidden": (12,), "critic_lr": 2e-3}
KNOBS = {"epochs": 2, "target_kl": 1e-5, "value_clip": 0.01, "entropy_steps": 99}


def nested(continuous=False):
    return lambda: Match(nested=True, continuous=continuous)


CASES = [
    pytest.param(kind, env, settings, id=f"{kind.__name__}-{number}")
    for number, (kind, env, settings) in enumerate(
        [
            (rlcore.PPO, "CartPole-v1", {"epochs": 2}),
            (rlcore.PPO, "Pendulum-v1", {"epochs": 1, "vtrace": True}),
            (rlcore.PPO, nested(), {"epochs": 1}),
            (rlcore.PPO, Gate, {"epochs": 1, "memory": "gru", "vtrace": True}),
            (rlcore.PPO, "Pendulum-v1", {"epochs": 1, "memory": "lstm"}),
            (ActorCritic, "CartPole-v1", {}),
            (rlcore.SAC, "Pendulum-v1", {}),
            (rlcore.SAC, nested(True), {}),
            (rlcore.TD3, nested(True), {"alpha": 0.5}),
            (rlcore.TD3VAE, "Pendulum-v1", {"alpha": 0.5}),
            (rlcore.DQN, "CartPole-v1", {"target_period": 2}),
            (rlcore.DQN, nested(), {"tau": 0.1}),
            (rlcore.DQN, Gate, {"atoms": 5}),
            (rlcore.DQN, Spot, {}),
            (rlcore.R2D2, Recall, SEQUENCES),
            (
                rlcore.R2D2,
                lambda: Spot((3, 3, 2), 1),
                SEQUENCES | {"categories": (2, 2), "memory": "gru"},
            ),
            (rlcore.R2D3, Gate, SEQUENCES | {"tau": 0.1}),
            (rlcore.BC, "Pendulum-v1", {}),
            (rlcore.BC, nested(), {}),
            (rlcore.IQL, "Pendulum-v1", {}),
            (rlcore.IQL, nested(), {}),
            (rlcore.PPO, lambda: Mimic("Dict", "info"), {"epochs": 1, "activation": "elu"}),
            (rlcore.PPO, Lottery, LUCK | KNOBS),
            (rlcore.PPO, Lottery, LUCK | {"epochs": 1, "memory": "gru"}),
            (rlcore.SAC, Gate, {"activation": "gelu"}),
            (rlcore.TD3, lambda: Lottery(continuous=True), LUCK | {"layer_norm": True}),
            (rlcore.DQN, lambda: Mimic("MultiDiscrete", "obs"), {"activation": "silu"}),
            (rlcore.DQN, lambda: Mimic("Tuple"), {"atoms": 5, "hold": 3}),
            (rlcore.R2D3, lambda: Mimic("MultiDiscrete", "info"), SEQUENCES),
            (rlcore.BC, Mimic, {}),
        ]
    )
]


def build(kind, spec, settings, seed=0, device="cpu"):
    config = kind.Config(**{"batch_size": 16, "hidden": (8, 8)} | settings)
    return kind(spec, config, seed=seed, device=device)


def pool(env, count=4):
    return make_for_training(env, count, workers=0, seed=0)


def replay(learner, envs, capacity=999):
    settings = learner.replay_settings(info_masks="action_mask" in envs.info_spaces)
    return rlcore.ReplayBuffer(capacity, envs.spec, **settings, seed=0)


def batches(learner, envs, count):
    if isinstance(learner.config, RolloutConfig):
        with rlcore.Collector(learner.policy, envs) as collector:
            return [collector.rollout(9) for _ in range(count)]
    buffer = replay(learner, envs)
    with rlcore.Collector(learner.policy, envs, buffer) as collector:
        for tag in (True, False):
            flags = {name for name, field in buffer.fields.items() if field.dtype == np.bool_}
            collector.collect(steps=60, tags=dict.fromkeys(flags, tag))
    return [buffer.sample(16) for _ in range(count)]


def trained(kind, env, **settings):
    """The run, and its learner."""
    options = {"seed": 0, "quiet": True, "hidden": (32,), "lr": 3e-3, "eval_every": 0} | settings
    options.setdefault("lr_steps", options["steps"])
    with (
        contextlib.nullcontext(env) if isinstance(env, rlcore.ReplayBuffer) else pool(env, 8) as own
    ):
        run = rlcore.train(kind, own, **options)
    return run, run.learner

"""Training jobs and updates, each built as a function that does one unit of the work."""

import functools
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import nn

import rlcore


class Noise(gymnasium.Env):
    """Only to fill a buffer. Its sizes are HalfCheetah's unless others are given."""

    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = observation_space or spaces.Box(-1, 1, (17,))
        self.action_space, self.steps = action_space or spaces.Box(-1, 1, (6,)), 0

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), self.steps % 7 / 7, self.steps % 200 == 0, False, {}


def noise(observation_space, action_space):
    return functools.partial(Noise, observation_space, action_space)


class Residual(nn.Module):
    def __init__(self, width=96):
        super().__init__()
        self.first = nn.Linear(17, width)
        self.block = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )

    def forward(self, x):
        x = self.first(x)
        return x + self.block(x)


class Subclass(rlcore.SAC):
    pass


def on_replay(kind, env, net=None, steps=3000, **settings):
    """One update, with its uniform sample."""

    def build():
        with rlcore.make(env, workers=0) as envs:
            learner = kind(envs.spec, kind.Config(**settings), net=net, seed=0)
            buffer = rlcore.ReplayBuffer(
                10_000, envs.spec, **learner.replay_settings() | {"sampler": None}
            )
            rlcore.Collector(None, envs, buffer).collect(steps=steps)
        return lambda: learner.update(buffer.sample(learner.config.batch_size))

    return build


def on_rollout(env, count, horizon, **settings):
    """One update of PPO."""

    def build():
        with rlcore.make(env, count, workers=0) as envs:
            learner = rlcore.PPO(envs.spec, rlcore.PPO.Config(**TANH | settings), seed=0)
            rollout = rlcore.Collector(learner.policy, envs).rollout(horizon)
        return lambda: learner.update(rollout)

    return build


# The textbook updates, which are what other libraries time.
PLAIN = {"critic": "plain", "n_step": 1}
TANH = {"activation": "tanh", "layer_norm": False}
SPEED_PPO = TANH | {"num_envs": 256, "horizon": 32, "batch_size": 2048, "epochs": 2, "lr": 3e-4}
PLAIN_SAC = PLAIN | {"policy_delay": 1}
LARGE = PLAIN_SAC | {"hidden": (256, 256), "batch_size": 256}
SMALL = PLAIN_SAC | {"hidden": (64, 64), "batch_size": 100}
VECTOR, FIVE = spaces.Box(-1, 1, (8,)), spaces.Discrete(5)
NESTED = spaces.Dict(a=VECTOR, b=spaces.Tuple([FIVE, spaces.Box(-1, 1, (3, 3), np.float64)]))
UPDATES = {
    "SAC 64x64, batch 100": on_replay(rlcore.SAC, "Pendulum-v1", **SMALL),
    "SAC 64x64, float64 observations": on_replay(
        rlcore.SAC, noise(spaces.Box(-1, 1, (3,), np.float64), spaces.Box(-1, 1, (1,))), **SMALL
    ),
    "SAC 64x64, as a subclass": on_replay(Subclass, "Pendulum-v1", **SMALL),
    "TD3 64x64, batch 100": on_replay(rlcore.TD3, "Pendulum-v1", **SMALL | {"policy_delay": 2}),
    "SAC 256x256, batch 256": on_replay(rlcore.SAC, Noise, **LARGE),
    "SAC at its defaults": on_replay(rlcore.SAC, Noise),
    "SAC 256x256, bf16": on_replay(rlcore.SAC, Noise, **LARGE, bf16=True),
    "IQL 256x256, batch 256": on_replay(rlcore.IQL, Noise),
    "DQN 64x64, batch 64": on_replay(rlcore.DQN, "CartPole-v1", hidden=(64, 64), batch_size=64),
    "C51 64x64, batch 64, 51 atoms": on_replay(
        rlcore.DQN, "CartPole-v1", hidden=(64, 64), batch_size=64, atoms=51
    ),
    "R2D2, LSTM of 64, 32 sequences of 4 + 20": on_replay(rlcore.R2D2, "CartPole-v1"),
    "R2D2, GRU of 64": on_replay(rlcore.R2D2, "CartPole-v1", memory="gru"),
    "PPO, mask in a Dict, 16 x 128, 10 epochs": on_rollout(
        noise(spaces.Dict(x=VECTOR, action_mask=spaces.MultiBinary(5)), FIVE), 16, 128
    ),
    "PPO, LSTM of 64, 128 x 16, 4 epochs": on_rollout(
        "CartPole-v1", 128, 16, memory="lstm", hidden=(64,), epochs=4
    ),
    "SAC, residual block with LayerNorm and GELU": on_replay(
        rlcore.SAC, Noise, Residual, hidden=(50,), batch_size=128, **PLAIN_SAC
    ),
    "DQN 77x45, nested observation, batch 90": on_replay(
        rlcore.DQN, noise(NESTED, FIVE), hidden=(77, 45), batch_size=90
    ),
    "SAC 64x64, Discrete": on_replay(rlcore.SAC, "CartPole-v1", **SMALL),
    "SAC 64x64, critic_only": on_replay(
        rlcore.SAC, noise(spaces.Dict(a=VECTOR, b=VECTOR), None), critic_only=("b",), **SMALL
    ),
    "SAC 64x64, layer norm and SiLU": on_replay(
        rlcore.SAC, "Pendulum-v1", layer_norm=True, activation="silu", **SMALL
    ),
    "DQN 64x64, MultiDiscrete": on_replay(
        rlcore.DQN, noise(VECTOR, spaces.MultiDiscrete([2, 3, 7])), hidden=(64, 64), batch_size=64
    ),
    "PPO, Dict actions, target_kl and value_clip": on_rollout(
        noise(VECTOR, spaces.Dict(a=FIVE, b=VECTOR)), 16, 128, target_kl=0.02, value_clip=0.2
    ),
}
ATARI = on_replay(
    rlcore.DQN,
    noise(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(6)),
    steps=200,
    hidden=(512,),
    batch_size=32,
)

PENDULUM = {"env": "Pendulum-v1", "hidden": (64, 64), "activation": "relu", "lr": 1e-3}
STEP_BY_STEP = PENDULUM | {"steps": 10_000, "num_envs": 1, "batch_size": 100, "warm_up": 100}
JOBS = {
    "PPO on Pendulum": PENDULUM
    | {"learner": "ppo", "steps": 303_104, "num_envs": 4, "horizon": 1024}
    | {"batch_size": 256, "epochs": 2, "gamma": 0.9},
    "SAC on Pendulum": STEP_BY_STEP
    | PLAIN_SAC
    | {"learner": "sac", "horizon": 1, "steps_per_update": 1},
    "TD3 on Pendulum": STEP_BY_STEP
    | PLAIN
    | {"learner": "td3", "horizon": 1, "steps_per_update": 1},
    "PPO, LSTM of 128, on 1,024 CartPoles": {"learner": "ppo", "env": "CartPole-v1"}
    | {"steps": 5 * 65_536, "num_envs": 1024, "horizon": 64, "batch_size": 8192, "epochs": 1}
    | {"hidden": (128,), "memory": "lstm", "memory_size": 128},
}


def job_seconds(job, iterations=3):
    """Those of the whole job at the rate after its first iterations, and what those took beyond it.

    Every trace is made in the first iterations.
    """
    marks = []

    def mark(ctx):
        if len(marks) < iterations or ctx.finished:
            marks.append((ctx.steps, time.perf_counter()))

    start = time.perf_counter()
    rlcore.train(**job, seed=0, quiet=True, eval_every=0, callbacks=[mark])
    (first, settled), (last, end) = marks[-2:]
    per_step = (end - settled) / (last - first)
    return per_step * last, end - start - per_step * last

"""Updates and PPO on a GPU. `make gpu-check` runs these."""

import time

import pytest
import torch

import rlcore
from bench.workloads import LARGE, TANH, Noise
from rlcore import tasks
from rlcore.loop.sampling import Sampler

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

UPDATES = 100


@pytest.mark.parametrize("entrant", ["rlcore", "rlcore, not captured"])
@pytest.mark.parametrize(
    ("kind", "env"),
    [(rlcore.SAC, Noise), (rlcore.DQN, "CartPole-v1"), (rlcore.R2D2, tasks.blind_cartpole)],
)
def test_updates(kind, env, entrant, race):
    """Plain SAC, and the others at their defaults, with their sampling and their priorities."""
    settings = (LARGE if kind is rlcore.SAC else {}) | {"capture": entrant == "rlcore"}
    with rlcore.make(env, 8, workers=0) as envs:
        learner = kind(envs.spec, kind.Config(**settings), device="cuda")
        buffer = rlcore.ReplayBuffer(50_000, envs.spec, **learner.replay_settings())
        rlcore.Collector(None, envs, buffer).collect(steps=20_000)
    sampler = Sampler(learner, buffer)

    def run():
        for _ in range(UPDATES):
            sample = sampler.sample()
            sampler.prioritize(sample, learner.update(sample).priorities)
        torch.cuda.synchronize()

    work = f"{kind.__name__} on {torch.cuda.get_device_name()} (updates)"
    race(work, entrant, run, UPDATES, rounds=5)


@pytest.mark.parametrize(
    "options", [{}, {"capture": True}, {"capture": True, "bf16": True}], ids=str
)
@pytest.mark.parametrize("width", [64, 272])
def test_ppo(width, options, note):
    """8,192 CartPoles, a horizon of 32, batches of 32,768 and 2 epochs, once under way.

    At the greater width, actor and critic have about 150,000 weights together.
    """
    marks = []

    def mark(ctx):
        torch.cuda.synchronize()
        marks.append((ctx.steps, time.perf_counter()))

    settings = {"num_envs": 8192, "horizon": 32, "batch_size": 32_768, "epochs": 2, "lr_steps": 0}
    run = rlcore.train(
        "ppo",
        "CartPole-v1",
        steps=10_000_000,
        device="cuda",
        seed=0,
        quiet=True,
        eval_every=0,
        callbacks=[mark],
        hidden=(width, width),
        **settings | TANH,
        **options,
    )
    (first, start), (last, end) = marks[4], marks[-1]
    note(
        f"PPO on 8,192 envs, {width}x{width} {options}: "
        f"{(last - first) / (end - start):,.0f} steps/s, score {run.score:.0f}"
    )

"""Training and its parts on a CPU, each library with its default threads."""

import statistics
import subprocess
import sys
import time

import gymnasium
import pytest
import torch

import rlcore
from bench.workloads import PLAIN_SAC, SPEED_PPO, TANH, Noise

ENVS, HORIZON = SPEED_PPO["num_envs"], SPEED_PPO["horizon"]
OURS = ["rlcore", "rlcore, capture off"]
SB3 = "Stable-Baselines3"


@pytest.fixture
def entrant(request, monkeypatch):
    """Gives rlcore the threads that `train` would, and turns capture off if so named."""
    monkeypatch.setenv("RLCORE_KERNELS", "off" if "off" in request.param else "on")
    before = torch.get_num_threads()
    torch.set_num_threads(1 if request.param == "rlcore" else before)
    yield request.param
    torch.set_num_threads(before)


@pytest.mark.parametrize("entrant", [*OURS, SB3], indirect=True)
def test_ppo(entrant, race, peer):
    """Batch 2,048, 2 epochs, separate 64x64 tanh actor and critic. Set-up is timed too."""
    work = "PPO: CartPole-v1 x256 (steps)"
    steps = (120 if entrant == "rlcore" else 12) * ENVS * HORIZON
    if entrant == SB3:
        sb3 = peer(work, entrant, "stable_baselines3")
        envs = peer(work, entrant, "stable_baselines3.common.env_util").make_vec_env(
            "CartPole-v1", ENVS
        )
        net = {"net_arch": {"pi": [64, 64], "vf": [64, 64]}, "activation_fn": torch.nn.Tanh}

        def run():
            sb3.PPO(
                "MlpPolicy", envs, n_steps=HORIZON, batch_size=2048, n_epochs=2, policy_kwargs=net
            ).learn(steps)
    else:

        def run():
            rlcore.train(
                "ppo", "CartPole-v1", steps=steps, seed=0, quiet=True, eval_every=0, **SPEED_PPO
            )

    race(work, entrant, run, steps, rounds=3)


@pytest.mark.parametrize("entrant", OURS, indirect=True)
def test_collection(entrant, race):
    with rlcore.make("CartPole-v1", 1024, seed=0) as envs:
        collector = rlcore.Collector(
            rlcore.PPO(envs.spec, rlcore.PPO.Config(**TANH), seed=0).policy, envs
        )
        race(
            "rollout: CartPole-v1 x1024, 64x64 policy (steps)",
            entrant,
            lambda: collector.rollout(HORIZON),
            1024 * HORIZON,
            calls=3,
        )


@pytest.mark.parametrize("entrant", [*OURS, SB3], indirect=True)
@pytest.mark.parametrize(
    ("name", "env", "width", "batch", "calls"),
    [("SAC", Noise, 256, 256, 10), ("DQN", lambda: gymnasium.make("CartPole-v1"), 64, 64, 100)],
    ids=["SAC", "DQN"],
)
def test_updates(name, env, width, batch, calls, entrant, race, peer):
    """Each update samples uniformly from 5,000 steps. rlcore's DQN is also double and dueling."""
    work = f"{name}: {width}x{width}, batch {batch} (updates)"
    if entrant == SB3:
        kind = getattr(peer(work, entrant, "stable_baselines3"), name)
        model = kind(
            "MlpPolicy", env(), learning_starts=5000, policy_kwargs={"net_arch": [width] * 2}
        ).learn(5000)
        race(work, entrant, lambda: model.train(calls, batch), calls)
        return
    with rlcore.make(env()) as envs:
        kind, buffer = getattr(rlcore, name), rlcore.ReplayBuffer(10_000, envs.spec)
        plain = PLAIN_SAC if name == "SAC" else {}
        learner = kind(envs.spec, kind.Config(hidden=(width, width), **plain))
        rlcore.Collector(None, envs, buffer).collect(steps=5000)
    race(work, entrant, lambda: learner.update(buffer.sample(batch)), calls=calls)


OURS_TO_475 = """
import rlcore
run = rlcore.train("ppo", "CartPole-v1", stop_at=475, seed={seed}, quiet=True)
assert run.score >= 450
print(run.seconds)
"""
# RL Zoo's settings. It is judged as rlcore is, on 100 native episodes every 2,048 steps, untimed.
SB3_TO_475 = """
import time, rlcore, stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_vec_env
seconds, judge = 0, rlcore.make("CartPole-v1", 100, seed=0)
falling = lambda start: lambda _: start * (1 - model.num_timesteps / 100_000 if seconds else 1)
model = sb3.PPO("MlpPolicy", make_vec_env("CartPole-v1", 8), falling(1e-3), n_steps=32,
    batch_size=256, n_epochs=20, gamma=0.98, gae_lambda=0.8, clip_range=falling(0.2), seed={seed})
while model.num_timesteps < 98_000:
    start = time.perf_counter()
    model.learn(2048, reset_num_timesteps=False)
    seconds += time.perf_counter() - start
    result = rlcore.evaluate(lambda obs: model.predict(obs, deterministic=True)[0], judge)
    if result.mean - 2 * result.standard_error >= 475:
        break
print(seconds)
"""


def test_seconds_to_solve_cartpole(note, peer):
    peer("PPO to 475 on CartPole-v1", SB3, "stable_baselines3")
    for name, script in (("rlcore", OURS_TO_475), (SB3, SB3_TO_475)):
        training, whole = [], []
        for seed in range(5):
            start = time.perf_counter()
            training.append(
                float(subprocess.check_output([sys.executable, "-c", script.format(seed=seed)]))
            )
            whole.append(time.perf_counter() - start)
        note(
            f"PPO to 475, {name}: {statistics.median(training):.3f} s training, "
            f"{statistics.median(whole):.1f} s for the process"
        )

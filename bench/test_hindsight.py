"""Hindsight samples of 256 from 100,000 steps of 8 envs, with each env's own functions."""

import gymnasium
import numpy as np
import pytest

import rlcore

CAPACITY, BATCH, STREAMS = 100_000, 256, 8
ENVS = {
    "15 bits": rlcore.tasks.BitFlipping,
    "PointMaze": lambda: gymnasium.make("gymnasium_robotics:PointMaze_UMaze-v3"),
}


@pytest.fixture(scope="module", params=ENVS)
def task(request):
    """The name of the work, the env's factory, and a rollout that fills a buffer."""
    if request.param == "PointMaze":
        pytest.importorskip("gymnasium_robotics")
    make = ENVS[request.param]
    with rlcore.make(make, STREAMS, seed=0) as envs, rlcore.Collector(None, envs) as collector:
        return f"hindsight sample, {request.param}", make, collector.rollout(CAPACITY // STREAMS)


@pytest.mark.parametrize("n_step", [1, 3])
def test_rlcore(race, task, n_step):
    work, make, rollout = task
    env = make().unwrapped
    spec = rlcore.Spec(env.observation_space, env.action_space, STREAMS)
    hindsight = rlcore.Hindsight(env.compute_reward, env.compute_terminated)
    buffer = rlcore.ReplayBuffer(CAPACITY, spec, n_step=n_step, hindsight=hindsight)
    names = ("obs", "action", "reward", "terminated", "truncated", "next_obs")
    for row in range(len(rollout)):
        step = rollout[row]
        buffer.add(**{name: step[name] for name in names})
    entrant = "rlcore" if n_step == 1 else f"rlcore, n_step={n_step}"
    race(work, entrant, lambda: buffer.sample(BATCH), calls=100)


def test_stable_baselines3(race, peer, task):
    work, make, rollout = task
    sb3 = peer(work, "Stable-Baselines3", "stable_baselines3")
    envs = sb3.common.vec_env.DummyVecEnv([make])
    buffer = sb3.HerReplayBuffer(
        CAPACITY, envs.observation_space, envs.action_space, envs, "cpu", n_envs=STREAMS
    )
    for row in range(len(rollout)):
        step = rollout[row]
        done, timeouts = step.terminated | step.truncated, step.truncated & ~step.terminated
        infos = [{"TimeLimit.truncated": each} for each in timeouts]
        buffer.add(step.obs, step.next_obs, np.array(step.action), step.reward, done, infos)
    race(work, "Stable-Baselines3", lambda: buffer.sample(BATCH), calls=100)

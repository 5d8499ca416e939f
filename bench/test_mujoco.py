"""The MuJoCo twins under random actions, against EnvPool and against mj_step alone."""

import concurrent.futures
import ctypes
import itertools
import statistics
import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rlcore
from rlcore.envs.twins.mujoco_tasks import TASKS

mujoco = pytest.importorskip("mujoco")
envpool = pytest.importorskip("envpool")

NAMES = sorted(name for name, spec in gymnasium.registry.items() if spec.entry_point in TASKS)
ENVS, ROUNDS, SECONDS, RECORDED = 32, 7, 0.25, 2000


@pytest.fixture(scope="module")
def ceiling(tmp_path_factory):
    package, built = Path(mujoco.__file__).parent, tmp_path_factory.mktemp("c") / "mj_step.so"
    source, library = Path(__file__).with_name("mj_step.c"), *package.glob("libmujoco.so*")
    command = ["cc", "-O2", "-shared", "-fPIC", f"-I{package}/include", source, library]
    subprocess.run([*command, "-o", built], check=True)
    loaded = ctypes.CDLL(str(built))
    loaded.swap_clock.restype, loaded.swap_clock.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    loaded.replay.argtypes = [*[ctypes.c_void_p] * 2, *[ctypes.c_int] * 2, *[ctypes.c_void_p] * 3]
    return loaded


def stepping(envs, space):
    space = gymnasium.vector.utils.batch_space(space, ENVS)
    space.seed(0)
    upcoming = itertools.cycle([space.sample() for _ in range(997)])
    envs.reset()

    def step():
        envs.step(next(upcoming))
        return ENVS

    return step


def simulating(name, ceiling):
    """Two threads, each of which replays the same random episodes with the profiler off."""
    env, rows, ended = gymnasium.make(name), [], True
    env.action_space.seed(0)
    for seed in range(RECORDED):
        if ended:
            env.reset(seed=seed)
        rows.append((ended, env.unwrapped.state_vector(), action := env.action_space.sample()))
        ended = any(env.step(action)[2:4])
    arrays = [np.array(x, kind) for x, kind in zip(zip(*rows, strict=True), "?dd", strict=True)]
    model, threads = env.unwrapped.model, concurrent.futures.ThreadPoolExecutor(2)
    datas = [mujoco.MjData(model) for _ in range(2)]

    def replay(data):
        sizes = RECORDED, env.unwrapped.frame_skip
        ceiling.replay(model._address, data._address, *sizes, *(x.ctypes.data for x in arrays))

    def both():
        clock = ceiling.swap_clock(None)
        list(threads.map(replay, datas))
        ceiling.swap_clock(clock)
        return 2 * RECORDED

    return both


def rate(function):
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        steps += function()
    return steps / (time.perf_counter() - start)


def test_step(ceiling, note):
    """The three take turns, so that the machine's drift is the same for each."""
    ratios = []
    for name in NAMES:
        with rlcore.make(name, ENVS, seed=0, native=True) as envs:
            space, peer = (
                envs.spec.action_space,
                envpool.make_gymnasium(name, num_envs=ENVS, seed=0),
            )
            entrants = stepping(envs, space), stepping(peer, space), simulating(name, ceiling)
            rates = np.array([list(map(rate, entrants)) for _ in range(1 + ROUNDS)])[1:]
            peer.close()
        _, ahead, share = np.median(rates[:, :1] / rates, 0)
        ratios.append(ahead)
        note(
            f"{name} x{ENVS}: {np.median(rates[:, 0]):,.0f} steps/s, {ahead:.2f}x EnvPool, "
            f"{share:.0%} of mj_step alone"
        )
    note(f"MuJoCo: {statistics.geometric_mean(ratios):.2f}x EnvPool in the geometric mean")


def test_ppo_on_hopper(note):
    runs = [
        rlcore.train("ppo", "Hopper-v5", steps=10**6, seed=0, quiet=True, native=native)
        for native in (True, False)
    ]
    twin, python = runs
    note(
        f"PPO on Hopper: {twin.score:,.0f} in {twin.seconds:.0f} s, and with native=False "
        f"{python.score:,.0f} in {python.seconds:.0f} s: {python.seconds / twin.seconds:.2f}x"
    )

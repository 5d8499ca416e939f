"""The collector's own cost, on an env and a policy that do almost nothing, beside Tianshou."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore

CAPACITY = 50_000
SETUPS = {"1 bare env": 1, "100 envs in process": 100, "8 envs in workers": 8}
TIANSHOU_BACKENDS = {
    "1 bare env": ["DummyVectorEnv"],
    "100 envs in process": ["DummyVectorEnv"],
    "8 envs in workers": ["SubprocVectorEnv", "ShmemVectorEnv"],
}


class NearlyFree(gymnasium.Env):
    def __init__(self):
        self.action_space = spaces.Discrete(200)
        self.observation_space = spaces.Dict(
            grid=spaces.Box(-1, 1, (10, 10, 1), np.float64), index=spaces.Discrete(200)
        )
        self.grid = np.zeros((10, 10, 1))
        self.index = self.length = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.index, self.length = 0, int(self.np_random.integers(3, 200))
        return {"grid": self.grid, "index": 0}, {}

    def step(self, action):
        if self.index >= self.length:
            raise RuntimeError("stepped after its end")
        self.index += 1
        return {"grid": self.grid, "index": self.index}, -1, self.index == self.length, False, {}


class Ours:
    def __init__(self, setup):
        count = SETUPS[setup]
        workers = None if "workers" in setup else 0
        self.envs = rlcore.make(
            NearlyFree() if count == 1 else NearlyFree, count, seed=0, workers=workers
        )

    def build(self):
        buffer = rlcore.ReplayBuffer(CAPACITY, self.envs.spec)
        self.collector = rlcore.Collector(
            lambda obs: np.ones(len(obs["index"]), np.int64), self.envs, buffer
        )

    def steps(self, count):
        self.collector.collect(steps=count)

    def episodes(self, count):
        self.collector.collect(episodes=count)


class Tianshou:
    def __init__(self, setup, backend):
        from tianshou import data, env
        from tianshou.algorithm.algorithm_base import Policy

        class Constant(Policy):
            def forward(self, batch, state=None, **kwargs):
                return data.Batch(act=np.ones(len(batch.obs), np.int64))

        self.data, self.policy = data, Constant(action_space=spaces.Discrete(200))
        self.envs = getattr(env, backend)([NearlyFree] * SETUPS[setup])
        self.envs.seed(0)

    def build(self):
        buffer = self.data.VectorReplayBuffer(CAPACITY, len(self.envs))
        # The default scans the whole buffer for NaN after every collection.
        self.collector = self.data.Collector(
            self.policy, self.envs, buffer, raise_on_nan_in_buffer=False
        )

    def steps(self, count):
        self.collector.collect(n_step=count)

    def episodes(self, count):
        self.collector.collect(n_episode=count)


@pytest.mark.filterwarnings("ignore:n_episode")
@pytest.mark.parametrize(
    ("setup", "row", "backend"),
    [
        (setup, row, backend)
        for setup in SETUPS
        for row in ("build", "reset", "1,000 steps", "10 episodes", "sample 256")
        for backend in (None, *TIANSHOU_BACKENDS[setup])
    ],
)
def test_collector(setup, row, backend, race, peer):
    work = f"collector, {setup}: {row} ({'steps' if 'steps' in row else 'calls'})"
    entrant = f"Tianshou {backend}" if backend else "rlcore"
    if backend:
        peer(work, entrant, "tianshou")
    runner = Tianshou(setup, backend) if backend else Ours(setup)
    runner.build()
    runner.collector.reset()
    runner.steps(1000)
    function, units = {
        "build": (runner.build, 1),
        "reset": (runner.collector.reset, 1),
        "1,000 steps": (lambda: runner.steps(1000), 1000),
        "10 episodes": (lambda: runner.episodes(10), 1),
        "sample 256": (lambda: runner.collector.buffer.sample(256), 1),
    }[row]
    slow = backend and row in ("1,000 steps", "10 episodes")
    race(work, entrant, function, units, rounds=5 if slow else 31)
    runner.envs.close()

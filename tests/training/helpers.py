import contextlib
import os
import time
from pathlib import Path
from unittest import mock

import gymnasium
from gymnasium import spaces

import rlcore

STORED = Path(__file__).parents[1] / "stored"


class Cue(gymnasium.Env):
    """Shows a bit and pays `pay` for repeating it, or with `flip` for the other, `length` times."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, length=10, flip=False, pay=1.0, bonus=0.0):
        self.length, self.flip, self.pay, self.bonus = length, flip, pay, bonus
        self.delay, self.broken = 0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.bit = 0, int(self.np_random.integers(2))
        return self.bit, {}

    def step(self, action):
        if self.delay:
            os.write(1, b"stuck\n")
            time.sleep(self.delay)
        if self.broken:
            raise RuntimeError("the simulator broke")
        reward = self.pay * ((action == self.bit) != self.flip) + self.bonus
        self.count, self.bit = self.count + 1, int(self.np_random.integers(2))
        return self.bit, reward, self.count == self.length, False, {}

    def set_flip(self, flip):
        self.flip = flip


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def train(env=Cue, folder=None, steps=800, **more):
    """PPO, which learns Cue in a few hundred steps of 100 to an iteration."""
    settings = {"num_envs": 4, "horizon": 25, "hidden": (8,), "lr": 0.02, "lr_steps": 0}
    if not isinstance(env, rlcore.Pool | gymnasium.Env | gymnasium.vector.VectorEnv):
        settings["workers"] = 0
    else:
        del settings["num_envs"]
    settings |= {"seed": 0, "quiet": True, "run_dir": folder, "resume": folder is not None}
    return rlcore.train("ppo", env, steps=steps, **settings | more)


def unlearning(on=True):
    """A block in which PPO learns to do as badly as it can, by lying about the reward."""

    def lie(self, batch, update=rlcore.PPO.update):
        batch.reward = -batch.reward
        return update(self, batch)

    return mock.patch.object(rlcore.PPO, "update", lie) if on else contextlib.nullcontext()


def score(policy, **kwargs):
    with rlcore.make(Cue, 4, workers=0, env_kwargs=kwargs) as envs:
        return rlcore.evaluate(policy, envs, 20, seed=0).mean


def checkpoint_in(folder):
    # Not above, or every worker that builds one of these envs would import torch.
    from rlcore.checkpoints.store import CheckpointStore

    return CheckpointStore(folder).newest()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

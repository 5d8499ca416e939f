"""Factories for well-known envs that need wrapping before they can be learned.

Each imports its own package, and has presets under its name: `rlcore train dqn rlcore.tasks:atari`.
"""

import importlib

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from rlcore.envs.access import Env


def atari(game: str = "Pong") -> Env:
    """Stacks of four 84x84 grey frames from ale-py, with sticky actions.

    Rewards are clipped to [-1, 1] for learning, while statistics and evaluation give the score.
    """
    importlib.import_module("ale_py")
    env = gymnasium.make(gymnasium.spec(f"ALE/{game}-v5"), frameskip=1)
    env = wrappers.RecordEpisodeStatistics(wrappers.AtariPreprocessing(env))
    return wrappers.FrameStackObservation(wrappers.ClipReward(env, -1, 1), 4)


def minigrid(task: str = "DoorKey-8x8") -> Env:
    """The agent's 7x7 view in MiniGrid, whose channels are an object, a colour and a state."""
    importlib.import_module("minigrid")
    env = gymnasium.make(gymnasium.spec(f"MiniGrid-{task}-v0"))
    assert isinstance(env.observation_space, spaces.Dict)
    return wrappers.TransformObservation(
        env, lambda obs: obs["image"], env.observation_space["image"]
    )


def blind_cartpole() -> Env:
    """CartPole-v1 with both velocities hidden, which takes a memory."""
    env = gymnasium.make("CartPole-v1")
    box = env.observation_space
    assert isinstance(box, spaces.Box)
    seen = spaces.Box(box.low[::2], box.high[::2], dtype=np.float32)
    return wrappers.TransformObservation(env, lambda obs: obs[::2], seen)

"""Factories for well-known envs that need wrapping before they can be learned.

Each imports its own package, and has presets under its name: `rlcore train dqn rlcore.tasks:atari`.
"""

import importlib
from typing import Any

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


class BitFlipping(gymnasium.Env[Any, Any]):
    """Flip one of `bits` bits at a step to reach a random pattern (Andrychowicz et al., 2017).

    The step that reaches it pays 0 and terminates. Any other pays -1, for at most `bits` steps.
    """

    def __init__(self, bits: int = 15) -> None:
        self.bits, self.action_space = bits, spaces.Discrete(bits)
        self.observation_space = spaces.Dict(
            {key: spaces.MultiBinary(bits) for key in ("achieved_goal", "desired_goal")}
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state[action] ^= 1
        self._steps += 1
        reward = float(self.compute_reward(self._state, self._goal, {}))
        solved = reward == 0
        return self._observe(), reward, solved, self._steps == self.bits, {"is_success": solved}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1) - 1.0

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1)

    def _observe(self) -> dict[str, Any]:
        return {"achieved_goal": self._state.copy(), "desired_goal": self._goal.copy()}


def blind_cartpole() -> Env:
    """CartPole-v1 with both velocities hidden, which takes a memory."""
    env = gymnasium.make("CartPole-v1")
    box = env.observation_space
    assert isinstance(box, spaces.Box)
    seen = spaces.Box(box.low[::2], box.high[::2], dtype=np.float32)
    return wrappers.TransformObservation(env, lambda obs: obs[::2], seen)

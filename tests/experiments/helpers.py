import ctypes
import os
from pathlib import Path

import numpy as np

from tests.training.helpers import Cue

SMALL = {"num_envs": 4, "horizon": 25, "hidden": (8,), "epochs": 2, "steps": 300, "quiet": True}
SMALL_FLAGS = "--num-envs 4 --horizon 25 --hidden 8 --epochs 2 --steps 300"


class NoisyCue(Cue):
    """Draws from NumPy's global generator, as many users' envs do."""

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + np.random.normal(), *rest


class FailingAt:
    """A callback that raises in one seed, and crashes its process in another."""

    def __init__(self, raises, crashes=None):
        self.raises, self.crashes = raises, crashes

    def on_record(self, record):
        self.seed = record.seed

    def __call__(self, ctx):
        if ctx.steps >= 200 and self.seed == self.raises:
            raise RuntimeError("it broke")
        if ctx.steps >= 200 and self.seed == self.crashes:
            ctypes.string_at(0)


def note_process(ctx):
    Path(f"pid-{os.getpid()}").touch()


def same_weights(one, other):
    first, second = one.state_dict(), other.state_dict()
    return first.keys() == second.keys() and all(
        value.equal(second[name]) for name, value in first.items() if hasattr(value, "equal")
    )


def stamps(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: path.stat().st_mtime_ns for path in files}

"""DQN learns Pong on a GPU. `make gpu-check STAGES=pong` runs it."""

import pytest
import torch

import rlcore
from rlcore import loop
from rlcore.presets import preset

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def train_on_pong(seconds, **more):
    """ALE's own vector env, which needs no OpenCV and so fits in the wheelhouse."""
    envs = pytest.importorskip("ale_py.vector_env").AtariVectorEnv(
        "pong", 32, autoreset_mode="SameStep"
    )
    settings = preset("dqn", "atari") | {"horizon": 1, "eval_every": 0, "capture": True} | more
    return rlcore.train("dqn", envs, seed=0, callbacks=[loop.StopAtTime(seconds)], **settings)


def test_dqn_learns_pong(note):
    run = train_on_pong(300, device="cuda")
    note(f"DQN on Pong: {run.score:.1f} after {run.steps:,} steps in {run.seconds:.0f} s")
    # Random play scores about -20.5.
    assert run.score > -15

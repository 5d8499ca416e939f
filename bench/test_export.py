"""One call of an exported policy on one observation, as a controller would make it."""

import ctypes
import subprocess

import numpy as np
import pytest
import torch

import rlcore

_CALLS = 20_000
# Each observation depends on the last action, so that no call can be dropped or overlapped.
_LOOP = """
#include "policy.h"
float run(int calls) {
  float obs[POLICY_OBS_SIZE] = {0.5f, -0.5f, 0.25f}, action[POLICY_ACTION_SIZE] = {0};
  for (int call = 0; call < calls; ++call) {
    obs[0] = action[0] + (float)(call % 7);
    if (policy_act(obs, action)) return NAN;
  }
  return action[0];
}
"""


@pytest.fixture(params=[(64, "relu"), (64, "tanh"), (256, "relu")], ids=str)
def case(request):
    """The name of the work, and its policy."""
    width, activation = request.param
    config = rlcore.PPO.Config(hidden=(width, width), activation=activation, layer_norm=False)
    with rlcore.make("Pendulum-v1", 1) as envs:
        policy = rlcore.PPO(envs.spec, config, seed=0, device="cpu").policy
    return f"exported policy, {width}x{width} {activation}, calls", policy


def test_c_header(case, race, tmp_path):
    work, policy = case
    policy.export(tmp_path / "policy.h")
    (tmp_path / "loop.c").write_text(_LOOP)
    command = "cc -std=c99 -O2 -Wall -Werror -shared -fPIC loop.c -o loop.so -lm"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    run = ctypes.CDLL(str(tmp_path / "loop.so")).run
    run.restype = ctypes.c_float
    assert np.isfinite(run(10))
    race(work, "rlcore", lambda: run(_CALLS), _CALLS)


def test_onnx_runtime(case, race, peer, tmp_path):
    work, policy = case
    runtime = peer(work, "ONNX Runtime, from Python", "onnxruntime")
    policy.export(tmp_path / "policy.onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(tmp_path / "policy.onnx", options)
    feed = {"obs": np.ones((1, 3), np.float32)}
    race(work, "ONNX Runtime, from Python", lambda: session.run(None, feed), calls=500)


def test_torch_program(case, race):
    work, policy = case
    program, obs = policy.export().module(), torch.ones(1, 3)
    with torch.inference_mode():
        race(work, "torch.export, from Python", lambda: program(obs), calls=100)

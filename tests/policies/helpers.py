"""Runs exported policies as their users would, and compares them with the policy itself."""

import ctypes
import subprocess

import numpy as np
import onnx
import onnxruntime
import torch

from rlcore.data.nest import leaves, map_leaves

STRICT = ["-O2", "-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror"]
C99, CPP = ["cc", "-std=c99", *STRICT], ["c++", "-x", "c++", "-std=c++11", *STRICT]


def compiled(folder, source, compiler=C99):
    """The shared library of this source, which may include the folder's headers."""
    library = folder / f"{len(list(folder.iterdir()))}.so"
    library.with_suffix(".c").write_text(source)
    command = [*compiler, "-shared", "-fPIC", library.with_suffix(".c"), "-o", library, "-lm"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:3000]
    return ctypes.CDLL(str(library))


def c_function(header, count, name="policy"):
    """The header's function of `count` arrays."""
    arguments = ", ".join(f"arrays[{at}]" for at in range(count))
    source = (
        f'#include "{header.name}"\nint act(void **arrays) {{ return {name}_act({arguments}); }}\n'
    )
    act = compiled(header.parent, source).act
    return lambda *arrays: act((ctypes.c_void_p * count)(*(x.ctypes.data for x in arrays)))


def example(policy, rows=40):
    """Random inputs of the policy's step, and its outputs for them, as lists of leaves."""

    def sampled(space):
        space.seed(0)
        values = np.array([space.sample() for _ in range(rows)], space.dtype)
        # Images of categories, of which there are two.
        return values % 2 if policy.inputs.checks_on_host else values

    rng, obs = np.random.default_rng(0), map_leaves(sampled, policy.inputs.spaces)
    mask = state = None
    if policy.needs_mask:
        mask = rng.integers(0, 2, (rows, policy.codec.width), np.int8)
    if policy.recurrent:
        state = rng.uniform(-1, 1, policy.initial_state(rows).shape).astype(np.float32)
    tensors = map_leaves(lambda x: x if x is None else torch.tensor(x), (obs, state, mask))
    with torch.no_grad():
        output, after = policy.read(*tensors)
        outputs = [x.numpy() for x in leaves((policy.best_action(output), after)) if x is not None]
    return [x for x in leaves((obs, mask, state)) if x is not None], outputs


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-5, strict=True)


def assert_c_agrees(policy, folder):
    policy.export(folder / "policy.h")
    inputs, outputs = example(policy)
    act = c_function(folder / "policy.h", len(inputs) + len(outputs))
    found = [np.zeros(x.shape, x.dtype) for x in outputs]
    for row in range(len(inputs[0])):
        assert act(*(x[row : row + 1] for x in (*inputs, *found))) == 0
    assert_same(found, outputs)


def assert_onnx_agrees(policy, folder):
    policy.export(folder / "policy.onnx")
    onnx.checker.check_model(folder / "policy.onnx", full_check=True)
    # From bytes, so that no second file can be read.
    session = onnxruntime.InferenceSession((folder / "policy.onnx").read_bytes())
    inputs, outputs = example(policy)
    for rows in (slice(1), slice(None)):
        feed = {each.name: x[rows] for each, x in zip(session.get_inputs(), inputs, strict=True)}
        assert_same(session.run(None, feed), [x[rows] for x in outputs])
    return session

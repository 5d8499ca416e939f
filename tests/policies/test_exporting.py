"""Exported policies, run by ONNX Runtime and compiled as C, against the policies themselves."""

import copy
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rlcore
from rlcore.data.spec import Spec
from rlcore.policies.stochastic import CategoricalPolicy
from tests.learners.toys import SPACES
from tests.policies.helpers import (
    C99,
    CPP,
    assert_c_agrees,
    assert_onnx_agrees,
    assert_same,
    c_function,
    compiled,
    example,
)

VECTOR, CHOICE = spaces.Box(-3, 5, (6,)), spaces.Discrete(4, start=-1)
TORQUES = spaces.Box(np.float32([-2, 9]), np.float32([2, 11]))
MIXED = spaces.Dict(
    action_mask=spaces.MultiBinary(4),
    cue=spaces.Tuple(
        [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 3]], start=[[5, 0]])]
    ),
    far=spaces.Box(1e6, 1e6 + 9, (2,), np.float64),
    flags=spaces.Box(0, 1, (2,), np.bool_),
    pixels=spaces.Box(0, 255, (2, 3), np.uint8),
    stock=spaces.Box(-9, 9, (), np.int32),
)


class Applied(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return self.function(self, x)


def policy_of(name, seen=VECTOR, actions=CHOICE, net=None, masked=False, **settings):
    """A policy whose weights and normaliser have moved from their initial values."""
    kind = getattr(rlcore, name)
    config = kind.Config(**{"hidden": (13, 16)} | settings)
    policy = kind(Spec(seen, actions), config, net=net, seed=0, device="cpu").policy
    policy.needs_mask, generator = masked, torch.Generator().manual_seed(0)
    given = map(torch.tensor, example(policy)[0])
    policy.inputs.update(rlcore.data.nest.map_leaves(lambda _: next(given), policy.inputs.spaces))
    for weights in policy.parameters():
        weights.data += 0.1 * torch.randn(weights.shape, generator=generator)
    return policy


def layers():
    return nn.Sequential(
        *(nn.ReLU(inplace=True), nn.Linear(6, 8), nn.LayerNorm(8), nn.ELU(), nn.Dropout()),
        *(nn.utils.parametrizations.weight_norm(nn.Linear(8, 24)), nn.GELU(), nn.BatchNorm1d(24)),
        *(nn.Unflatten(1, (3, 8)), nn.TransformerEncoderLayer(8, 2, 9, batch_first=True)),
        *(nn.Flatten(), nn.SiLU(), Applied(lambda _, x: x.relu() / (x.relu() + 1e-8) * x)),
    )


class Nested(CategoricalPolicy):
    def best_action(self, output):
        buttons = (output > 0).to(torch.int8).reshape(-1, 2, 2)
        gear = output.argmax(1).int()
        return {"arm": (output[:, 1:].double(), buttons), "gear": gear, "spare gear": gear}


def nested():
    policy = policy_of("PPO", memory="gru", memory_size=4)
    policy.__class__ = Nested
    return policy


POLICIES = {
    "ppo": lambda: policy_of("PPO", MIXED),
    "ppo-lstm": lambda: policy_of("PPO", actions=TORQUES, memory="lstm", memory_size=9),
    "c51": lambda: policy_of("DQN", masked=True, atoms=7),
    "r2d2": lambda: policy_of("R2D2", masked=True, memory="gru", memory_size=9),
    "r2d3": lambda: policy_of("R2D3", spaces.Box(0, 1, (3, 3, 2), np.uint8), categories=(2, 2)),
    "sac": lambda: policy_of("SAC", actions=TORQUES),
    "td3": lambda: policy_of("TD3", actions=spaces.Box(-1, 3, (2, 2), np.float64)),
    "td3vae": lambda: policy_of("TD3VAE", actions=TORQUES),
    "bc": lambda: policy_of("BC", spaces.Discrete(5, start=2), hidden=()),
    "iql": lambda: policy_of("IQL", actions=TORQUES),
    "own-net": lambda: policy_of("PPO", actions=TORQUES, net=layers, normalize_obs=False),
    "nested-actions": nested,
}


@pytest.mark.parametrize("name", POLICIES)
def test_both_formats_give_the_policys_actions_quietly_and_leave_it_as_it_was(
    name, tmp_path, capfd, recwarn
):
    policy = POLICIES[name]()
    before, seed = copy.deepcopy(policy.state_dict()), torch.get_rng_state()
    assert_c_agrees(policy, tmp_path)
    assert_onnx_agrees(policy, tmp_path)
    assert (*capfd.readouterr(), recwarn.list) == ("", "", [])
    torch.testing.assert_close((policy.state_dict(), torch.get_rng_state()), (before, seed))


def test_each_leaf_of_an_action_is_an_output_named_by_its_path(tmp_path):
    names = [each.name for each in assert_onnx_agrees(nested(), tmp_path).get_outputs()]
    assert names == [
        "action_arm_0",
        "action_arm_1",
        "action_gear",
        "action_spare_gear",
        "next_state",
    ]


def test_a_policy_in_training_mode_is_exported_in_eval_mode_and_stays_in_training(tmp_path):
    policy = policy_of("PPO", net=nn.Dropout)
    policy.export(tmp_path / "eval" / "policy.h")
    policy.train().export(tmp_path / "policy.h")
    assert (tmp_path / "policy.h").read_text() == (tmp_path / "eval" / "policy.h").read_text()
    assert all(module.training for module in policy.modules())


def test_any_keys_and_file_name_give_the_same_safe_names_in_both_formats(tmp_path):
    keys = ["a b", "a-b", "A_b", "*/ oops /* ??/\n\\", "速度", "int"]
    policy = policy_of("PPO", spaces.Dict([(key, VECTOR) for key in keys]), masked=True)
    names = ["obs_a_b", "obs_a_b_2", "obs_A_b_3", "obs_oops", "obs", "obs_int", "mask", "action"]
    session = assert_onnx_agrees(policy, tmp_path)
    assert [each.name for each in (*session.get_inputs(), *session.get_outputs())] == names
    assert session.get_outputs()[0].shape == ["batch"]
    assert b"rlcore/nets" not in (tmp_path / "policy.onnx").read_bytes()

    policy.export(tmp_path / "2 fast.v1.h")
    c_function(tmp_path / "2 fast.v1.h", len(names), "policy_2_fast_v1")
    rows = re.findall(r"\*   (?:in |out) \w+ (\w+)\[(\d)\]", (tmp_path / "2 fast.v1.h").read_text())
    assert rows == list(zip(names, "66666641", strict=True))


@pytest.mark.parametrize("compiler", [C99, CPP], ids=["c", "c++"])
def test_headers_go_together_and_need_only_libm(compiler, tmp_path):
    policy_of("PPO", MIXED).export(tmp_path / "left.h")
    nested().export(tmp_path / "right.h")
    policy_of("BC").export(tmp_path / "unused.h")
    source = "".join(f'#include "{name}.h"\n' for name in ("left", "right", "left", "unused"))
    source += "void (*kept[])(void) = {(void (*)(void))left_act, (void (*)(void))right_act};\n"
    compiled(tmp_path, source, compiler)
    subprocess.run([*compiler, "-c", "3.c"], cwd=tmp_path, check=True)
    listed = subprocess.check_output(["nm", "3.o"], cwd=tmp_path, text=True)
    assert re.findall(r" [bBdD] (.*)", listed) == ["kept"]
    allowed = {
        "sqrtf",
        "tanhf",
        "expf",
        "memset",
        "memcpy",
        "__stack_chk_fail",
        "_GLOBAL_OFFSET_TABLE_",
    }
    assert set(re.findall(r" U (.*)", listed)) <= allowed


def test_two_policies_of_one_name_do_not_pass_for_each_other(tmp_path):
    policy_of("PPO").export(tmp_path / "a" / "policy.h")
    policy_of("BC").export(tmp_path / "b" / "policy.h")
    with pytest.raises(AssertionError, match="redefinition"):
        compiled(tmp_path, '#include "a/policy.h"\n#include "b/policy.h"\n')


def test_a_header_names_a_bad_input_and_writes_nothing(tmp_path):
    policy = policy_of("PPO", MIXED)
    policy.export(tmp_path / "policy.h")
    inputs, action = example(policy, 1)[0], np.array([77])
    act = c_function(tmp_path / "policy.h", len(inputs) + 1)
    for at, bad in [(0, 2), (1, 2), (1, -2), (1, -(2**63)), (2, [5, 3]), (2, [7, 0]), (3, np.nan)]:
        given = [x.copy() for x in inputs]
        given[at][:] = bad
        assert (act(*given, action), action[0]) == (at + 1, 77)


def test_a_header_refuses_an_index_that_the_network_makes_out_of_range(tmp_path):
    def net():
        return nn.Sequential(Applied(lambda _, x: x.long()), nn.Embedding(4, 3), nn.Flatten())

    policy = policy_of("BC", spaces.Box(0, 3, (1,)), net=net, normalize_obs=False)
    policy.export(tmp_path / "policy.h")
    act = c_function(tmp_path / "policy.h", 2)
    results = [act(np.float32([x]), np.array([0])) for x in (-1, 0, 3, 4, 1e9)]
    assert results == [-1, 0, 0, -1, -1]


def test_a_header_updates_its_state_in_place(tmp_path):
    policy = POLICIES["ppo-lstm"]()
    policy.export(tmp_path / "policy.h")
    (obs, state), expected = example(policy, 1)
    action = np.zeros((1, 2), np.float32)
    assert c_function(tmp_path / "policy.h", 4)(obs, state, action, state) == 0
    assert_same([action, state], expected)


def test_a_headers_stack_holds_neither_weights_nor_every_layer(tmp_path):
    def net():
        return nn.utils.parametrizations.weight_norm(nn.Linear(6, 256))

    policy_of("BC", net=net, hidden=(256, 8) * 6).export(tmp_path / "policy.h")
    c_function(tmp_path / "policy.h", 2)
    subprocess.run([*C99, "-c", "-Wstack-usage=4500", "1.c"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda _, x: x.sort(1).values, "uses sort"),
        (lambda _, x: x + torch.randn_like(x), "uses randn_like"),
        (lambda _, x: x if x.sum() > 0 else -x, "branches on a tensor's value"),
        (lambda _, x: x * x.max().item(), r"test_exporting.py:\d+ reads a tensor's value"),
        (lambda self, x: x + self.calls.add_(1), "changes a buffer"),
        (lambda _, x: x.half().float(), "float16"),
    ],
)
def test_what_c_cannot_state_is_named_and_the_old_file_kept(function, cause, tmp_path):
    (tmp_path / "policy.h").write_text("old")
    with pytest.raises(rlcore.Error, match=rf"{cause}.*\.onnx"):
        policy_of("BC", net=lambda: Applied(function)).export(tmp_path / "policy.h")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_convolutions_go_to_onnx_only(tmp_path):
    policy = policy_of("SAC", spaces.Box(0, 255, (12, 12, 3), np.uint8), TORQUES)
    with pytest.raises(rlcore.Error, match=r"uses convolution.*\.onnx"):
        policy.export(tmp_path / "policy.h")
    assert_onnx_agrees(policy, tmp_path)


def test_what_cannot_be_exported_is_refused_by_name(tmp_path, monkeypatch):
    policy = policy_of("BC", net=lambda: Applied(lambda _, x: x if x.sum() > 0 else -x))
    with pytest.raises(ValueError, match=r"policy\.c: .*\.pt2, \.onnx or \.h"):
        policy.export(tmp_path / "policy.c")
    with pytest.raises(TypeError, match="path is 3"):
        policy.export(3)
    with pytest.raises(rlcore.Error, match=r"cannot export the policy to ONNX: .*data-dependent"):
        policy.export(tmp_path / "policy.onnx")
    monkeypatch.setitem(sys.modules, "onnxscript.optimizer", None)
    with pytest.raises(rlcore.Error, match=r"rlcore\[onnx\]"):
        policy.export(tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "space"), [("PPO", "Dict"), ("DQN", "MultiDiscrete"), ("SAC", "Discrete")]
)
def test_nested_and_masked_actions(name, space, tmp_path):
    policy = policy_of(name, actions=SPACES[space], masked=True, layer_norm=True)
    assert_c_agrees(policy, tmp_path)
    assert_onnx_agrees(policy, tmp_path)

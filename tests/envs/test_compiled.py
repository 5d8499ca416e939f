import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit

import rlcore
from examples.orchard import Orchard
from rlcore import _core
from rlcore.envs import compiling
from rlcore.learners import PPO

ORCHARD = Path(__file__).parents[2] / "examples" / "orchard.cpp"

DRIFT = """
#include <rlcore/env.h>
#include "scale.h"

struct Drift {
  static constexpr const char* kId = "Drift";
  static constexpr int32_t kTimeLimit = 3;
  using Obs = float[2];
  static constexpr float kObsLow[] = {-rlcore::kUnbounded, 0}, kObsHigh[] = {9, 9};
  static constexpr float kActionLow[] = {-1, 0}, kActionHigh[] = {1, 9};
  static constexpr double kStepNanoseconds = 1e5;
  float x = 1, y = 0;

  void reset(rlcore::Context&) {}
  rlcore::Outcome step(const float* action, rlcore::Context&) {
    if (action[1] == 7) throw std::runtime_error("seven \\xff");
    x += kScale * action[0];
    y = action[1] == 8 ? NAN : action[1];
    return {action[1] == 9 ? INFINITY : x, x < 0};
  }
  void observe(Obs& obs) const { obs[0] = x, obs[1] = y; }
};
RLCORE_ENV(Drift)
"""


@pytest.fixture(scope="module")
def orchard():
    return rlcore.envs.compile(ORCHARD)


@pytest.fixture
def drift(tmp_path):
    """In a folder whose name a shell would take apart."""
    (folder := tmp_path / "my envs; $HOME").mkdir()
    (folder / "scale.h").write_text("constexpr float kScale = 2;")
    (folder / "drift.cpp").write_text("\ufeff" + DRIFT, newline="\r\n")
    return folder / "drift.cpp"


@pytest.mark.parametrize("kwargs", [{}, [{"wasp_speed": speed} for speed in np.linspace(0, 1, 20)]])
def test_the_example_is_its_python_twin(kwargs, orchard, make):
    ours, twin = (
        make(env, 20, seed=list(range(20)), workers=0, env_kwargs=kwargs)
        for env in (orchard, Orchard)
    )
    assert (ours.spec, ours.native) == (twin.spec, True)
    found, expected = (
        vars(rlcore.Collector(None, envs, seed=0).rollout(500)) for envs in (ours, twin)
    )
    np.testing.assert_equal(found, expected)
    assert set(found["reward"].flat) == {-1, 0, 1}
    assert found["truncated"].any() or not kwargs


def test_threads_and_fused_collection_change_no_step(orchard, make, monkeypatch):
    def rollout(workers):
        envs = make(orchard, 1000, seed=0, workers=workers)
        return vars(rlcore.Collector(PPO(envs.spec, seed=0).policy, envs).rollout(5))

    made, original = [], _core.CapturedPolicy
    monkeypatch.setattr(
        _core, "CapturedPolicy", lambda *a, **k: made.append(1) or original(*a, **k)
    )
    fused = rollout(0)
    monkeypatch.setenv("RLCORE_KERNELS", "off")
    torch.testing.assert_close(fused, rollout(3))
    assert len(made) == 1


def test_a_box_action_float_observations_and_the_time_limit(drift, make):
    envs = make(str(drift), 2)
    assert envs.spec.observation_space == spaces.Box(np.float32([-np.inf, 0]), np.float32([9, 9]))
    assert envs.spec.action_space == spaces.Box(np.float32([-1, 0]), np.float32([1, 9]))
    envs.reset()
    steps = [envs.step([[1, 5], [-1, 6]]) for _ in range(3)]
    assert (steps[2].final_obs.tolist(), steps[2].obs.tolist()) == ([[7, 5], [-1, 6]], [[1, 0]] * 2)
    assert (steps[2].truncated.tolist(), steps[2].terminated.tolist()) == (
        [True, False],
        [False, True],
    )


def test_a_fault_names_the_env_on_whichever_thread(drift, make):
    envs = make(str(drift), 4, workers=2)
    for code, message in (
        (7, "seven"),
        (8, "obs has a NaN"),
        (9, "the reward is not finite"),
    ):
        envs.reset()
        with pytest.raises(rlcore.EnvError, match=f"env 3: step failed: {message}") as caught:
            envs.step([[0, 0]] * 3 + [[0, code]])
        assert caught.value.env_index == 3


def test_a_build_is_kept_until_a_header_changes(drift, make, monkeypatch):
    builds, run = [], compiling._run
    monkeypatch.setattr(compiling, "_run", lambda c, p: builds.append("-shared" in c) or run(c, p))
    moved = []
    for scale in (2, 2, 3):
        drift.with_name("scale.h").write_text(f"constexpr float kScale = {scale};")
        envs = make(pickle.loads(pickle.dumps(rlcore.envs.compile(drift))))
        envs.reset()
        moved.append(envs.step([[1, 0]]).obs[0, 0])
    assert (moved, sum(builds)) == ([3, 3, 4], 2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int broken = missing;", r"(?s)does not compile:\n.*env\.cpp:1.*missing"),
        ("int nothing;", r"exports no env; end the file with RLCORE_ENV"),
        (
            "#pragma GCC visibility push(default)\n"
            'extern "C" { int rlcore_interface_version() { return 1; } int rlcore_env_type; }',
            "was built for version 1 of the env interface, but this rlcore has version 2",
        ),
        ("int undefined(); int used = undefined();", "cannot be loaded: undefined symbol"),
    ],
)
def test_a_file_that_gives_no_env_says_why(source, message, tmp_path):
    (path := tmp_path / "env.cpp").write_text(source)
    with pytest.raises(rlcore.Error, match=message):
        rlcore.envs.compile(path)


def test_parameters_are_keywords_and_attributes_and_nothing_else_is_ignored(orchard, make):
    envs = make(orchard, 2, env_kwargs={"wasp_speed": 0.5})
    envs.set_attr("wasp_speed", 1, [1])
    assert envs.get_attr("wasp_speed") == [0.5, 1]
    with pytest.raises(AttributeError, match="no 'render', only its parameters: wasp_speed"):
        envs.render()
    with pytest.raises(ValueError, match="did you mean 'wasp_speed'"):
        make(orchard, env_kwargs={"wasp_sped": 1})
    with pytest.raises(ValueError, match="'x', but Orchard-v0 gives no info"):
        make(orchard, info_keys=["x"])
    for option in ({"wrappers": [lambda env: env]}, {"native": False}, {"step_timeout": 1}):
        with pytest.raises(ValueError, match="needs a Python env"):
            make(orchard, **option)


def test_a_run_resumes_exactly_but_not_into_another_build(orchard, tmp_path, caplog):
    def train(name, steps, env=orchard):
        options = {"num_envs": 70, "horizon": 8, "eval_every": 0, "resume": True, "quiet": True}
        return rlcore.train(
            "ppo", env, steps=steps, run_dir=tmp_path / name, seed=0, **options
        ).policy

    train("stopped", 1000)
    torch.testing.assert_close(
        train("stopped", 3000).state_dict(), train("straight", 3000).state_dict(), rtol=0, atol=0
    )
    assert not caplog.records
    train("stopped", 4000, rlcore.envs.compile(ORCHARD, flags=["-O1"]))
    assert "of another build, cannot be restored" in caplog.text


def test_ppo_learns_the_example_from_the_command_line():
    command = [sys.executable, "-m", "rlcore", "train", "ppo", ORCHARD, "--stop-at", "3"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Orchard-v0 (256 native envs) with its preset" in result.stderr
    assert float(result.stdout.split()[1]) > 2.5


def test_two_builds_by_cmake_keep_their_own_constants(tmp_path, make):
    for name, speed in (("slow", "0.25"), ("fast", "0.75")):
        (tmp_path / f"{name}.cpp").write_text(ORCHARD.read_text().replace("0.25", speed))
    (tmp_path / "CMakeLists.txt").write_text(
        """
        cmake_minimum_required(VERSION 3.21)
        project(game CXX)
        find_package(rlcore CONFIG REQUIRED)
        foreach(name slow fast)
          add_library(${name} MODULE ${name}.cpp)
          target_link_libraries(${name} PRIVATE rlcore::env)
        endforeach()
        """
    )
    tools = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    if not shutil.which("cmake", path=tools["PATH"]):
        pytest.skip("needs CMake")
    for arguments in (["-B", "out", f"-Drlcore_DIR={rlcore.envs.CMAKE_DIR}"], ["--build", "out"]):
        subprocess.run(
            ["cmake", *arguments], cwd=tmp_path, env=tools, check=True, capture_output=True
        )
    slow, fast = (make(str(tmp_path / f"out/lib{name}.so")) for name in ("slow", "fast"))
    assert slow.get_attr("wasp_speed") + fast.get_attr("wasp_speed") == [0.25, 0.75]
    assert fast.reset().obs.sum() == 3 * 255


def test_a_linked_library_that_has_changed_is_linked_again(drift, make):
    folder, moved = drift.parent, []
    drift.with_name("scale.h").write_text("extern float kScale;")
    for scale in (2, 3):
        (folder / "scale.cpp").write_text(f"float kScale = {scale};")
        subprocess.run(
            "c++ -fPIC -c scale.cpp && ar rcs libscale.a scale.o",
            shell=True,
            cwd=folder,
            check=True,
        )
        envs = make(rlcore.envs.compile(drift, flags=[f"-L{folder}", "-lscale"]))
        envs.reset()
        moved.append(envs.step([[1, 0]]).obs[0, 0])
    assert moved == [3, 4]


def test_a_parameter_that_is_not_declared_is_an_error(drift, make):
    drift.write_text(
        DRIFT.replace(
            "reset(rlcore::Context&) {}", "reset(rlcore::Context& c) { x = c.parameter(0); }"
        )
    )
    with pytest.raises(rlcore.EnvError, match=r"reset failed: parameter.* past kParameters"):
        make(str(drift)).reset()


def test_the_adapters_take_it(orchard, make):
    ours, theirs = rlcore.compat.to_gymnasium(make(orchard, 2)), SyncVectorEnv([Orchard] * 2)
    np.testing.assert_array_equal(ours.reset(seed=1)[0], theirs.reset(seed=1)[0])
    ours.set_attr("label", ["a", "b"])
    ours.set_attr("wasp_speed", 0.5)
    assert (ours.call("label"), ours.call("wasp_speed")) == (("a", "b"), (0.5, 0.5))
    assert (ours.np_random_seed, ours.render_mode) == (theirs.np_random_seed, None)
    envs = rlcore.compat.to_sb3(make(orchard, 2))
    envs.reset()
    assert envs.step(np.array([0, 1]))[1].shape == (2,)
    assert (envs.env_is_wrapped(TimeLimit), envs.has_attr("action_masks")) == ([False] * 2, False)

import os
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import rlcore
from tests.envs.parity import require_same_steps, require_twin

mujoco = pytest.importorskip("mujoco")

ASSETS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
SHOWN = {"exclude_current_positions_from_observation": False}
WEIGHTS = {"forward_reward_weight": 2.5, "ctrl_cost_weight": 0.3, "reset_noise_scale": 0.05}
BLIND = {f"include_{name}_in_observation": False for name in ("cinert", "qfrc_actuator")}
UNUSUAL = {
    "Ant": SHOWN
    | WEIGHTS
    | {
        "main_body": "aux_1",
        "contact_force_range": (-0.5, 3),
        "contact_cost_weight": 0.1,
        "healthy_z_range": (0.4, 0.8),
        "healthy_reward": 3,
    },
    "HalfCheetah": SHOWN | WEIGHTS | {"frame_skip": 2},
    "Hopper": SHOWN | WEIGHTS | {"healthy_state_range": (-3, 3), "terminate_when_unhealthy": False},
    "Humanoid": WEIGHTS | BLIND | {"contact_cost_range": (0.01, 0.02), "healthy_z_range": (1.2, 2)},
    "HumanoidStandup": SHOWN | BLIND | {"impact_cost_weight": 1e-3, "uph_cost_weight": 3},
    "InvertedDoublePendulum": {"healthy_reward": 1.5, "reset_noise_scale": 0.3},
    "InvertedPendulum": {"reset_noise_scale": 0.15, "frame_skip": 1},
    "Pusher": {"reward_near_weight": 2, "reward_dist_weight": 3, "reward_control_weight": 0},
    "Reacher": {"reward_dist_weight": -2, "reward_control_weight": 0.5, "frame_skip": 3},
    "Swimmer": SHOWN | WEIGHTS,
    "Walker2d": WEIGHTS | {"healthy_angle_range": (-0.1, 0.1), "xml_file": "walker2d.xml"},
}
ROUNDING = 1e-14


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """Writes one of Gymnasium's models with a change. MuJoCo logs to the working directory."""
    monkeypatch.chdir(tmp_path)

    def edit(name, old, new):
        text = (ASSETS / name).read_text()
        assert old in text
        (tmp_path / name).write_text(text.replace(old, new, 1))
        return str(tmp_path / name)

    return edit


@pytest.mark.parametrize("task", UNUSUAL)
def test_a_twin_takes_its_originals_steps_through_resets(task):
    falls = task in ("Ant", "Hopper", "Humanoid", "Walker2d") or "Pendulum" in task
    terminations, truncations = require_twin(f"{task}-v5", {}, 150 if falls else 1010, ROUNDING)
    assert terminations if falls else truncations


@pytest.mark.parametrize("task", UNUSUAL)
def test_a_twin_honours_its_tasks_keywords(task):
    assert any(require_twin(f"{task}-v5", UNUSUAL[task] | {"max_episode_steps": 40}, 100, ROUNDING))


def test_each_env_may_have_a_model_and_keywords_of_its_own(edited):
    moon = edited("hopper.xml", "<option ", '<option gravity="0 0 -1.6" ')
    require_twin("Hopper-v5", [{"xml_file": moon}, {}, {"healthy_reward": 0}], 100)


def test_a_tasks_settings_can_be_set_and_its_simulation_cannot_be_reached(make):
    pools = [make("Hopper-v5", 3, seed=0, native=native, workers=0) for native in (True, False)]
    for envs in pools:
        envs.set_attr("_healthy_reward", 7, [1])
        envs.set_attr("frame_skip", 2, [1, 2])
        assert envs.get_attr("_healthy_reward") + envs.get_attr("dt") == [
            1,
            7,
            1,
            0.008,
            0.004,
            0.004,
        ]
    twin = pools[0]
    for reach in (
        lambda: twin.get_attr("data"),
        lambda: twin.set_attr("model", None),
        lambda: twin.call("set_state", np.zeros(6), np.zeros(6)),
    ):
        with pytest.raises(AttributeError, match="native=False"):
            reach()
    with pytest.raises(ValueError, match=r"cannot take that _exclude.*native=False"):
        twin.set_attr("_exclude_current_positions_from_observation", False)
    require_same_steps(*pools, 60)


@pytest.mark.parametrize(
    "options",
    [
        {"step_timeout": 30},
        {"restarts": 1},
        {"info_keys": ["x_velocity"]},
        {"env_kwargs": {"reset_noise_scale": np.full(6, 0.01)}},
    ],
)
def test_what_the_twin_lacks_gets_the_python_env(options, make):
    assert not make("Hopper-v5", workers=int("env_kwargs" not in options), **options).native
    with pytest.raises(ValueError, match="native is True"):
        make("Hopper-v5", native=True, **options)


@pytest.mark.parametrize("package", [mujoco, gymnasium])
def test_a_version_that_was_not_checked_gets_the_python_env(package, make, monkeypatch):
    monkeypatch.setattr(package, "__version__", "99.0.0")
    assert not make("Hopper-v5", workers=0).native
    with pytest.raises(ValueError, match=r"checked against .* this is 99\.0\.0"):
        make("Hopper-v5", native=True)


def test_a_simulation_that_diverges_goes_on_as_its_original_does(edited):
    wild = edited("half_cheetah.xml", 'gear="120"', 'gear="1e14"')
    require_twin("HalfCheetah-v5", {"xml_file": wild}, 20)
    assert "unstable" in Path("MUJOCO_LOG.TXT").read_text()


def test_an_error_in_mujoco_is_an_env_error_and_the_pool_goes_on(edited, make):
    cramped = edited("ant.xml", "<custom>", '<size memory="10K"/><custom>')
    envs = make("Ant-v5", 4, seed=0, workers=2, env_kwargs={"xml_file": cramped})
    for _ in range(2):
        envs.reset(seed=0)
        with pytest.raises(
            rlcore.EnvError, match=r"env \d: step failed in MuJoCo: .*stack overflow"
        ):
            rlcore.Collector(None, envs).collect(steps=4000)


def test_the_profiler_still_times_the_users_own_simulations(make):
    rlcore.Collector(None, make("Hopper-v5", 2)).collect(steps=2)
    env = gymnasium.make("Hopper-v5").unwrapped
    mujoco.mj_step(env.model, env.data)
    assert env.data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration > 0


def test_a_run_resumes_to_the_same_bits(tmp_path):
    def train(name, steps, workers):
        options = {"horizon": 16, "epochs": 1, "eval_every": 0, "eval_max_length": 9, "seed": 0}
        options |= {"run_dir": tmp_path / name, "resume": True, "quiet": True, "workers": workers}
        return rlcore.train("ppo", "Ant-v5", steps=steps, **options).last_policy.state_dict()

    train("stopped", 500, 0)
    torch.testing.assert_close(
        train("stopped", 1000, 2), train("straight", 1000, 1), rtol=0, atol=0
    )


def test_a_twin_draws_each_envs_own_state(start_script):
    source = """
        import sys, numpy as np, rlcore
        options = {"seed": 0, "workers": 0, "env_kwargs": {"width": 64, "height": 64}}
        twin = rlcore.make("Reacher-v5", 2, **options)
        options["env_kwargs"]["render_mode"] = "rgb_array"
        original = rlcore.make("Reacher-v5", 2, native=False, **options)
        twin.reset(), original.reset()
        expected = original.render([1])[0]
        print("OpenGL works")
        # The camera aims at whatever it draws first.
        second, first = twin.render([1, 0])
        print(twin.native, np.array_equal(second, expected), np.array_equal(first, expected))
    """
    out, err = start_script(source, MUJOCO_GL=os.environ.get("MUJOCO_GL", "egl")).communicate()
    if "OpenGL works" not in out:
        pytest.skip("needs OpenGL")
    assert out.split()[2:] == ["True", "True", "False"], err

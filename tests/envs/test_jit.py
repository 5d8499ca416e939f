import enum
import inspect
import pickle
import subprocess
import sys
import types
from pathlib import Path
from random import gauss

import cloudpickle
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlcore
from examples.inventory import Inventory
from examples.orchard import Orchard as PythonOrchard
from examples.orchard_jit import Orchard
from rlcore.envs import jit
from rlcore.learners import PPO
from tests.envs.parity import require_same_steps

numba = pytest.importorskip("numba")

ROOT = Path(__file__).parents[2]
MOVES = [(0, 1), (1, 0), (-1, -1)]
SETTINGS = types.SimpleNamespace(wind=0.25)


class Phase(enum.IntEnum):
    CALM, STORM = range(2)


@numba.njit
def looked_up(values, index):
    return values[index]


@jit
class Boat:
    """Nested spaces, and every way in which code reads what is outside it."""

    observation_space = spaces.Tuple(
        (
            spaces.Dict(at=spaces.Box(-np.inf, np.inf, (2,), np.float64), storm=spaces.Discrete(2)),
            spaces.MultiDiscrete([3, 4]),
        )
    )
    action_space = spaces.Dict(sail=spaces.Box(-1, 1, (1,)), helm=spaces.MultiDiscrete([3, 4]))
    state = np.dtype([("storm", "?"), ("at", "f8", (2,)), ("log", [("helm", "i2", (2,))])])
    parameters = {"reach": 3, "calm": False, "depths": np.arange(6, dtype=np.int8).reshape(2, 3)}
    DRAG = np.array([0.5, 0.75])

    @staticmethod
    def drift(rng):
        return rng.normal(0, SETTINGS.wind) + rng.uniform()

    @staticmethod
    def reset(state, rng):
        state.at[:] = rng.normal(), Boat.drift(rng)

    @staticmethod
    def step(state, action, rng, params):
        action.sail[0] = min(action.sail[0], 0.5)
        state["log"]["helm"][:] = action["helm"]
        state.storm = not params.calm and rng.below(2) == Phase.STORM
        for axis in range(2):
            push = MOVES[action["helm"][0]][axis] * looked_up(Boat.DRAG, axis)
            state.at[axis] += push + np.float64(action.sail[0]) * Boat.drift(rng)
        return params.depths[-1, action["helm"][0]], np.abs(state.at).max() > params.reach

    @staticmethod
    def observe(state, obs):
        obs[0]["at"][:], obs[0]["storm"] = state.at, state.storm
        obs[1][:] = state["log"]["helm"]


class Fragile:
    """Each action but the first fails in a way of its own."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(9)
    state = np.dtype([("cells", "f4", (3,)), ("shown", "i8")])
    parameters = {"far": 10**12, "table": np.zeros(2)}

    @staticmethod
    def reset(state, rng, params):
        state["shown"] = rng.below(params.far) % 3

    @staticmethod
    def step(state, action, rng, params):
        state["shown"] += 3 * (action == 1)
        if action == 2:
            state["cells"][params.far] = 1
        if action == 3:
            raise ValueError("out of stock")
        if action == 4:
            return looked_up(params.table, -params.far), False
        if action == 5:
            return 1 / (int(action) - 5), False
        if action == 6:
            state["cells"][np.array([params.far])] = 1
        if action == 7:
            state["cells"][:] = params.table
        return np.nan if action == 8 else 0.0, False

    @staticmethod
    def observe(state, obs):
        obs[0] = state["shown"]


def variant(base=Fragile, **members):
    members = {k: staticmethod(v) if inspect.isfunction(v) else v for k, v in members.items()}
    return type("Variant", (base,), members)


def line_of(text):
    return next(
        at for at, line in enumerate(Path(__file__).read_text().split("\n"), 1) if text in line
    )


@pytest.mark.parametrize("kwargs", [{}, [{"wasp_speed": speed} for speed in np.linspace(0, 1, 9)]])
def test_the_orchard_takes_the_steps_of_its_other_versions(kwargs, make):
    options = {"seed": list(range(9)), "env_kwargs": kwargs}
    theirs = make(PythonOrchard, 9, workers=0, **options)
    ours = make(jit(Orchard), 9, **options)
    found, expected = (vars(rlcore.Collector(None, e, seed=0).rollout(300)) for e in (ours, theirs))
    assert ours.native
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Orchard, {}),
        (Inventory, {"info_keys": ["sold"]}),
        (Inventory, {"env_kwargs": [{"prices": [1, 2]}, {"max_episode_steps": 7}, {}]}),
        (Boat, {}),
        (Boat, {"env_kwargs": {"calm": True, "reach": 9, "depths": [[4, 5, 6]]}}),
    ],
)
def test_uncompiled_the_same_source_takes_the_same_steps(kind, options, make):
    ours, plain = (make(jit(kind, compile=c), 3, seed=0, **options) for c in (True, False))
    assert plain.workers == 0
    assert any(require_same_steps(ours, plain, 150))


def test_an_env_that_changes_its_action_leaves_the_callers_alone(make):
    envs, action = make(Boat), {"sail": np.ones((1, 1), np.float32), "helm": np.zeros((1, 2), int)}
    envs.reset()
    envs.step(action)
    assert action["sail"] == 1


def test_what_compiled_code_cannot_do_gets_the_plain_env_even_in_workers(make):
    boat = pickle.loads(cloudpickle.dumps(Boat))
    require_same_steps(make(boat, 2, seed=0), make(boat, 2, seed=0, step_timeout=30), 50)
    for options in ({"native": False}, {"wrappers": [gymnasium.wrappers.RecordEpisodeStatistics]}):
        assert not make(Inventory, workers=0, **options).native
    with pytest.raises(ValueError, match=r"native is True.*compile is False"):
        make(jit(Inventory, compile=False), native=True)


@pytest.mark.parametrize("compiles", [True, False])
def test_parameters_tables_and_state_are_attributes(compiles, make):
    prices = np.ones(5)
    envs = make(jit(Inventory, compile=compiles), 2, seed=0, env_kwargs={"prices": prices})
    prices[:] = 7
    envs.reset()
    envs.set_attr("prices", [3, 3], [1])
    envs.set_attr("state", (20, 0, 0), [1])
    envs.set_attr("holding_cost", 0)
    assert [state["stock"] for state in envs.get_attr("state")] == [0, 20]
    assert [frame[0, 0].tolist() for frame in envs.render()] == [[255] * 3, [40, 110, 190]]
    assert envs.step([0, 0]).obs["prices"].tolist() == [[1] * 3, [3] * 3]
    assert envs.get_attr("holding_cost") == [0, 0]
    with pytest.raises((ValueError, rlcore.EnvError), match="prices has 2 axes, expected 1"):
        envs.set_attr("prices", [[1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env_kwargs": {"raech": 1}}, "did you mean 'reach'"),
        ({"env_kwargs": {"reach": 2.5}}, "reach is 2.5, expected an integer"),
        ({"env_kwargs": {"depths": [[300]]}}, "its dtype, int8, cannot hold"),
        ({"env_kwargs": {"render_mode": "rgb_array"}}, "Boat draws nothing"),
        ({"info_keys": ["x"]}, "Boat gives no info"),
    ],
)
def test_a_keyword_that_does_not_fit_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rlcore.make(Boat, **options)


@pytest.mark.parametrize(
    ("action", "message", "line"),
    [
        (1, "step failed: obs is outside its space", None),
        (2, "step raised IndexError.*index 1000000000000", '["cells"][params.far]'),
        (3, "step raised ValueError.*out of stock", 'raise ValueError("out of'),
        (4, "step raised IndexError", "return values[index]"),
        (5, "step raised ZeroDivisionError", "return 1 / (int"),
        (6, "step raised IndexError", "[np.array([params.far])]"),
        (7, "step raised ValueError", "[:] = params.table"),
        (8, "the reward is not finite", None),
    ],
)
def test_a_failure_is_an_env_error_at_the_users_line_on_any_thread(action, message, line, make):
    envs = make(variant(step_nanoseconds=1e6), 6, workers=3, seed=0)
    for _ in range(2):
        envs.reset()
        with pytest.raises(rlcore.EnvError, match=f"env 4: .*{message}") as caught:
            envs.step([0, 0, 0, 0, action, action])
        assert caught.value.env_index == 4
        assert line is None or f"test_jit.py:{line_of(line)}" in str(caught.value)


def test_a_failure_in_reset_or_with_a_large_state_is_an_env_error_too(make):
    with pytest.raises(rlcore.EnvError, match=r"reset raised ValueError.*below was given 0"):
        make(Fragile, env_kwargs={"far": 0}).reset()
    envs = make(variant(state=np.dtype([("cells", "f4", (9999,)), ("shown", "i8")])))
    envs.reset()
    with pytest.raises(rlcore.EnvError, match=r"step raised an exception; jit\(compile=False\)"):
        envs.step([2])


def misspelt(state):
    return state["shwon"]


def clips_a_number(state, rng):
    state["shown"] = np.clip(rng.below(3), 0, 1)


def rebinds(state, obs):
    obs = np.ones(1)  # noqa: F841


def write_table(state, rng, params):
    params.table[0] = 1


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"reset": lambda s, rng: misspelt(s)}, rf"test_jit.py:{line_of('shwon')}:(?s:.*)shwon"),
        ({"reset": write_table}, rf"reset does not compile, at .*:{line_of('table[0] = 1')}"),
        ({"reset": lambda s, rng: rng.integers(3)}, r"(?s)integers.*rng has uniform"),
        ({"reset": clips_a_number}, rf"at .*test_jit.py:{line_of('np.clip(rng')}"),
        ({"observe": rebinds}, "assigns to obs itself"),
        ({"observe": lambda s, obs: s["cells"]}, "observe returns a value"),
        ({"step": lambda s, a, rng: (True, 1.0)}, "expected a reward and a bool"),
        ({"step": lambda s, a, rng: (np.random.rand(), False)}, "draw from rng"),
        ({"step": lambda s, a, rng: (gauss(0, 1), False)}, "draw from rng"),
        ({"step": lambda s, a, rng: (s["cells"].flat[a], False)}, "flat"),
        ({"step": lambda self, s, a, rng: 0}, r"must be a staticmethod of \(state, action, rng\)"),
        ({"state": np.dtype([("name", "O")])}, "only numbers and bools"),
        ({"info": np.dtype([("x", "f8")])}, "Variant lacks inform"),
        ({"parameters": {"spec": 1}}, "expected a name that is free"),
    ],
)
def test_a_class_that_cannot_be_compiled_says_where_and_why(members, message):
    with pytest.raises((rlcore.Error, TypeError, ValueError), match=message):
        rlcore.make(jit(variant(**members)))


def test_uncompiled_a_swapped_result_is_refused_too_and_a_decorated_class_has_subclasses(make):
    class Swapped(Boat):
        step = staticmethod(lambda state, action, rng: (True, 0.5))

    with pytest.raises(rlcore.EnvError, match="expected a reward and a bool"):
        rlcore.Collector(None, make(jit(Swapped, compile=False))).collect(steps=1)


def test_a_build_is_kept_until_anything_that_it_reads_changes(tmp_path, start_script):
    (tmp_path / "helpers.py").write_text("import os\nSIZE = float(os.environ['SIZE'])")
    source = f"""
        import sys; sys.path.insert(0, {str(tmp_path)!r})
        import helpers, numba.core.event, numpy as np, rlcore
        from gymnasium import spaces
        class Tiny:
            observation_space, action_space = spaces.Box(0, 9), spaces.Discrete(1)
            state = np.dtype([])
            reset = staticmethod(lambda state, rng: None)
            step = staticmethod(lambda state, action, rng: (helpers.SIZE + rng.below(1), False))
            observe = staticmethod(lambda state, obs: None)
        with numba.core.event.install_recorder("numba:run_pass") as passes:
            envs = rlcore.make(Tiny)
        envs.reset()
        print(envs.step([0]).reward[0], bool(passes.buffer))
    """
    found = [
        start_script(source, SIZE=size, XDG_CACHE_HOME=str(tmp_path)).communicate()
        for size in "112"
    ]
    assert found == [("1.0 True\n", ""), ("1.0 False\n", ""), ("2.0 True\n", "")]


def test_threads_and_fused_collection_change_no_step_and_no_info(make, monkeypatch):
    def collected(workers):
        envs = make(Inventory, 700, seed=0, workers=workers, info_keys=["sold"])
        buffer = rlcore.ReplayBuffer(80_000, envs.spec, seed=0)
        collector = rlcore.Collector(PPO(envs.spec, seed=0).policy, envs, buffer, explore=False)
        rollout, stats = collector.rollout(3), collector.collect(steps=70_000)
        return vars(rollout), stats.info, stats.returns, vars(buffer.sample(99))

    fused = collected(2)
    monkeypatch.setenv("RLCORE_KERNELS", "off")
    np.testing.assert_equal(fused, collected(0))
    assert fused[1]["sold"].any()


def test_a_run_learns_and_resumes_to_the_same_bits(tmp_path, caplog):
    def train(name, steps):
        options = {"num_envs": 64, "horizon": 16, "eval_every": 0, "resume": True, "quiet": True}
        return rlcore.train(
            "ppo", Inventory, steps=steps, run_dir=tmp_path / name, seed=0, **options
        )

    train("stopped", 9000)
    resumed, straight = train("stopped", 60_000), train("straight", 60_000)
    weights = (run.last_policy.state_dict() for run in (resumed, straight))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert not caplog.records
    with rlcore.make(Inventory, 100, seed=0) as envs:
        assert straight.score > rlcore.evaluate(None, envs, 100).mean + 50


def test_the_command_line_checks_trains_with_actors_and_films_one(tmp_path):
    def rlcore_says(*arguments):
        command = [sys.executable, "-m", "rlcore", *map(str, arguments)]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    name, run = "examples.inventory:Inventory", tmp_path / "run"
    assert "no problem found" in rlcore_says("check", name)
    rlcore_says("train", "dqn", name, "--steps", 2000, "--actors", 1, "--run-dir", run)
    rlcore_says("eval", run, "--env", name, "--video", tmp_path / "shop.mp4")
    assert (tmp_path / "shop.mp4").stat().st_size > 1000

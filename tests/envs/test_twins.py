import hashlib

import gymnasium
import numpy as np
import pytest

import rlcore
from rlcore import _core

TWINS = sorted(_core.builtin_envs)


def driving_actions(name, obs, rng):
    """Random for most envs, and for the rest the push that reaches the goal or the speed limit."""
    count = len(obs)
    push = np.sign(obs[:, 3] + 5 * obs[:, 2] if name == "CartPole-v1" else obs[:, -1])
    if name in ("Pendulum-v1", "MountainCarContinuous-v0"):
        driven, random = 3 * push[:, None], rng.normal(0, 1.5, (count, 1))
        return np.where(np.arange(count)[:, None] % 3, random, driven).astype(np.float32)
    choices = 2 if name == "CartPole-v1" else 3
    return np.where(
        np.arange(count) % 3, rng.integers(0, choices, count), (push > 0) * (choices - 1)
    )


def check_parity(name, **kwargs):
    """Steps the twin beside Gymnasium's env past its time limit. Returns a digest of the twin."""
    seeds = [0, 1, 2**32 + 5, 2**64 - 1, *range(10, 17)]
    originals = [gymnasium.make(name, **kwargs) for _ in seeds]
    rng, digest, terminations = np.random.default_rng(0), hashlib.sha256(), 0
    with rlcore.make(name, len(seeds), seed=seeds, env_kwargs=kwargs, native=True) as envs:
        assert envs.spec.observation_space == originals[0].observation_space
        assert envs.spec.action_space == originals[0].action_space
        step = envs.reset()
        starts = [env.reset(seed=seed)[0] for env, seed in zip(originals, seeds, strict=True)]
        np.testing.assert_allclose(step.obs, starts, atol=1e-7, rtol=0)
        for count in range(1, originals[0].spec.max_episode_steps + 20):
            if name == "CartPole-v1" and count % 150 == 0:
                # A balanced pole multiplies a difference in the last bit by 50 every 50 steps.
                for env, state in zip(originals, envs.get_attr("state"), strict=True):
                    env.unwrapped.state = state
            actions = driving_actions(name, step.obs, rng)
            step = envs.step(actions)
            results = [env.step(action) for env, action in zip(originals, actions, strict=True)]
            final_obs, reward, terminated, truncated, _ = map(list, zip(*results, strict=True))
            assert (step.terminated.tolist(), step.truncated.tolist()) == (terminated, truncated)
            obs = [
                e.reset()[0] if end else o
                for e, o, end in zip(originals, final_obs, step.first, strict=True)
            ]
            assert np.abs(step.final_obs - final_obs).max() < 1e-5
            assert np.abs(step.obs - obs).max() < 1e-5
            assert np.abs(step.reward - reward).max() < 1e-6
            digest.update(step.obs.tobytes() + step.reward.tobytes())
            terminations += sum(terminated)
    assert terminations or name == "Pendulum-v1" or kwargs
    return digest.hexdigest()


def test_every_instruction_set_matches_gymnasium_and_gives_the_same_bits(start_script):
    source = """
        from rlcore import _core
        from tests.envs.test_twins import TWINS, check_parity
        print(_core.isa, *map(check_parity, TWINS))
    """
    processes = {isa: start_script(source, RLCORE_ISA=isa) for isa in _core.supported_isas}
    digests = set()
    for isa, process in processes.items():
        out, err = process.communicate()
        assert out.split()[:1] == [isa], err
        digests.add(tuple(out.split()[1:]))
    assert len(digests) == 1


def test_an_unknown_instruction_set_is_refused(start_script):
    _, err = start_script("import rlcore", RLCORE_ISA="mmx").communicate()
    assert "RLCORE_ISA is 'mmx'; this CPU supports: baseline" in err


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("CartPole-v1", {"sutton_barto_reward": True, "max_episode_steps": 40}),
        ("Pendulum-v1", {"g": 3.7, "max_episode_steps": 40}),
        ("MountainCar-v0", {"goal_velocity": 0.03}),
    ],
)
def test_keywords_that_a_twin_has_take_effect(name, kwargs):
    check_parity(name, **kwargs)


@pytest.mark.parametrize("name", TWINS)
def test_every_parameter_means_what_the_attribute_does(name, make):
    pools = [make(name, 6, seed=3, native=native, workers=0) for native in (True, False)]
    for envs in pools:
        for parameter, default in _core.builtin_envs[name].parameters.items():
            assert envs.get_attr(parameter) == pytest.approx([default] * 6)
            envs.set_attr(parameter, default * (0.5 + len(parameter) / 20), ids=[1, 4])
    step, _ = (envs.reset() for envs in pools)
    rng = np.random.default_rng(0)
    for _ in range(100):
        actions = driving_actions(name, step.obs, rng)
        step, expected = (envs.step(actions) for envs in pools)
        np.testing.assert_allclose(step.obs, expected.obs, atol=1e-5)
        np.testing.assert_allclose(step.reward, expected.reward, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"), [("CartPole-v1", {"low": 0.01}), ("Pendulum-v1", {"x_init": 100.0})]
)
def test_reset_options_match(name, options, make):
    twin, original = (
        make(name, 3, seed=1, native=n, workers=0).reset(options=options) for n in (True, False)
    )
    np.testing.assert_allclose(twin.obs, original.obs, atol=1e-7)


@pytest.mark.parametrize("options", [{"lo": 0}, {"low": 1, "high": 0}, {"low": np.nan}])
def test_bad_reset_options_leave_the_episode_running(options, make):
    envs = make("CartPole-v1")
    envs.reset()
    with pytest.raises(ValueError, match="low"):
        envs.reset(options=options)
    assert not envs.step([0]).first[0]


@pytest.mark.parametrize(
    "extra",
    [
        {"env_kwargs": {"render_mode": "rgb_array"}},
        {"wrappers": [gymnasium.wrappers.RecordEpisodeStatistics]},
        {"info_keys": ["x"]},
    ],
)
def test_what_a_twin_lacks_gets_the_python_env(extra, make):
    assert not make("CartPole-v1", workers=0, **extra).native
    with pytest.raises(ValueError, match="native is True"):
        make("CartPole-v1", native=True, **extra)


def test_an_id_registered_anew_gets_the_python_env(make, monkeypatch):
    monkeypatch.setattr(gymnasium.registry["CartPole-v1"], "max_episode_steps", 2)
    envs = make("CartPole-v1", workers=0)
    envs.reset()
    assert not envs.native
    assert [envs.step([0]).truncated[0] for _ in range(2)] == [False, True]


def test_results_do_not_depend_on_threads_or_on_stepping_in_parts(make):
    count, rng = 3001, np.random.default_rng(0)
    inline, threaded, parts = (
        make("Acrobot-v1", count, seed=0, workers=w, env_kwargs={"max_episode_steps": 7})
        for w in (0, 5, 2)
    )
    for envs in (inline, threaded, parts):
        envs.reset()
    for _ in range(20):
        actions = rng.integers(0, 3, count)
        expected = inline.step(actions)
        np.testing.assert_array_equal(threaded.step(actions).obs, expected.obs)
        for ids in np.split(rng.permutation(count), [1000]):
            np.testing.assert_array_equal(
                parts.step(actions[ids], ids).final_obs, expected.final_obs[ids]
            )


def test_a_threaded_pool_works_and_closes_in_a_forked_child(run_script):
    out = run_script("""
        import os, numpy as np, rlcore
        envs = rlcore.make("Acrobot-v1", 4096, seed=0, workers=2)
        envs.reset(); envs.step(np.zeros(4096, int))
        child = os.fork()
        if child: os.wait()
        print(envs.step(np.zeros(4096, int)).obs.sum())
        envs.close()
    """)
    in_child, in_parent = out.split()
    assert in_child == in_parent


def test_a_twin_shows_and_draws_its_own_state(make, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    twin = make("CartPole-v1", 2, seed=0)
    original = make("CartPole-v1", 2, seed=0, workers=0, env_kwargs={"render_mode": "rgb_array"})
    for envs in (twin, original):
        envs.reset()
        envs.set_attr("state", np.array([1.0, 0, 0.1, 0]), ids=[1])
    np.testing.assert_array_equal(twin.get_attr("state"), original.get_attr("state"))
    np.testing.assert_array_equal(twin.render(), original.render())
    with pytest.raises(AttributeError, match="native=False"):
        twin.set_attr("kinematics_integrator", "semi-implicit")

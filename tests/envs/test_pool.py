"""Behaviour that every backend shares."""

import copy
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

import rlcore
from rlcore.collect.random_policy import RandomPolicy
from rlcore.data.nest import leaves
from tests.toys import Counter, Echo, Informative, Scripted


@pytest.fixture(params=["native", "in_process", "workers"])
def make_cartpole(request, make):
    backend = {"native": request.param == "native", "workers": 2 * (request.param != "in_process")}
    return lambda count, **kwargs: make("CartPole-v1", count, **backend, **kwargs)


def test_an_episode_end_gives_the_last_and_the_next_observation(make_python):
    envs = make_python(Counter, 2, env_kwargs=[{}, {"truncate": True}])
    assert envs.reset().first.all()
    steps = [envs.step([0, 0]) for _ in range(4)]
    assert [s.final_obs[0] for s in steps] == [1, 2, 3, 1]
    assert [s.obs[0] for s in steps] == [1, 2, 0, 1]
    assert [s.first[0] for s in steps] == [False, False, True, False]
    assert (steps[2].terminated.tolist(), steps[2].truncated.tolist()) == (
        [True, False],
        [False, True],
    )


def test_an_env_that_mutates_one_array_changes_no_result(make_python):
    class Mutating(gymnasium.Env):
        observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            vars(self).setdefault("array", np.zeros(1, np.float32))[:] = 0
            return self.array, {}

        def step(self, action):
            self.array[:] = 1 + action
            return self.array, 0, True, False, {}

    envs = make_python(Mutating)
    start, step = envs.reset(), envs.step([0])
    envs.step([1])
    assert (start.obs.item(), step.final_obs.item(), step.obs.item()) == (0, 1, 0)


def test_the_time_limit_counts_from_a_manual_reset(make_cartpole):
    envs = make_cartpole(1, env_kwargs={"max_episode_steps": 5})
    envs.reset()
    for i in range(3):
        envs.step([i % 2])
    envs.reset()
    assert [envs.step([i % 2]).truncated[0] for i in range(5)] == [False] * 4 + [True]


def test_terminating_at_the_time_limit_sets_both_flags(make_cartpole):
    envs = make_cartpole(1, env_kwargs={"max_episode_steps": 1})
    envs.reset()
    envs.set_attr("state", np.array([3.0, 0, 0, 0]))
    step = envs.step([0])
    assert step.terminated[0]
    assert step.truncated[0]


def test_a_seed_repeats_on_every_backend_and_shares_no_stream_with_another(make_cartpole, make):
    envs = make_cartpole(4, seed=0)
    starts = envs.reset().obs
    np.testing.assert_array_equal(starts, make("CartPole-v1", 4, seed=0).reset().obs)
    assert (
        len(
            {
                *map(bytes, starts),
                *map(bytes, envs.reset().obs),
                *map(bytes, envs.reset(seed=1).obs),
            }
        )
        == 12
    )
    np.testing.assert_array_equal(envs.reset([2], seed=0).obs[0], starts[2])
    np.testing.assert_array_equal(
        envs.reset([3], seed=[7]).obs[0], gymnasium.make("CartPole-v1").reset(seed=7)[0]
    )


def test_unseeded_pools_differ(make):
    assert not np.array_equal(*(make("CartPole-v1").reset().obs for _ in range(2)))


def test_subsets_and_async_steps_give_what_whole_steps_do(make_cartpole, make):
    envs, reference = make_cartpole(5, seed=0), make("CartPole-v1", 5, seed=0)
    envs.reset([4, 0])
    envs.reset([1, 2, 3])
    reference.reset()
    for actions in np.random.default_rng(0).integers(0, 2, (40, 5)):
        expected = reference.step(actions)
        envs.send(actions[[4, 1, 2]], [4, 1, 2])
        parts = [envs.step(actions[[3, 0]], [3, 0]), envs.recv(wait_num=2), envs.recv(wait_num=2)]
        assert [len(part.ids) for part in parts] == [2, 2, 1]
        assert sorted(np.concatenate([part.ids for part in parts])) == [0, 1, 2, 3, 4]
        for part in parts:
            np.testing.assert_allclose(part.final_obs, expected.final_obs[part.ids], atol=1e-6)
            np.testing.assert_array_equal(part.first, expected.first[part.ids])


def test_calls_out_of_order_are_clear_errors(make_cartpole):
    envs = make_cartpole(2)
    with pytest.raises(rlcore.Error, match=r"call reset\(\)"):
        envs.step([0, 0])
    envs.reset()
    with pytest.raises(rlcore.Error, match="no step is in flight"):
        envs.recv()
    envs.send([0], [1])
    with pytest.raises(rlcore.Error, match="env 1 has a step in flight"):
        envs.step([0, 0])
    envs.reset()
    envs.send([0, 0])
    envs.close()
    envs.close()
    with pytest.raises(rlcore.Error, match="closed"):
        envs.step([0, 0])


def test_out_reuses_arrays_and_nothing_else_does(make_cartpole):
    envs = make_cartpole(2, seed=0)
    kept = envs.reset()
    before = copy.deepcopy(kept)
    out = envs.step([0, 1])
    old = out.obs.copy()
    step = envs.step([1, 1], out=out)
    assert step.obs is out.obs
    assert not np.array_equal(step.obs, old)
    np.testing.assert_array_equal(kept.obs, before.obs)
    out.final_obs = out.obs
    with pytest.raises(ValueError, match="share memory"):
        envs.step([0, 0], out=out)
    out.obs = out.obs[:1]
    with pytest.raises(ValueError, match=r"out: obs must be .* \(2, 4\)"):
        envs.step([0, 0], out=out)


def test_bad_actions_and_ids_are_named_and_change_nothing(make_cartpole, make):
    envs, reference = make_cartpole(3, seed=0), make("CartPole-v1", 3, seed=0)
    envs.reset()
    reference.reset()
    for actions, ids, message in [
        ([0, 1, 7], None, "env 2: action is 7, expected an integer from 0 to 1"),
        ([0, -1], [2, 0], "env 0: action is -1"),
        ([0, 0.5, 0], None, "env 1: action is 0.5, expected a value that int64 can hold"),
        ([0, 0], None, r"action has shape \(2,\), expected \(3,\)"),
        (None, None, "action is None"),
        ([0, 0], [1, 1], "names env 1 twice"),
        ([0], [3], "ids is 3, expected an integer from 0 to 2"),
        ([0, 0], [True, False], "expected a sequence of env indices"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            envs.step(actions, ids)
    np.testing.assert_allclose(
        envs.step([True, 0.0, 1]).obs, reference.step([1, 0, 1]).obs, atol=1e-6
    )


def test_nested_observations_have_the_env_axis_first(make_python):
    pair = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(4)])
    space = spaces.Dict(pair=pair)
    envs = make_python([lambda v=v: Scripted(space, {"pair": v}, None) for v in [(2, 0), (1, 3)]])
    assert [leaf.tolist() for leaf in envs.reset().obs["pair"]] == [[2, 1], [0, 3]]


def test_every_kind_of_space_goes_in_as_an_action_and_comes_back(make_python):
    space = spaces.Dict(
        a=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Dict(b=spaces.MultiBinary([2, 2]))]),
        c=spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, -5], [9, 0]], dtype=np.int16),
        d=spaces.Box(np.float32([-np.inf, 0, -np.inf, 2]), np.float32([np.inf, np.inf, 1, 3])),
        e=spaces.Box(3, 255, (2, 1), np.uint8),
        f=spaces.Box(-1, 1, (2,), np.float16),
        g=spaces.Box(0, 1, (1,), np.bool_),
    )
    envs, policy = make_python(lambda: Echo(space), 3), RandomPolicy(rlcore.Spec(space, space), 0)
    step, seen = envs.reset(), set()
    for _ in range(20):
        actions = policy.act(step, None, explore=True)[0]
        step = envs.step(actions)
        seen |= set(actions["a"][0].tolist())
        for sent, received in zip(leaves(actions), leaves(step.obs), strict=True):
            np.testing.assert_array_equal(sent, received, strict=True)
    assert seen == {-1, 0, 1}


def test_only_chosen_info_travels_with_a_mask(make_python):
    number = spaces.Box(-np.inf, np.inf, ())
    envs = make_python(
        Informative,
        2,
        env_kwargs=[{"length": 1}, {}],
        info_keys={"is_success": number, "pair": spaces.MultiDiscrete([9, 9])},
    )
    assert not envs.reset().info["_pair"].any()
    step = envs.step([1, 1])
    assert {key: value.tolist() for key, value in step.final_info.items()} == {
        "is_success": [1, 0],
        "_is_success": [True, False],
        "pair": [[1, 7], [1, 7]],
        "_pair": [True, True],
    }
    assert step.info["_pair"].tolist() == [False, True]


def test_attributes_methods_and_options_reach_a_wrapped_env(make_python):
    class Forwarding(gymnasium.Wrapper):
        def __getattr__(self, name):
            return getattr(self.env, name)

    envs = make_python(Counter, 3, wrappers=[lambda env: TimeLimit(env, 9), Forwarding])
    envs.set_attr("level", 2, ids=[0, 2])
    assert envs.get_attr("level") == [2, 0, 2]
    assert envs.call("add", 10, b=100, ids=[2, 1]) == [112, 110]
    assert envs.reset([1], options={"start": 2}).obs.tolist() == [2]
    with pytest.raises(AttributeError, match="levle"):
        envs.set_attr("levle", 1)
    with pytest.raises(rlcore.EnvError, match=r"env 1: call\('add'\) raised TypeError"):
        envs.call("add", ids=[1])
    with pytest.raises(ValueError, match="bypass the pool"):
        envs.call("step", 0)


def test_a_second_thread_is_refused_while_the_pool_is_stepping(make):
    entered, release = threading.Event(), threading.Event()

    class Blocking(Counter):
        def step(self, action):
            entered.set()
            release.wait()
            return super().step(action)

    envs = make(Blocking())
    envs.reset()
    thread = threading.Thread(target=envs.step, args=([0],))
    thread.start()
    entered.wait()
    try:
        with pytest.raises(rlcore.Error, match="one thread at a time"):
            envs.step([0])
    finally:
        release.set()
        thread.join()


def test_a_view_of_a_large_step_never_changes_while_others_memory_is_used_again(make):
    envs, actions = make("CartPole-v1", 20_000, seed=0), np.zeros(20_000, int)
    envs.reset()
    view = envs.step(actions).obs[5:][:, 1]
    before = view.copy()
    addresses = {envs.step(actions).obs.ctypes.data for _ in range(9)}
    np.testing.assert_array_equal(view, before)
    assert len(addresses) <= 4


def test_gymnasiums_checks_see_an_envs_first_steps_and_are_then_passed_by(make):
    envs = make("CartPole-v1", native=False, workers=0)
    envs.reset()
    envs.set_attr("state", np.array([9.0, 0, 0, 0]))
    with pytest.warns(UserWarning, match="not within the observation space"):
        envs.step([0])
    envs.step([0])
    (direct,) = envs.apply(None, lambda env, _: env.env.step == env.unwrapped.step, "its step")
    assert direct

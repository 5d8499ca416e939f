"""What an env returns, and what `make` is given."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rlcore
from tests.toys import Counter, Scripted

VECTOR, BYTES = spaces.Box(-9, 9, (4,)), spaces.Box(0, 255, (4,), np.uint8)
GOOD = [1, 2, 3, 4]


def result(obs=GOOD, reward=0.0, terminated=False, info=None):
    return obs, reward, terminated, False, {} if info is None else info


@pytest.mark.parametrize(
    ("space", "cases"),
    [
        (
            VECTOR,
            [
                (result(np.zeros(1, np.float32)), r"obs has shape \(1,\), expected \(4,\)"),
                (result([0, np.nan, 0, 0]), "obs is nan at element 1, expected a number"),
                (
                    result([1e300] * 4),
                    "obs is 1e\\+300 at element 0, expected a value that float32",
                ),
                (result([[1], [1, 2]]), r"obs is \[\[1\], \[1, 2\]\], expected float32"),
                (result(reward=np.nan), "reward is nan, expected a finite number"),
                (result(reward=None), "reward is None"),
                (result(reward=np.ones(2)), r"reward has shape \(2,\), expected \(\)"),
                (result(reward=[]), r"reward has shape \(0,\)"),
                (result(reward=[np.nan]), "reward is nan"),
                (result(terminated=[True, True]), r"terminated has shape \(2,\)"),
                (result(terminated=2), "terminated is 2"),
                (result(info=[]), "info is a list, expected a dict"),
                (result()[:4], "the result is 4 values, expected"),
            ],
        ),
        (
            BYTES,
            [
                (result([0.5] * 4), "obs is 0.5 .* uint8"),
                (result([300] * 4), "obs is 300 .* uint8"),
            ],
        ),
    ],
)
def test_a_bad_result_names_the_env_and_field_and_stores_nothing(space, cases, make_python):
    envs = make_python(lambda: Scripted(space, GOOD, result()), 3)
    buffer = rlcore.ReplayBuffer(9, envs.spec)
    collector = rlcore.Collector(None, envs, buffer)
    for returned, message in cases:
        envs.set_attr("result", returned, ids=[2])
        with pytest.raises(rlcore.EnvError, match=f"env 2: in step, {message}") as caught:
            collector.collect(steps=3)
        assert caught.value.env_index == 2
    assert len(buffer) == 0


def test_values_are_converted_where_nothing_is_lost(make_python):
    strided = np.arange(1, 5, dtype=">f8").repeat(2)[::2]
    results = [
        result(np.float64(GOOD), 2),
        result(strided, np.float32(2)),
        result(GOOD, np.int8(2), np.True_),
    ]
    envs = make_python([lambda r=r: Scripted(BYTES, GOOD, r) for r in results])
    envs.reset()
    step = envs.step([0, 0, 0])
    np.testing.assert_array_equal(step.final_obs, np.uint8([GOOD] * 3), strict=True)
    assert (step.reward.tolist(), step.terminated.tolist()) == ([2, 2, 2], [False, False, True])


def test_one_element_is_read_as_a_reward_or_flag(make_python):
    forms = [np.float32([1]), np.ones((1, 1), bool), [1], (1.0,)]
    envs = make_python([lambda x=x: Scripted(BYTES, GOOD, (GOOD, x, x, x, {})) for x in forms])
    envs.reset()
    step = envs.step([0] * 4)
    assert step.reward.tolist() == step.terminated.tolist() == step.truncated.tolist() == [1] * 4


def test_a_reward_may_be_any_tensor_of_one_element(make):
    reward = torch.tensor([2.5], dtype=torch.bfloat16, requires_grad=True)
    envs = make(Scripted(BYTES, GOOD, result(reward=reward, terminated=torch.tensor([True]))))
    envs.reset()
    step = envs.step([0])
    assert (step.reward.tolist(), step.terminated.tolist()) == ([2.5], [True])


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ({"a": (0,)}, r"obs has keys \['a'\], expected a dict with keys \['a', 'b'\]"),
        ({"a": (0, 0), "b": 0}, r"obs\['a'\] is a tuple of 2, expected a tuple of 1"),
        ({"a": (5,), "b": 0}, r"obs\['a'\]\[0\] is 5, expected an integer from 0 to 1"),
    ],
)
def test_a_bad_nested_observation_gives_its_path(obs, message, make):
    space = spaces.Dict(a=spaces.Tuple([spaces.Discrete(2)]), b=spaces.Discrete(2))
    with pytest.raises(rlcore.EnvError, match=f"in reset, {message}"):
        make(Scripted(space, obs, None)).reset()


any_array = arrays.arrays(
    arrays.scalar_dtypes()
    | arrays.unicode_string_dtypes(max_len=2)
    | st.sampled_from([np.dtype(t) for t in "qgl"]),
    st.sampled_from([(3,), (3, 1)]) | arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
)


@given(any_array, st.booleans(), st.sampled_from(["CartPole-v1", "Pendulum-v1"]))
def test_any_array_is_used_for_its_values_or_refused_before_anything_changes(array, flip, name):
    array = array[::-1] if flip and array.ndim else array
    with rlcore.make(name, 3, seed=0) as envs, rlcore.make(name, 3, seed=0) as reference:
        envs.reset()
        reference.reset()
        space = envs.spec.action_space
        plain = np.zeros((3, *space.shape), space.dtype)
        try:
            step = envs.step(array)
            plain[:] = array
        except ValueError:
            step = envs.step(plain)
        np.testing.assert_array_equal(step.obs, reference.step(plain).obs)


@pytest.mark.parametrize("leaf", [spaces.Text(5), spaces.Sequence(spaces.Discrete(2))])
def test_a_leaf_without_a_fixed_size_is_refused_with_the_wrapper_that_drops_it(leaf, make_python):
    space = spaces.Dict(image=BYTES, mission=leaf)
    with pytest.raises(ValueError, match=r"observation_space\['mission'\] .*FilterObservation"):
        make_python(lambda: Scripted(space, None, None))


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("CartPol-v1", {}, "Did you mean: `CartPole`"),
        ("no_such_module:env", {}, "No module named"),
        (3, {}, "env is 3"),
        ("CartPole-v1", {"num_envs": 0}, "num_envs is 0"),
        ("CartPole-v1", {"num_envs": 2, "seed": [1]}, "seed has 1 entries"),
        ("CartPole-v1", {"seed": -1}, "seed is -1"),
        ("CartPole-v1", {"info_keys": "lives"}, "expected a list of names"),
        ([Counter, Counter], {"num_envs": 3}, "num_envs gives 3 and env gives 2"),
        (Counter(), {"num_envs": 2}, "pass a factory"),
        (Counter, {"workers": 0, "step_timeout": 1}, "need worker processes"),
        (lambda env=Counter(): env, {"num_envs": 2, "workers": 0}, "same object twice"),  # noqa: B008
        (
            [Counter, lambda: Scripted(VECTOR, 0, 0)],
            {"workers": 0},
            "env 1 has the observation_space",
        ),
    ],
)
def test_make_names_what_is_wrong(env, kwargs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rlcore.make(env, **kwargs)


def test_a_factory_can_be_named_by_module(make):
    assert make("tests.toys:Counter", workers=0).reset().obs.tolist() == [0]

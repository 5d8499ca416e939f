import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rlcore
from tests.replay.helpers import SCALARS, add, rows_by_obs
from tests.toys import Counter, Treadmill


def test_a_truncated_step_keeps_its_true_successor_and_bootstraps():
    buffer = rlcore.ReplayBuffer(9, SCALARS, n_step=3, gamma=0.5)
    add(buffer, 6, 7, truncated=True)
    add(buffer, 0, 1, terminated=True, truncated=True)
    rows = rows_by_obs(buffer)
    assert (rows[6].next_obs, rows[6].discount, rows[6].terminated) == (7, 0.5, False)
    assert (rows[0].next_obs, rows[0].discount, rows[0].terminated) == (1, 0, True)


@pytest.mark.parametrize(("ending", "discount"), [("truncated", 0.81), ("terminated", 0)])
def test_a_window_stays_in_its_own_stream_and_episode(ending, discount):
    buffer = rlcore.ReplayBuffer(
        99, rlcore.Spec(SCALARS.observation_space, SCALARS.action_space, 2), n_step=3, gamma=0.9
    )
    for t in range(4):
        flags = {"terminated": [False, False], "truncated": [False, False], ending: [t == 1, False]}
        buffer.add(
            obs=[t, 10 + t], action=[0, 0], reward=[1, 100], next_obs=[t + 1, 11 + t], **flags
        )
    rows = rows_by_obs(buffer)
    assert (rows[0].reward, rows[0].discount) == pytest.approx((1.9, discount))
    assert (rows[10].reward, rows[10].discount, rows[10].next_obs) == pytest.approx(
        (271, 0.729, 13)
    )


def test_windows_that_wrap_are_drawn_and_whole():
    buffer = rlcore.ReplayBuffer(10, SCALARS, n_step=3, gamma=1)
    for step in range(25):
        add(buffer, step, step + 1, terminated=step % 7 == 6)
    windows = {obs: (row.next_obs, row.reward) for obs, row in rows_by_obs(buffer).items()}
    ends = {obs: min(obs + 3, 21 if obs < 21 else 25) for obs in range(16, 25)}
    assert windows == {obs: (end, end - obs) for obs, end in ends.items()}


def test_n_step_returns_match_the_reference(vectors):
    reference = vectors("nstep_return")
    inputs = {name: np.array(values) for name, values in reference["inputs"].items()}
    length, count = inputs["reward"].shape
    numbers = np.arange(length * count).reshape(length, count)
    for case in reference["cases"]:
        spec = rlcore.Spec(SCALARS.observation_space, SCALARS.action_space, count)
        buffer = rlcore.ReplayBuffer(
            200, spec, n_step=case["params"]["n"], gamma=case["params"]["gamma"], seed=0
        )
        for t in range(length):
            fields = {name: inputs[name][t] for name in ("reward", "terminated", "truncated")}
            buffer.add(obs=numbers[t], action=[0] * count, next_obs=numbers[t] + count, **fields)
        batch = buffer.sample(3000)
        assert len(set(batch.obs)) == numbers.size
        returns = (
            batch.reward + batch.discount * inputs["next_value"].ravel()[batch.next_obs - count]
        )
        np.testing.assert_allclose(
            returns, np.ravel(case["expected"]["return"])[batch.obs], atol=1e-6
        )


def test_an_obs_that_does_not_follow_is_a_counted_truncation():
    buffer = rlcore.ReplayBuffer(9, SCALARS, n_step=3, gamma=0.5)
    add(buffer, 0, 1)
    add(buffer, 5, 6)
    row = rows_by_obs(buffer)[0]
    assert (row.next_obs, row.discount, buffer.interruptions) == (1, 0.5, 1)


def test_a_manual_reset_to_the_same_observation_is_a_truncation(make):
    envs = make(Treadmill())
    buffer = rlcore.ReplayBuffer(9, envs.spec, n_step=3)
    for _ in range(3):
        buffer.add_step(envs.reset().obs, [0], envs.step([0]))
    assert (set(buffer.sample(50).reward), buffer.interruptions) == ({1}, 2)


def test_add_step_stores_subsets_in_their_own_streams(make):
    envs = make(Counter, workers=0, env_kwargs=[{"reward": 1}, {"reward": 10}])
    buffer = rlcore.ReplayBuffer(9, envs.spec, n_step=3, gamma=1)
    envs.reset()
    for t in range(3):
        for env in (1, 0):
            buffer.add_step([t], [0], envs.step([0], [env]))
    assert set(buffer.sample(200).reward) == {1, 2, 3, 10, 20, 30}


def test_nested_values_come_back_in_their_own_dtypes():
    space = spaces.Dict(
        a=spaces.Box(0, 255, (3,), np.uint8), b=spaces.Tuple([spaces.Box(0, 9, (), np.float64)])
    )
    buffer = rlcore.ReplayBuffer(4, rlcore.Spec(space, space))
    value = {"a": [1, 2, 3], "b": (0.1,)}
    buffer.add(obs=value, action=value, reward=0, terminated=False, truncated=False, next_obs=value)
    batch = buffer.sample(1)
    for field in (batch.obs, batch.action, batch.next_obs):
        np.testing.assert_array_equal(field["a"], np.uint8([[1, 2, 3]]), strict=True)
        np.testing.assert_array_equal(field["b"][0], np.float64([0.1]), strict=True)


@given(
    st.sampled_from(["obs", "action", "reward", "terminated", "truncated", "next_obs", "ids"]),
    arrays.arrays(
        arrays.scalar_dtypes(),
        st.just((2,)) | arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
    ),
)
def test_any_array_is_stored_whole_or_refused_whole(name, array):
    buffer = rlcore.ReplayBuffer(9, rlcore.Spec(SCALARS.observation_space, SCALARS.action_space, 2))
    fields = dict.fromkeys(
        ["obs", "action", "reward", "terminated", "truncated", "next_obs"], (np.zeros(2))
    )
    try:
        buffer.add(**fields | {name: array})
    except (ValueError, TypeError):
        assert len(buffer) == 0
    else:
        assert len(buffer) == 2
        assert np.isfinite(buffer.sample(9).reward).all()


def test_memory_is_close_to_one_observation_action_and_reward_a_step():
    spec = rlcore.Spec(spaces.Box(-1, 1, (17,)), spaces.Box(-1, 1, (6,)))
    buffer = rlcore.ReplayBuffer(2**20, spec, sampler=rlcore.Prioritized())
    assert buffer.nbytes < 1.2 * 2**20 * (17 + 6 + 1) * 4


def test_a_buffer_larger_than_memory_is_refused_with_its_size():
    spec = rlcore.Spec(spaces.Box(0, 255, (1000, 1000), np.uint8), spaces.Discrete(2))
    with pytest.raises(rlcore.Error, match=r"needs 100,002,\d+,\d+,\d+ bytes"):
        rlcore.ReplayBuffer(10**8, spec)


def test_an_empty_buffer_says_so():
    with pytest.raises(rlcore.Error, match="empty"):
        rlcore.ReplayBuffer(9, SCALARS).sample(1)

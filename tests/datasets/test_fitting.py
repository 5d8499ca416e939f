import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.datasets import fitting, from_arrays, from_episodes, from_file
from rlcore.datasets.fitting import digest, fitted_to

POLE = rlcore.Spec(spaces.Box(-9, 9, (2,)), spaces.Discrete(3))
FIELDS = {"cost": rlcore.Field()}


def arrays(**changes):
    """Stacks of two frames, in episodes of 3, 4 and 1 steps."""
    obs = np.float32([[t, t + 1] for t in (0, 1, 2, 0, 1, 2, 3, 5)])
    return {
        "observations": obs,
        "next_observations": obs + 1,
        "actions": np.arange(8) % 2,
        "rewards": np.arange(8.0),
        "terminals": np.arange(8) == 2,
        "timeouts": np.arange(8) == 6,
    } | changes


def with_spaces(obs=POLE.observation_space, action=POLE.action_space):
    return rlcore.Spec(obs, action)


def test_a_buffer_with_the_envs_spaces_is_left_alone():
    buffer = from_arrays(arrays(), POLE)
    assert (
        fitted_to(buffer, rlcore.Spec(POLE.observation_space, POLE.action_space, 8), "x") is buffer
    )


@pytest.mark.parametrize(
    ("changes", "spec"),
    [
        ({}, POLE),
        ({}, with_spaces(spaces.Box(-1, 1, (2,)))),
        ({}, with_spaces(spaces.Box(-9, 9, (1, 2), np.float64))),
        ({}, with_spaces(spaces.MultiDiscrete([7, 8]), spaces.Discrete(4, start=-1))),
        ({"actions": np.full(8, 0.1)}, with_spaces(action=spaces.Box(-0.1, 0.1, ()))),
        ({"actions": np.ones((8, 2), int)}, with_spaces(action=spaces.MultiBinary(2))),
        (
            dict.fromkeys(("observations", "next_observations"), np.arange(8, dtype=np.uint8)),
            with_spaces(spaces.Discrete(8)),
        ),
        (
            {
                key: {"a": np.zeros(8), "b": np.ones(8)}
                for key in ("observations", "next_observations")
            },
            with_spaces(spaces.Dict([(key, spaces.Box(0, 1, (1,))) for key in "ba"])),
        ),
    ],
)
def test_an_inferred_buffer_becomes_the_one_that_the_spec_would_have_given(
    changes, spec, monkeypatch
):
    monkeypatch.setattr(fitting, "_CHUNK_BYTES", 40)
    data = arrays(cost=np.arange(8), **changes)
    settings = {"n_step": 3, "gamma": 0.5, "fields": FIELDS, "seed": 1}
    fitted = fitted_to(from_arrays(data, **settings), spec, "data")
    expected = from_arrays(data, spec, **settings)
    spec.require_same_spaces(fitted.spec, "fitted")
    np.testing.assert_equal(vars(fitted.sample(64)), vars(expected.sample(64)))


@pytest.mark.parametrize(
    ("changes", "spec", "message"),
    [
        ({}, with_spaces(spaces.Box(-9, 9, (3,))), "data has the observation_space Box"),
        ({}, with_spaces(spaces.Dict(a=POLE.observation_space)), "has the observation_space"),
        ({}, with_spaces(spaces.MultiDiscrete([7, 7])), "its obs of 7.0 is outside"),
        ({}, with_spaces(action=spaces.Box(-2, 2, (1,))), "data has the "),
        ({"actions": np.arange(8)}, POLE, "its action of 3 is outside"),
        (
            {"actions": np.full(8, 2.5)},
            with_spaces(action=spaces.Box(-2, 2, (1,))),
            "its action of 2.5 is outside",
        ),
        (
            dict.fromkeys(("observations", "next_observations"), np.full((8, 2), 255, np.uint8)),
            POLE,
            "its obs of 255 is outside",
        ),
    ],
)
def test_data_that_does_not_fit_is_refused_by_name(changes, spec, message):
    with pytest.raises(ValueError, match=message):
        fitted_to(from_arrays(arrays(**changes)), spec, "data")


def test_declared_bounds_give_way_only_to_those_that_the_data_fits():
    buffer = from_arrays(arrays(), POLE)
    assert len(fitted_to(buffer, with_spaces(spaces.Box(0, 7, (2,))), "data")) == 8
    with pytest.raises(ValueError, match=r"its obs of 7\.0 is outside"):
        fitted_to(buffer, with_spaces(spaces.Box(0, 6, (2,))), "data")


def test_the_digest_does_not_depend_on_how_the_data_is_held(tmp_path, monkeypatch):
    plain = from_arrays(arrays())
    expected = digest(plain)
    plain.save(tmp_path / "saved")
    prioritized = from_arrays(arrays(), POLE, capacity=99, seed=3, sampler=rlcore.Prioritized())
    prioritized.update_priorities(prioritized.sample(4).key, [5, 6, 7, 8])
    monkeypatch.setattr(fitting, "_CHUNK_BYTES", 40)
    for buffer in (
        prioritized,
        from_file(tmp_path / "saved", n_step=3, gamma=0.5),
        from_episodes(plain.episodes(), POLE, frame_stack=2, sequences=rlcore.Sequences(2, 1)),
    ):
        assert digest(buffer) == expected


def test_any_change_to_the_data_changes_the_digest():
    variants = [arrays(cost=np.zeros(8)) for _ in range(7)]
    for data, (key, at) in zip(
        variants[1:],
        {
            "observations": 0,
            "next_observations": 7,
            "actions": 4,
            "rewards": 4,
            "cost": 4,
            "terminals": 6,
        }.items(),
        strict=True,
    ):
        data[key][at] = 1 if key == "terminals" else 2
    buffers = [from_arrays(data, POLE, fields=FIELDS) for data in variants]
    assert len({digest(buffer) for buffer in [*buffers, rlcore.ReplayBuffer(9, POLE)]}) == 8


def test_the_digest_reads_interleaved_and_overwritten_streams_by_episode():
    with rlcore.make("CartPole-v1", 3, seed=0) as envs:
        buffer = rlcore.ReplayBuffer(100, envs.spec)
        with rlcore.Collector(None, envs, buffer) as collector:
            collector.collect(steps=300)
    assert digest(buffer) == digest(from_episodes(buffer.episodes(partial=True), buffer.spec))

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.datasets import from_arrays, from_minari, to_minari


def clean():
    """An episode that terminates after 2 steps, one that times out after 3, and 2 steps more."""
    obs = np.float32([[0], [1], [10], [11], [12], [20], [21]]) + np.float32(0.1)
    return {
        "observations": obs,
        "next_observations": np.round(obs + 1, 0) + np.float32(0.1),
        "actions": np.float32([[0.5]] * 7),
        "rewards": np.arange(7, dtype=np.float32),
        "terminals": np.arange(7) == 1,
        "timeouts": np.arange(7) == 4,
    }


def contents(buffer):
    return [dict(episode.items()) for episode in buffer.episodes(partial=True)]


def outline(buffer):
    return [
        (e.obs[:, 0].astype(int).tolist(), int(e.next_obs[-1, 0]), e.terminated[-1])
        for e in buffer.episodes()
    ]


def test_with_next_observations_every_step_is_kept():
    assert outline(from_arrays(clean())) == [
        ([0, 1], 2, True),
        ([10, 11, 12], 13, False),
        ([20, 21], 22, False),
    ]


def test_a_jump_without_a_flag_is_a_truncation_and_loses_nothing():
    data = clean()
    del data["timeouts"]
    assert outline(from_arrays(data)) == outline(from_arrays(clean()))


def test_without_next_observations_no_step_bootstraps_from_another_episode():
    data = clean()
    del data["next_observations"]
    assert outline(from_arrays(data)) == [
        ([0, 1], 1, True),
        ([10, 11], 12, False),
        ([20], 21, False),
    ]


@pytest.mark.parametrize("with_next", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        lambda key, x: x.astype(np.float64),
        lambda key, x: x.astype(">f8").reshape(7, -1),
        lambda key, x: x.astype(np.uint8) if x.dtype == bool else np.asfortranarray(x),
        lambda key, x: x.ravel() if key == "actions" else x,
        lambda key, x: x.tolist(),
    ],
)
def test_arrays_as_people_save_them_give_the_same_buffer(change, with_next, tmp_path):
    data = {key: x for key, x in clean().items() if with_next or key != "next_observations"}
    messy = {key: change(key, x) for key, x in data.items()}
    np.savez_compressed(tmp_path / "data.npz", **messy, **{"infos/notes": np.array([None], object)})
    expected = from_arrays(data)
    for source in (messy, tmp_path / "data.npz"):
        buffer = from_arrays(source)
        assert buffer.spec == expected.spec
        np.testing.assert_equal(contents(buffer), contents(expected))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": np.zeros(6)}, "expected 6 rows as rewards has"),
        ({"rewards": np.zeros((7, 2))}, "one number per step"),
        ({"rewards": np.full(7, np.nan)}, "row 0: reward is nan"),
        ({"terminals": np.full(7, 0.99)}, r"terminals\[0\] is 0.99, expected 0 or 1"),
        ({"actions": np.ones(7)}, "may be discrete or not; pass a spec"),
        ({"actions": ["left"] * 7}, "actions is not an array of numbers"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(clean() | change)


def test_bad_files_and_too_small_a_capacity_are_refused(tmp_path):
    np.savez(tmp_path / "other.npz", obs=np.zeros(3))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "other.npz").read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"lacks observations, .*; it has obs"):
        from_arrays(tmp_path / "other.npz")
    with pytest.raises(ValueError, match=r"not a whole \.npz file"):
        from_arrays(tmp_path / "cut.npz")
    with pytest.raises(ValueError, match="needs 10 slots"):
        from_arrays(clean(), capacity=7)


def test_a_dataset_combines_with_the_buffers_other_features():
    stacks = np.uint8([[0, 1], [1, 2], [7, 7], [7, 8]])
    data = {
        "observations/image": stacks,
        "observations/at": [0, 1, 0, 1],
        "actions": [0.0, 1, 2, 0],
        "rewards": [1, 2, 3, 4],
        "terminals": [0, 1, 0, 1],
        "noise": [5, 6, 7, 8],
    }
    space = spaces.Dict(image=spaces.Box(0, 255, (2,), np.uint8), at=spaces.Discrete(2))
    buffer = from_arrays(
        data,
        rlcore.Spec(space, spaces.Discrete(3)),
        frame_stack={"image": 2},
        sequences=rlcore.Sequences(20),
        sampler=rlcore.Prioritized(),
        fields={"is_expert": rlcore.Field(dtype=bool), "noise": rlcore.Field()},
        tags={"is_expert": True},
    )
    batch = buffer.sample(50)
    assert batch.is_expert.all()
    assert {
        (bytes(o[:2]), *n[:2]) for o, n in zip(batch.obs["image"], batch.noise, strict=True)
    } == {(bytes(stacks[:2]), 5, 6), (bytes(stacks[2:]), 7, 8)}


@pytest.mark.filterwarnings("ignore:.*is set to None", "ignore:env_spec is None")
def test_minari_round_trips_images_and_nests_exactly(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    space = spaces.Dict(
        image=spaces.Box(0, 255, (32, 32, 3), np.uint8),
        pair=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))]),
        seed=0,
    )
    fields = {"is_expert": rlcore.Field(dtype=bool)}
    buffer = rlcore.ReplayBuffer(
        99, rlcore.Spec(space, spaces.Discrete(3, start=-1)), fields=fields
    )
    frames = [space.sample() for _ in range(9)]
    for t in range(8):
        buffer.add(
            obs=frames[t],
            next_obs=frames[t + 1],
            action=t % 3 - 1,
            reward=t / 3,
            terminated=t == 2,
            truncated=t == 3,
            is_expert=t % 2,
        )
    dataset = to_minari(buffer, "rlcore/noise-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (3, 8)
    loaded = from_minari("rlcore/noise-v0", fields=fields)
    assert loaded.spec == buffer.spec
    np.testing.assert_equal(contents(loaded), contents(buffer))
    from_folder = rlcore.datasets.from_file(
        tmp_path / "rlcore/noise-v0", buffer.spec, fields=fields
    )
    np.testing.assert_equal(contents(from_folder), contents(buffer))
    with pytest.raises(ValueError, match="not a Minari dataset's"):
        rlcore.datasets.from_file(tmp_path)

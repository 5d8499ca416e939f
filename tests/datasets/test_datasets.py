import warnings
import zipfile

import h5py
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.datasets import from_arrays, from_file, from_minari, to_minari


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


def renamed(**keys):
    """The clean data under other keys, and without those that are given None."""
    return {keys.get(key, key): x for key, x in clean().items() if keys.get(key, key)}


DONES = clean()["terminals"] | clean()["timeouts"]
WITH_FINALS = np.float32([[0], [1], [2], [10], [11], [12], [13], [20], [21], [22]]) + np.float32(
    0.1
)


@pytest.mark.parametrize(
    ("keys", "more"),
    [
        ({"terminals": "terminations", "timeouts": "truncations"}, {}),
        ({"observations": "obs", "actions": "action", "rewards": "reward"}, {}),
        ({"terminals": "terminated", "timeouts": "truncated"}, {}),
        ({"actions": "acts", "rewards": "Rews", "timeouts": "time_outs"}, {}),
        ({"observations": "states"}, {}),
        ({}, {"states": np.zeros(3), "next_states": np.zeros(3), "timesteps": np.zeros(7)}),
        ({}, {"truncations": clean()["timeouts"].astype(int)[:, None]}),
        ({"terminals": None}, {"dones": DONES}),
        ({"timeouts": None}, {"done": DONES}),
        ({"timeouts": None}, {"episode_starts": [1, 0, 1, 0, 0, 1, 0]}),
        ({"timeouts": None}, {"episode_id": [4, 4, 5, 5, 5, 6, 6]}),
        ({"timeouts": "infos/TimeLimit.truncated"}, {}),
    ],
)
def test_the_usual_spellings_give_the_same_episodes(keys, more):
    # Without successors, only the flags can tell where an episode ends.
    data = renamed(next_observations=None, **keys) | more
    expected = from_arrays(renamed(next_observations=None))
    np.testing.assert_equal(contents(from_arrays(data)), contents(expected))


@pytest.mark.parametrize(
    "data",
    [
        renamed(next_observations="next_obs"),
        renamed(observations="state", next_observations="next_state"),
        renamed(next_observations=None) | {"observations": WITH_FINALS},
        renamed(
            observations=None, next_observations=None, terminals=None, timeouts=None, actions="acts"
        )
        | {"obs": WITH_FINALS, "indices": [2, 5], "terminal": [True, False, False]},
        rlcore.Batch(renamed(observations="obs", next_observations="next_obs")),
    ],
)
def test_successors_are_found_wherever_they_are_kept(data):
    np.testing.assert_equal(contents(from_arrays(data)), contents(from_arrays(clean())))


def test_the_arrays_of_an_sb3_buffer_load():
    from stable_baselines3.common.buffers import ReplayBuffer

    data, spec = clean(), from_arrays(clean()).spec
    theirs = ReplayBuffer(7, spec.observation_space, spec.action_space)
    for t in range(7):
        rows = (data[key][t] for key in ("observations", "next_observations", "actions", "rewards"))
        theirs.add(*rows, DONES[t], [{"TimeLimit.truncated": data["timeouts"][t]}])
    arrays = {key: x for key, x in vars(theirs).items() if isinstance(x, np.ndarray)}
    np.testing.assert_equal(contents(from_arrays(arrays, spec)), contents(from_arrays(data)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (renamed(timeouts="timeuots"), "key 'timeuots' and no 'timeouts'"),
        (renamed(timeouts="was_truncated"), "key 'was_truncated' and no 'timeouts'"),
        (renamed(terminals="termnals"), "key 'termnals' and no 'terminals'"),
        (renamed(next_observations="next_obsevations"), "'next_obsevations' and no 'next_obs"),
        (clean() | {"costs": np.zeros(7)}, "key 'costs' and no 'cost'"),
        (renamed(terminals="dones", timeouts=None), "'dones' does not say which episodes"),
        (clean() | {"truncated": np.zeros(7)}, "both 'timeouts' and 'truncated', which differ"),
        (clean() | {"obs": {"a": np.zeros(7)}}, "both 'observations' and 'obs', which differ"),
        (renamed(timeouts="truncs") | {"truncs": [0] * 6}, r"truncs has shape \(6,\)"),
        (clean() | {"observations": WITH_FINALS}, r"observations has shape \(10, 1\)"),
    ],
)
def test_a_key_in_doubt_is_refused_by_name(data, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(data, fields={"cost": rlcore.Field()})


def test_a_key_that_is_not_stored_is_logged(caplog):
    from_arrays(clean() | {"log_probs": np.zeros(7), "infos/qpos": np.zeros(7)})
    assert "dataset's log_probs will not be stored" in caplog.text


@pytest.mark.parametrize("start", [1.7e9, -1.7e9, 1e5 + 0.1, 1e39])
def test_float64_that_float32_would_blur_stays_distinct(start):
    times = start + np.arange(200) * abs(start) * 1e-9
    data = {"actions": [0] * 200, "rewards": np.zeros(200), "terminals": np.arange(200) == 199}
    obs = {"time": times, "noise": np.random.default_rng(0).normal(size=(200, 3))}
    (episode,) = from_arrays(data | {"observations": obs}).episodes()
    assert episode.obs["time"].tolist() == times.tolist()
    assert episode.obs["noise"].dtype == np.float32


@pytest.mark.parametrize("load", [from_arrays, from_file])
@pytest.mark.parametrize("name", ["hopper.hdf5", "hopper.H5", "hopper"])
def test_a_d4rl_file_loads(load, name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with h5py.File(tmp_path / name, "w") as file:
        for key, x in clean().items():
            file.create_dataset(key, data=x, compression="gzip")
        file["infos/qpos"], file["metadata/algorithm"] = np.arange(7), "SAC"
    fields = {"qpos": rlcore.Field()}
    expected = from_arrays(clean() | {"qpos": np.arange(7)}, fields=fields)
    np.testing.assert_equal(contents(load(f"~/{name}", fields=fields)), contents(expected))


@pytest.mark.parametrize("load", [from_arrays, from_file])
def test_a_file_of_another_kind_is_named(load, tmp_path):
    (tmp_path / "steps.csv").write_text("obs,action\n")
    (tmp_path / "cut.h5").write_bytes(b"\x89HDF")
    with zipfile.ZipFile(tmp_path / "steps.pt", "w") as archive:
        archive.writestr("data.pkl", "")
    with h5py.File(tmp_path / "main_data.hdf5", "w") as file:
        file["episode_0/rewards"] = [1]
    for name, message in {
        "steps.csv": r"is not an \.npz or HDF5 file",
        "cut.h5": "is not a whole HDF5 file",
        "steps.pt": "is a zip archive with no arrays",
        "main_data.hdf5": "has a group for each episode",
    }.items():
        with pytest.raises(ValueError, match=f"{name} {message}"):
            load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "missing.hdf5")


def test_a_saved_buffer_in_the_home_folder_takes_the_spaces_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    from_arrays(clean(), backing="~").save(tmp_path / "saved")
    spec = rlcore.Spec(spaces.Box(0, 30, (1,)), spaces.Box(0, 1, (1,)))
    assert from_file("~/saved", spec).spec == spec
    assert len(rlcore.ReplayBuffer.load("~/saved", backing="~")) == 7


def test_bad_files_and_too_small_a_capacity_are_refused(tmp_path):
    np.savez(tmp_path / "other.npz", obs=np.zeros(3))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "other.npz").read_bytes()[:-9])
    with pytest.raises(ValueError, match="lacks actions, rewards, terminals; it has obs"):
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


@pytest.fixture
def minari_dataset(tmp_path, monkeypatch):
    """Makes a dataset of 3-step episodes, each of which is given as what is special about it."""
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    usual = {
        "observations": np.arange(4),
        "actions": np.zeros(3, int),
        "rewards": np.ones(3),
        "terminations": np.arange(3) == 2,
        "truncations": np.zeros(3, bool),
    }

    def make(*episodes, space=None):
        with warnings.catch_warnings(action="ignore"):
            return minari.create_dataset_from_buffers(
                "test/made-v0",
                [minari.data_collector.EpisodeBuffer(**usual | each) for each in episodes],
                observation_space=space or spaces.Discrete(4),
                action_space=spaces.Discrete(2),
            )

    return make


def test_a_minari_dataset_loads_without_its_text(minari_dataset, caplog):
    at, text, words = spaces.Discrete(4), spaces.Text(9), ["go"] * 4
    space = spaces.Dict(at=at, mission=text, pair=spaces.Tuple([text, at]))
    obs = {"at": np.arange(4), "mission": words, "pair": (words, np.arange(4)[::-1])}
    (episode,) = from_minari(minari_dataset({"observations": obs}, space=space)).episodes()
    np.testing.assert_equal(episode.next_obs, {"at": [1, 2, 3], "pair": ([2, 1, 0],)})
    assert "has a fixed size" in caplog.text


def test_a_minari_episode_without_its_final_observation_is_named(minari_dataset):
    with pytest.raises(ValueError, match="episode 1 of the dataset: it has 3 observations for 3"):
        from_minari(minari_dataset({}, {"observations": np.arange(3)}))


@pytest.mark.filterwarnings("ignore:.*is set to None", "ignore:env_spec is None")
@pytest.mark.parametrize(
    "names", [["is_success"], ["next_is_success"], ["is_success", "next_is_success"]]
)
def test_minaris_last_info_is_kept_both_in_and_out(names, minari_dataset):
    infos = [[False] * 4, [False, False, False, True]]
    dataset = minari_dataset(*({"infos": {"is_success": np.array(row)}} for row in infos))
    buffer = from_minari(dataset, fields=dict.fromkeys(names, rlcore.Field(dtype=bool)))
    assert [e.next_is_success.tolist() for e in buffer.episodes()] == [row[1:] for row in infos]
    written = to_minari(buffer, "test/again-v0").iterate_episodes()
    assert [episode.infos["is_success"].tolist() for episode in written] == infos

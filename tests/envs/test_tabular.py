import copy

import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import rlcore
from tests.envs.helpers import make_for_training
from tests.envs.parity import require_same_steps, require_twin

LAKE = {
    "desc": generate_random_map(12, seed=0),
    "success_rate": 0.7,
    "reward_schedule": (5, -3, -0.1),
}
FICKLE = {"fickle_passenger": True, "fickle_probability": 0.9, "max_episode_steps": 400}


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("FrozenLake-v1", {}),
        ("FrozenLake-v1", LAKE),
        ("FrozenLake-v1", {"desc": ["SFS", "HSG"], "is_slippery": False, "max_episode_steps": 3}),
        ("FrozenLake-v1", [{"success_rate": rate} for rate in (0, 0.5, 1)]),
        ("FrozenLake8x8-v1", {}),
        ("CliffWalking-v1", {"max_episode_steps": 50}),
        ("CliffWalkingSlippery-v1", {}),
        ("Taxi-v4", {}),
        ("Taxi-v4", {"is_rainy": True, "rainy_probability": 0.5}),
        ("Taxi-v4", FICKLE),
        ("Taxi-v4", FICKLE | {"is_rainy": True}),
    ],
)
def test_a_twin_takes_its_originals_steps_with_the_same_info(name, kwargs):
    keys = ["prob", "action_mask"] if "Taxi" in name else ["prob"]
    ends = require_twin(name, kwargs, 3000, info_keys=keys)
    assert any(ends) or "Slippery" in name


def test_taxis_mask_is_found_and_cliff_walking_has_no_time_limit(make):
    with make_for_training("Taxi-v4", 2) as envs:
        assert (envs.native, list(envs.info_spaces)) == (True, ["action_mask"])
    cliff = make("CliffWalking-v1")
    cliff.reset()
    assert (cliff.native, cliff.time_limit, cliff.step([0]).truncated[0]) == (True, None, False)


def test_the_state_and_the_tables_can_be_set(make):
    pools = [make("FrozenLake-v1", 2, seed=0, native=n, workers=0) for n in (True, False)]
    table = copy.deepcopy(pools[0].get_attr("P")[0])
    table[14] = dict.fromkeys(range(4), ((1.0, 0, 9.0, False),))
    for envs in pools:
        envs.reset()
        envs.set_attr("P", table, [1])
        envs.set_attr("s", 14, [1])
        assert envs.get_attr("s") == [0, 14]
        assert envs.step([0, 0]).reward.tolist() == [0, 9]
    table[3][0] = [(1.0, 16, 0, False)]
    for name, value, message in (("P", table, "leads to no state"), ("s", 16, "0 to 15")):
        with pytest.raises(ValueError, match=message):
            pools[0].set_attr(name, value)
    with pytest.raises(AttributeError, match="native=False"):
        pools[0].set_attr("nrow", 3)
    require_same_steps(*pools, 200)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v4", "CliffWalking-v1"])
@pytest.mark.parametrize("mode", [None, "ansi"])
def test_a_twin_draws_as_its_original_does(name, mode, make, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    twin = make(name, 2, seed=0, native=True, env_kwargs={"render_mode": mode})
    kwargs = {"render_mode": mode or "rgb_array"}
    original = make(name, 2, seed=0, native=False, workers=0, env_kwargs=kwargs)
    twin.reset(), original.reset()
    for actions in ([1, 2], [3, 0]):
        twin.step(actions), original.step(actions)
        np.testing.assert_array_equal(twin.render(), original.render())


def test_random_maps_and_unknown_info_get_the_python_env(make):
    assert not make("FrozenLake-v1", workers=0, env_kwargs={"map_name": None}).native
    assert not make("FrozenLake-v1", workers=0, info_keys=["x"]).native
    with pytest.raises(rlcore.EnvError, match="unexpected keyword"):
        make("FrozenLake-v1", env_kwargs={"slippery": False})


def test_a_snapshot_carries_on_exactly_but_not_onto_another_map(make):
    before, after = (
        rlcore.Collector(
            None, make("Taxi-v4", 9, seed=seed, env_kwargs=FICKLE, info_keys=["action_mask"])
        )
        for seed in (0, 1)
    )
    before.collect(steps=9000)
    assert after.load_state_dict(state := before.state_dict())
    np.testing.assert_equal(vars(before.rollout(900)), vars(after.rollout(900)))
    assert not make("FrozenLake-v1", 9).backend.restore(state["envs"])

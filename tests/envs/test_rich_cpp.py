from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from imageio.core import Format

import rlcore
from rlcore.cli.video import film
from tests.envs.helpers import make_for_training

PRICES = {"prices": np.arange(10).reshape(5, 2)}


@pytest.fixture(scope="module")
def shop():
    return rlcore.envs.compile(Path(__file__).with_name("shop.cpp"), flags=["-Wall", "-Werror"])


def test_fields_become_a_dict_and_choices_a_multi_discrete(shop, make):
    envs = make(shop, 2, seed=[5, 6], env_kwargs=PRICES, info_keys=["days", "noise"])
    assert envs.spec.action_space == spaces.MultiDiscrete([3, 2])
    assert envs.spec.observation_space == spaces.Dict(
        open=spaces.MultiBinary(2),
        price=spaces.Box(0, 9, (), np.float64),
        day=spaces.Discrete(5),
        last=spaces.MultiDiscrete([3, 3]),
        shelf=spaces.Box(0, 255, (2, 3), np.uint8),
    )
    envs.reset()
    *_, step = (envs.step([[2, 1], [0, 1]]) for _ in range(4))
    assert {key: leaf[0].tolist() for key, leaf in step.final_obs.items()} == {
        "open": [1, 0],
        "price": 9,
        "day": 4,
        "last": [2, 1],
        "shelf": [[0, 0, 0], [0, 0, 7]],
    }
    assert (step.final_info["days"].tolist(), step.info["days"].tolist()) == ([4, 4], [0, 0])
    assert step.info["_days"].all()
    first, second = np.transpose([np.random.default_rng(s).normal(1, 2, 2) for s in (5, 6)])
    assert (step.reward == first).all()
    assert (step.info["noise"] == np.float32(second)).all()


def test_a_mask_in_the_info_is_found_and_obeyed(shop):
    with make_for_training(shop, 40, env_kwargs=PRICES) as envs:
        rollout = rlcore.Collector(rlcore.PPO(envs.spec).policy, envs).rollout(8)
    assert set(rollout.action[..., 1].flat) == {1}
    assert set(rollout.obs["day"][rollout.action[..., 0] == 1]) == {1}


def test_tables_and_info_that_do_not_fit_are_named(shop, make):
    with pytest.raises(ValueError, match="needs its table 'prices'"):
        make(shop)
    with pytest.raises(ValueError, match="did you mean 'days'"):
        make(shop, env_kwargs=PRICES, info_keys=["day"])
    with pytest.raises(rlcore.EnvError, match=r"info\['noise'\] is .* cannot hold"):
        make(shop, env_kwargs=PRICES, info_keys={"noise": spaces.Discrete(9)}).reset()
    envs = make(shop, 2, env_kwargs=PRICES)
    envs.set_attr("prices", [[0, 1]], [1])
    envs.reset()
    with pytest.raises(rlcore.EnvError, match="env 1: step failed: a table was given an index"):
        envs.step([[0, 0]] * 2)


def test_its_film_shows_how_the_episode_ended(shop, make, tmp_path, monkeypatch):
    envs, frames = make(shop, env_kwargs=PRICES), []
    monkeypatch.setattr(Format.Writer, "append_data", lambda _, frame: frames.append(frame))
    film(rlcore.PPO(envs.spec).policy, envs, tmp_path / "shop.mp4", 0, 99)
    assert [frame[0, :, 0].argmax() for frame in frames] == [0, 1, 2, 3, 4]

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlcore
from rlcore.data import masks
from tests.learners.helpers import SEQUENCES, build, pool, replay, trained
from tests.toys import Gate

Q = {
    "steps": 2500,
    "warm_up": 100,
    "steps_per_update": 8,
    "target_period": 10,
    "gamma": 0.5,
    "epsilon_steps": 0,
    "epsilon_end": 0.3,
    "lr": 1e-2,
}
SETTINGS = {
    "dqn": (rlcore.DQN, Q | {"n_step": 1, "hold": 3}),
    "c51": (rlcore.DQN, Q | {"n_step": 1, "atoms": 31, "v_min": 0, "v_max": 10}),
    "r2d2": (rlcore.R2D2, SEQUENCES | Q | {"n_step": 1, "rescale": False}),
    "ppo": (rlcore.PPO, {"steps": 2000, "horizon": 16, "batch_size": 64, "gamma": 0.5}),
}


@pytest.mark.parametrize("in_obs", [False, True])
@pytest.mark.parametrize("name", SETTINGS)
def test_the_best_allowed_actions_are_learned_and_no_other_is_ever_taken(name, in_obs):
    kind, settings = SETTINGS[name]
    assert trained(kind, lambda: Gate(in_obs), **settings)[0].score == 11


@pytest.mark.parametrize("in_obs", [False, True])
@pytest.mark.parametrize(
    ("kind", "n_step"), [(rlcore.DQN, 1), (rlcore.DQN, 2), (rlcore.R2D2, 1), (rlcore.R2D2, 2)]
)
def test_targets_use_the_mask_at_the_windows_end_even_at_a_time_limit(kind, n_step, in_obs):
    own = {"n_step": n_step, "gamma": 0.5, "dueling": False}
    if kind is rlcore.R2D2:
        own |= {"length": 3, "burn_in": 0, "rescale": False, "eta": 0}
    with pool(lambda: Gate(in_obs), 1) as envs:
        learner = build(kind, envs.spec, own)
        buffer = replay(learner, envs)
        rlcore.Collector(lambda obs: [0], envs, buffer).collect(steps=3)
    for network in (learner.policy.network, learner.target):
        network.head.layers[-1].weight.data.zero_()
        network.head.layers[-1].bias.data.copy_(torch.tensor([0, 8, 64, 1000]))
    # The best allowed action is worth 64 in room 0 and 8 in room 1, where the episode is cut.
    errors = [4, 32, 4] if n_step == 1 else [16, 2, 4]
    priorities = learner.update(next(buffer.epoch(3))).priorities.tolist()
    assert sorted(priorities) == pytest.approx(
        sorted(errors) if kind is rlcore.DQN else [np.mean(errors)]
    )


def test_random_actions_are_uniform_over_the_allowed_ones(make_python):
    steps = (
        rlcore.Collector(None, make_python(Gate, 4, seed=0, info_keys=["action_mask"]))
        .rollout(900)
        .flatten()
    )
    for room, shares in enumerate([[1 / 3, 1 / 3, 1 / 3, 0], [0.5, 0.5, 0, 0]]):
        taken = steps.action[steps.obs == room]
        np.testing.assert_allclose(np.bincount(taken, minlength=4) / len(taken), shares, atol=0.04)
    np.testing.assert_array_equal(steps.action_mask, Gate.MASKS[steps.obs])
    np.testing.assert_array_equal(steps.next_action_mask, Gate.MASKS[steps.next_obs])


def test_a_mask_that_allows_nothing_restricts_nothing():
    assert masks.allowed(np.int8([[0, 0], [0, 1]])).tolist() == [[True, True], [False, True]]


@pytest.mark.parametrize("name", ["bc", "iql"])
def test_an_offline_learner_acts_within_the_mask(name, tmp_path):
    with pool(Gate) as envs:
        learner = rlcore.learners.LEARNERS[name](envs.spec)
        data = replay(learner, envs)
        rlcore.Collector(None, envs, data).collect(episodes=20)
    policy = rlcore.train(name, data, eval_env=Gate(), steps=1, run_dir=tmp_path, quiet=True).policy
    policy.network.head.layers[-1].bias.data += torch.tensor([0, 10, 20, 30])
    assert policy([0, 1], Gate.MASKS).tolist() == [2, 1]
    assert policy.export().module()(
        torch.tensor([0, 1]), torch.from_numpy(Gate.MASKS)
    ).tolist() == [2, 1]
    with pytest.raises(ValueError, match=r"call policy\(obs, mask\)"):
        rlcore.load(tmp_path)([0, 1])


def test_leaving_the_masks_behind_is_an_error_that_names_the_remedy(make):
    bare = make(Gate, 2, workers=0)
    with pytest.raises(ValueError, match=r"info_keys=\['action_mask'\]"):
        rlcore.train("dqn", bare)
    with pool(Gate, 2) as envs:
        learner, buffer = rlcore.DQN(envs.spec), rlcore.ReplayBuffer(99, envs.spec)
        rlcore.Collector(learner.policy, envs, buffer).collect(steps=9)
    with pytest.raises(ValueError, match="info_masks=True"):
        learner.update(buffer.sample(4))
    with pytest.raises(ValueError, match=r"info_keys=\['action_mask'\]"):
        rlcore.evaluate(learner.policy, bare)


@pytest.mark.parametrize("form", ["arrays", "arrays with successors", "episodes"])
def test_a_dataset_with_only_the_acting_masks_gives_its_successors_theirs(form):
    spec, rooms = rlcore.Spec(Gate().observation_space, Gate.action_space), np.array([0, 1, 0, 1])
    settings = rlcore.DQN(spec, rlcore.DQN.Config(n_step=1)).replay_settings(info_masks=True)
    same, never = {"action_mask": Gate.MASKS[rooms]}, np.zeros(4, bool)
    if form == "episodes":
        episode = rlcore.Batch(
            same,
            obs=rooms,
            next_obs=1 - rooms,
            action=rooms,
            reward=rooms,
            terminated=never,
            truncated=never,
        )
        data = rlcore.datasets.from_episodes([episode], spec, **settings)
    else:
        arrays = same | {
            "observations": rooms,
            "actions": rooms,
            "rewards": rooms,
            "terminals": never,
        }
        more = {"next_observations": 1 - rooms} if "successors" in form else {}
        data = rlcore.datasets.from_arrays(arrays | more, spec, **settings)
    (steps,) = data.episodes()
    np.testing.assert_array_equal(steps.next_action_mask[:3], Gate.MASKS[[1, 0, 1]])
    assert steps.next_action_mask[3:].all()


def test_a_mask_may_be_a_box_of_bools():
    def env():
        gate = Gate(in_obs=True)
        gate.observation_space["action_mask"] = spaces.Box(0, 1, (4,), bool)
        return gate

    assert trained(rlcore.DQN, env, **SETTINGS["dqn"][1])[0].score == 11

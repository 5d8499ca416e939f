"""What a run gives access to, as it goes and afterwards, and starting another from it."""

import pickle

import numpy as np
import pytest
import torch

import rlcore
from rlcore.loop import Context
from tests.learners.toys import Mimic
from tests.training.helpers import checkpoint_in, score, train, unlearning

OBS = np.random.default_rng(0).uniform(-1, 1, (50, 3)).astype(np.float32)
STILL = {"steps": 1, "lr": 1e-12, "eval_every": 0, "seed": 1, "quiet": True}


def test_init_starts_from_a_folder_a_run_or_a_policy(tmp_path):
    first, untrained = train(folder=tmp_path), {"steps": 1, "lr": 1e-9, "seed": 5}
    for init in (tmp_path, first, first.policy):
        assert train(init=init, **untrained).score == 10
        assert train(init=init, env_kwargs={"flip": True}, **untrained).score == 0
    flipped = train(env_kwargs={"flip": True})
    assert train(init=flipped, **untrained).score == 0
    with pytest.raises(ValueError, match=r"init has \(8, 2\) for network.*has \(9, 2\)"):
        train(init=first, hidden=(9,))
    with pytest.raises(ValueError, match="activation is 'relu', but init was trained with 'silu'"):
        train(init=first, activation="relu")


def test_init_also_sets_the_targets(tmp_path):
    options = {"steps": 1, "warm_up": 0, "hidden": (4,), "lr": 1e-12, "quiet": True}
    first = rlcore.train("dqn", "CartPole-v1", seed=0, **options)
    rlcore.train("dqn", "CartPole-v1", seed=1, init=first, run_dir=tmp_path, **options)
    state = checkpoint_in(tmp_path)["stages"]["Learn"]["learner"]
    for name, weight in first.policy.network.state_dict().items():
        torch.testing.assert_close(state[f"target.{name}"], weight)


def test_init_carries_the_critics_of_a_run_or_its_folder(tmp_path):
    sizes = {"hidden": (8,), "critic_hidden": (6,), "eval_every": 0, "quiet": True}
    first = rlcore.train("sac", "Pendulum-v1", steps=1200, run_dir=tmp_path, **sizes)
    for init in (first, tmp_path):
        learner = rlcore.train("sac", "Pendulum-v1", init=init, **STILL).learner
        torch.testing.assert_close(learner.critics.state_dict(), first.learner.critics.state_dict())
        torch.testing.assert_close(learner.log_temperature, first.learner.log_temperature)
        assert not learner.config.random_warm_up


@pytest.fixture(scope="module")
def clone():
    with (
        rlcore.make("Pendulum-v1", 2, seed=0) as envs,
        rlcore.Collector(lambda obs: obs[:, 2:].clip(-2, 2), envs) as collector,
    ):
        data = rlcore.datasets.from_episodes(collector.episodes(4), envs.spec)
    return rlcore.train("bc", data, steps=8000, hidden=(16,), lr=0.01, seed=0, quiet=True)


@pytest.mark.parametrize("learners", [["ppo"], ["sac"], ["td3"], ["sac", "ppo", "td3"]])
def test_a_cloned_policy_starts_another_learner_with_the_same_actions(clone, learners):
    run = clone
    for learner in learners:
        run = rlcore.train(learner, "Pendulum-v1", init=run, **STILL | {"eval_every": 10**6})
        # The normaliser moves on with the first batch.
        run.policy.inputs.load_state_dict(clone.policy.inputs.state_dict())
        np.testing.assert_allclose(run.policy(OBS), clone.policy(OBS), atol=1e-4)


def test_fine_tuning_that_only_does_harm_keeps_the_first_weights():
    first = train()
    with unlearning():
        run = train(init=first, steps=3000, lr=0.1, entropy_weight=0.5)
    assert score(run.last_policy) < run.score == 10


def test_the_best_and_the_last_policy_are_both_kept_and_saved(tmp_path):
    def flip(ctx):
        assert isinstance(ctx.learner, rlcore.PPO)
        if ctx.steps >= 1000:
            with torch.no_grad():
                ctx.learner.policy.network.head.layers[-1].bias.copy_(torch.tensor([99.0, 0]))

    run = train(folder=tmp_path / "a", steps=1200, eval_every=400, callbacks=flip)
    run.save(tmp_path / "b")
    assert run.learner.policy is run.last_policy
    assert score(run.last_policy) < score(run.policy) == 10
    for folder in (tmp_path / "a", tmp_path / "b"):
        assert score(rlcore.load(folder)) == 10
        assert score(rlcore.load(folder, which="last")) == score(run.last_policy)
    with pytest.raises(ValueError, match="not a run's folder"):
        rlcore.load(tmp_path / "a" / "policy.safetensors", which="last")
    with pytest.raises(rlcore.Error, match="already holds a run"):
        run.save(tmp_path / "a")


@pytest.mark.parametrize("learner", ["ppo", "dqn"])
def test_a_run_that_had_no_folder_is_saved_and_resumed(learner, tmp_path, caplog):
    run = rlcore.train(learner, "CartPole-v1", steps=3000, hidden=(8,), quiet=True)
    pickle.loads(pickle.dumps(run)).save(tmp_path)
    options = {"steps": 9000, "run_dir": tmp_path, "resume": True, "quiet": True}
    longer = rlcore.train(learner, "CartPole-v1", **options)
    assert longer.history[: len(run.history)] == run.history
    assert longer.learner.updates > run.learner.updates
    assert "start afresh" in caplog.text


def test_a_callback_changes_the_envs_through_the_context():
    run = train(steps=1500, callbacks=lambda ctx: ctx.envs.set_attr("pay", 2.0))
    assert run.score == 20
    assert not {"learner", "envs"} & Context().state_dict().keys()


def test_the_mean_of_an_info_key_at_episode_ends_is_logged_and_evaluated():
    keys = ["is_success", "never_there"]
    run = train(Mimic, env_kwargs={"space": "Tuple"}, info_keys=keys, steps=1500)
    assert run.evaluation.info_means == {"is_success": 1}
    assert run.history[0]["is_success"] < 0.5 < run.history[-1]["is_success"]
    assert run.history[-1]["evaluation/is_success"] == 1


def test_a_warm_start_keeps_units_only_with_what_is_measured_in_them():
    def sac(**settings):
        return rlcore.train("sac", "Pendulum-v1", **STILL | settings)

    first = sac(steps=300, warm_up=100, lr=1e-3, initial_temperature=3.0)
    same, other = (
        sac(init=first, steps=4, **changes).learner
        for changes in ({}, {"critic_hidden": (7,), "initial_temperature": 0.5})
    )
    assert same.config.initial_temperature == 3
    assert same.log_temperature == first.learner.log_temperature
    assert same.reward_scale.count > first.learner.reward_scale.count > 100
    assert other.log_temperature.exp().item() == pytest.approx(0.5)
    assert other.reward_scale.count < 10

"""Privileged critics, and the settings that other libraries' users look for."""

import numpy as np
import pytest
import torch

import rlcore
from tests.learners.helpers import batches, build, pool
from tests.learners.toys import Lottery


def updated(kind, env="Pendulum-v1", count=1, **settings):
    """A learner after some updates, the largest change of each weight, and the last metrics."""
    with pool(env) as envs:
        learner = build(kind, envs.spec, settings)
        before = {name: p.detach().clone() for name, p in learner.named_parameters()}
        results = [learner.update(batch) for batch in batches(learner, envs, count)]
    moved = {n: float((p.detach() - before[n]).abs().max()) for n, p in learner.named_parameters()}
    return learner, moved, {name: float(value) for name, value in results[-1].metrics.items()}


@pytest.mark.parametrize("name", ["ppo", "sac", "td3"])
def test_a_saved_policy_neither_reads_nor_needs_what_is_critic_only(name, tmp_path):
    options = {"steps": 1200, "hidden": (8,), "workers": 0, "eval_every": 0, "quiet": True}
    env = {"continuous": True}
    rlcore.train(name, Lottery, env_kwargs=env, critic_only="luck", run_dir=tmp_path, **options)
    policy, cue = rlcore.load(tmp_path), np.arange(4)
    action = policy({"cue": cue})
    np.testing.assert_array_equal(policy({"cue": cue, "luck": np.full((4, 1), np.nan)}), action)
    exported = policy.export().module()({"cue": torch.tensor(cue)})
    np.testing.assert_allclose(exported.detach(), action, atol=1e-5)


def test_a_critic_that_sees_the_noise_explains_it():
    def explained(**more):
        options = {"steps": 4000, "num_envs": 8, "horizon": 32, "lr": 3e-3, "eval_every": 0}
        run = rlcore.train("ppo", Lottery, workers=0, seed=0, quiet=True, **options, **more)
        return [each["explained_variance"] for each in run.history if "entropy" in each][-1]

    assert explained(critic_only=("luck",)) > 0.5 > explained(env_kwargs={"shows_luck": False})


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        (Lottery, ("lucky",), "lucky"),
        (Lottery, ("cue", "luck"), "the policy needs some"),
        ("CartPole-v1", ("luck",), "keys of a Dict"),
    ],
)
def test_critic_only_keys_that_make_no_sense_are_refused(env, keys, message):
    with pytest.raises(ValueError, match=message):
        updated(rlcore.PPO, env, critic_only=keys)


@pytest.mark.parametrize("kind", [rlcore.PPO, rlcore.SAC, rlcore.TD3])
def test_the_critic_has_its_own_widths_and_rate(kind):
    once = {rlcore.PPO: {"epochs": 1, "batch_size": 36}, rlcore.TD3: {"policy_delay": 1}}
    settings = {"lr": 1e-4, "critic_lr": 1e-2, "critic_hidden": (5,)} | once.get(kind, {})
    learner, moved, _ = updated(kind, **settings)
    # Adam's first step moves a weight by the rate.
    for part, rate, width in (("policy.network", 1e-4, 8), ("critic", 1e-2, 5)):
        first = next(name for name in moved if name.startswith(part))
        assert len(learner.get_parameter(first)) == width
        assert moved[first] == pytest.approx(rate, rel=0.1)


def test_target_kl_ends_an_updates_steps_and_the_next_update_starts_again():
    def steps(**more):
        options = {"num_envs": 4, "horizon": 25, "steps": 300, "epochs": 10, "lr": 0.02, "seed": 0}
        run = rlcore.train("ppo", "CartPole-v1", eval_every=0, quiet=True, **options, **more)
        return run.learner.optimizer.steps

    assert 3 <= steps(target_kl=1e-4) < 12 < steps(target_kl=1e9) == steps() == 30


def test_value_clipping_holds_the_critic_back():
    def moved(**more):
        return updated(rlcore.PPO, epochs=60, lr=0.01, **more)[2]["value_loss"]

    assert moved(value_clip=1e-3) > 1.5 * moved()


def test_clip_fraction_is_the_share_of_ratios_outside_the_range():
    assert updated(rlcore.PPO, lr=1e-12)[2]["clip_fraction"] == 0
    assert updated(rlcore.PPO, lr=0.01, clip=1e-6)[2]["clip_fraction"] > 0.8


def test_the_weight_of_entropy_follows_its_schedule():
    seen = {}
    options = {"num_envs": 4, "horizon": 25, "steps": 500, "eval_every": 0, "quiet": True}
    schedule = {"entropy_weight": 0.5, "entropy_end": 0.1, "entropy_steps": 400}

    def note(ctx):
        seen[ctx.steps] = float(ctx.learner.entropy_weight)

    rlcore.train("ppo", "CartPole-v1", callbacks=note, **options, **schedule)
    assert seen == pytest.approx({100: 0.4, 200: 0.3, 300: 0.2, 400: 0.1, 500: 0.1})


def test_sacs_temperature_is_fixed_or_moves_towards_the_target_entropy():
    def temperature(**more):
        return updated(rlcore.SAC, count=5, lr=0.01, **more)[2]["temperature"]

    assert temperature(temperature=0.37) == pytest.approx(0.37)
    low, high = (temperature(initial_temperature=0.2, target_entropy=aim) for aim in (-9, 9))
    assert 0.19 < low < 0.2 < high < 0.21


def test_an_env_to_evaluate_on_may_lack_the_critics_keys(command):
    real = '--env-kwargs {"shows_luck":false,"noise":0}'
    options = {"steps": 1, "workers": 0, "critic_only": "luck", "quiet": True}
    run = rlcore.train("ppo", Lottery, eval_env=lambda: Lottery(0, False), **options)
    assert 0 <= run.score <= 1
    env = "tests.learners.toys:Lottery"
    command(f"train ppo {env} --steps 1 --workers 0 --critic-only luck --run-dir run")
    assert "score 0" in command(f"eval run --env {env} {real} --which last --accept-changes")

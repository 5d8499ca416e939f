import json
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import rlcore
from rlcore.checkpoints import migrations
from rlcore.tasks import BitFlipping
from tests.training.helpers import STORED, Doubled

QUICK = {"steps": 400, "warm_up": 100, "hidden": (8,), "batch_size": 32, "eval_every": 0}
QUICK |= {"steps_per_update": 8, "eval_episodes": 1, "capacity": 1000, "seed": 0, "quiet": True}


class Bits(BitFlipping):
    """A success pays `prize`, and the env has no compute_terminated to speak of."""

    def __init__(self, bits=4):
        super().__init__(bits)
        self.prize = 0.0

    def step(self, action):
        obs, reward, _, truncated, info = super().step(action)
        return obs, reward, reward > -1, truncated, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.prize if np.array_equal(achieved_goal, desired_goal) else -1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


class Masked(Bits):
    def step(self, action):
        assert action != 0
        return super().step(action)

    def action_masks(self):
        return np.arange(self.bits) > 0


def continuous():
    box = spaces.Box(-1, 1, (4,))
    return wrappers.TransformAction(Bits(), lambda action: int(action.argmax()), box)


def train(learner, env, **settings):
    """The run, and the last batch of each iteration."""
    batches, callbacks = [], settings.pop("callbacks", [])
    if not isinstance(env, gymnasium.vector.VectorEnv | gymnasium.Env):
        settings = {"workers": 0, "num_envs": 2} | settings

    def keep(ctx):
        batches.extend([ctx.batch] if ctx.batch is not None else [])

    run = rlcore.train(learner, env, callbacks=[*callbacks, keep], **QUICK | settings)
    return run, batches


def ended(batches):
    return np.mean([batch.terminated for batch in batches])


def test_hindsight_has_defaults_of_its_own_which_give_way_to_the_users():
    def settled(**given):
        options = {"steps": 8, "workers": 0, "eval_every": 0, "eval_episodes": 1, "quiet": True}
        config = rlcore.train("dqn", BitFlipping, **options, **given).config
        return config.n_step, config.lr_half_steps

    assert settled() == (3, 100_000)
    assert settled(n_step=7) == (7, 100_000)
    assert settled(hindsight=0) == (5, 20_000)


def test_dqn_flips_bits_with_hindsight_and_not_without():
    settings = {"steps": 30_000, "lr_steps": 30_000, "epsilon_steps": 5000, "eval_every": 0}
    settings |= {"env_kwargs": {"bits": 10}, "hidden": (64,), "lr": 5e-3, "target_period": 20}
    settings |= {"eval_episodes": 50, "n_step": 1, "workers": 0, "seed": 0, "quiet": True}
    with_it, without = (
        rlcore.train("dqn", BitFlipping, hindsight=k, **settings) for k in (None, 0)
    )
    assert (with_it.evaluation.returns > -10).mean() > 0.9
    assert (without.evaluation.returns > -10).mean() < 0.3


@pytest.mark.parametrize(
    ("learner", "env", "settings"),
    [
        ("sac", continuous, {}),
        ("td3", continuous, {"alpha": 0.5}),
        ("dqn", Masked, {}),
        ("dqn", BitFlipping, {"workers": 2, "env_kwargs": {"bits": 4}}),
        ("dqn", BitFlipping, {"actors": 1, "env_kwargs": {"bits": 4}}),
        ("dqn", lambda: wrappers.FrameStackObservation(Bits(), 2), {"frame_stack": 2}),
    ],
)
def test_a_goal_env_has_hindsight_by_default(learner, env, settings, capsys):
    run, batches = train(learner, env, **settings, n_step=1, quiet=False)
    assert run.config.hindsight == 4
    assert "hindsight with 4 goals" in " ".join("".join(capsys.readouterr()).split())
    assert ended(batches) > 0.3


@pytest.mark.parametrize("kind", [None, SyncVectorEnv, AsyncVectorEnv])
def test_envs_that_are_already_built_have_hindsight(kind):
    env = kind([Bits] * 2, autoreset_mode=AutoresetMode.SAME_STEP) if kind else Bits()
    assert ended(train("dqn", env, n_step=1)[1]) > 0.3


def test_hindsight_can_be_turned_off():
    assert ended(train("dqn", Bits, n_step=1, hindsight=0)[1]) < 0.15


def test_a_changed_reward_turns_the_default_off_and_makes_asking_an_error(caplog, tmp_path):
    run, batches = train("dqn", Bits, wrappers=[Doubled], n_step=1)
    assert run.config.hindsight == 0
    assert ended(batches) < 0.15
    assert "hindsight is off: compute_reward gives -1 for a step whose reward was -2" in caplog.text
    with pytest.raises(ValueError, match="hindsight is 4, but compute_reward gives -1"):
        train("dqn", Bits, wrappers=[Doubled], hindsight=4, run_dir=tmp_path)
    assert not (tmp_path / "run.json").exists()
    with pytest.raises(ValueError, match="hindsight is 2, but the observation is not a Dict"):
        train("dqn", "CartPole-v1", hindsight=2)


def test_relabelling_follows_an_attribute_that_is_set_in_training(make):
    envs = make(Bits, 2, workers=0)

    def raise_prize(ctx):
        if ctx.steps > 200:
            envs.set_attr("prize", 5.0)

    _, batches = train("dqn", envs, workers=None, hindsight=4, n_step=1, callbacks=[raise_prize])
    assert (batches[-1].reward == 5).mean() > 0.2


@pytest.mark.parametrize("hindsight", [None, 0, 1])
def test_a_resumed_run_keeps_its_hindsight(hindsight, tmp_path):
    first, _ = train("dqn", Bits, hindsight=hindsight, n_step=1, run_dir=tmp_path)
    run, batches = train("dqn", Bits, hindsight=None, steps=600, run_dir=tmp_path, resume=True)
    assert run.config == first.config
    assert (ended(batches) > 0.2) == (hindsight != 0)


def test_a_run_of_the_first_release_goes_on_without_hindsight():
    for name in ("dqn", "sac", "td3", "td3vae"):
        path = STORED / "version-1-runs" / name / "run.json"
        record = migrations.migrated(path, "record", 1, json.loads(path.read_text()))
        assert record["config"]["hindsight"] == 0


def recorded(env, make, **options):
    envs = make(env, 2, workers=0, seed=0, **options)
    with rlcore.Collector(None, envs) as collector:
        return rlcore.datasets.from_episodes(collector.episodes(6), envs.spec)


@pytest.mark.parametrize(
    ("learner", "env", "settings"),
    [
        ("dqn", "CartPole-v1", {}),
        ("dqn", "CartPole-v1", {"actors": 1}),
        ("r2d2", "CartPole-v1", {}),
        ("sac", "Pendulum-v1", {}),
        ("td3", "Pendulum-v1", {"demo_ratio": 0.5}),
        ("td3vae", "Pendulum-v1", {"pretrain_updates": 2}),
    ],
)
def test_demos_take_their_share_of_any_replay_learners_batches(learner, env, settings, make):
    _, batches = train(learner, env, demos=recorded(env, make), **settings, steps=800)
    share = np.mean([batch.source for batch in batches])
    assert share == pytest.approx(settings.get("demo_ratio", 0.25), abs=0.08)


def test_demos_are_relabelled_if_their_rewards_are_the_envs(make, caplog):
    def relabelled(demos, **settings):
        batches = train("dqn", Bits, demos=demos, n_step=1, **settings)[1]
        return np.concatenate([batch.terminated[batch.source == 1] for batch in batches]).mean()

    assert relabelled(recorded(Bits, make)) > 0.3
    doubled = recorded(Bits, make, wrappers=[Doubled])
    assert relabelled(doubled) < 0.2
    assert "demos are not relabelled: compute_reward gives -1" in caplog.text
    with pytest.raises(ValueError, match="in demos, hindsight cannot be used"):
        relabelled(doubled, hindsight=4)


def test_a_run_with_demos_resumes_bit_for_bit_and_asks_for_them(make, tmp_path, command):
    recorded("Pendulum-v1", make).save(demos := tmp_path / "demos.replay")
    whole, _ = train("sac", "Pendulum-v1", demos=demos)
    train("sac", "Pendulum-v1", demos=demos, steps=200, run_dir=(folder := tmp_path / "run"))
    with pytest.raises(ValueError, match="pass them as demos="):
        train("sac", "Pendulum-v1", run_dir=folder, resume=True)
    with pytest.raises(SystemExit, match="--demos FILE"):
        command(f"resume {folder}")
    command(f"resume {shutil.copytree(folder, tmp_path / 'copy')} --demos {demos} --steps 220")
    resumed, _ = train("sac", "Pendulum-v1", demos=demos, run_dir=folder, resume=True)
    for ours, theirs in zip(*(r.last_policy.parameters() for r in (whole, resumed)), strict=True):
        assert ours.equal(theirs)


def test_demos_and_their_ratio_are_refused_where_they_have_no_use(make):
    with pytest.raises(ValueError, match="PPO has no replay"):
        rlcore.train("ppo", "CartPole-v1", demos=recorded("CartPole-v1", make))
    with pytest.raises(ValueError, match=r"demo_ratio of 0\.5; pass them"):
        train("dqn", "CartPole-v1", demo_ratio=0.5)

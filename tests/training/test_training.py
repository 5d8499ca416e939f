import random
import signal

import numpy as np
import pytest
import torch

import rlcore
from rlcore.learners import LEARNERS
from rlcore.presets import preset
from tests.processes import held_resources
from tests.toys import Match


def quick(name="ppo", env="CartPole-v1", **options):
    return rlcore.train(
        name, env, **{"steps": 2000, "seed": 0, "quiet": True, "eval_every": 0} | options
    )


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_cartpole_is_solved_and_the_run_stops_there(name):
    run = rlcore.train(name, "CartPole-v1", stop_at=475, seed=0, quiet=True)
    assert run.score >= 475
    assert run.history[-1]["steps"] == run.steps < preset(name, "CartPole-v1")["steps"]


@pytest.mark.parametrize("name", LEARNERS)
def test_one_seed_gives_the_same_weights_and_another_does_not(name, make):
    env = "Pendulum-v1" if name in ("sac", "td3", "td3vae") else "CartPole-v1"
    envs = make(env, 2, seed=0)
    data = rlcore.datasets.from_episodes(rlcore.Collector(None, envs).episodes(10), envs.spec)
    options = {"r2d3": {"demos": data}, "td3vae": {"pretrain_updates": 5}}.get(name, {})
    first, again, other = (
        quick(
            name, data if name in ("bc", "iql") else env, seed=seed, steps=1100, **options
        ).policy.state_dict()
        for seed in (0, 0, 1)
    )
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    name = "network.head.layers.0.weight"
    assert not torch.equal(first[name], other[name])


def test_weights_do_not_depend_on_the_workers(make):
    first, second = (
        quick(env=make(Match, 4, seed=0, workers=w)).policy.state_dict() for w in (0, 2)
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_global_state_is_left_alone_and_what_was_opened_is_closed(make):
    def state():
        generators = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )
        return (
            generators,
            torch.get_num_threads(),
            signal.getsignal(signal.SIGINT),
            held_resources(),
        )

    mine = make(Match())
    before = state()
    quick(env=Match, num_envs=2, steps=300, eval_env=mine, threads=3)
    assert state() == before
    assert rlcore.evaluate(None, mine, 1).steps == 1


def test_settings_override_the_preset_and_callbacks_can_stop_the_run(capsys):
    run = quick(
        lr=0.5, horizon=2, quiet=False, callbacks=[lambda ctx: ctx.updates == 3 and ctx.finish()]
    )
    assert (run.config.lr, run.config.num_envs) == (0.5, preset("ppo", "CartPole-v1")["num_envs"])
    assert run.steps == 3 * 2 * run.config.num_envs
    out, err = capsys.readouterr()
    assert out == ""
    assert "preset" in err


def test_the_replay_ratio_is_as_configured():
    run = quick("dqn", num_envs=4, horizon=1, steps_per_update=10, warm_up=1000)
    assert run.history[-1]["updates"] == 100


def test_an_env_instance_trains_and_is_scored():
    assert quick(env=Match(), horizon=128, lr=0.002).score == 1


def test_a_loss_that_is_not_finite_stops_the_run():
    class Broken(torch.nn.Module):
        def forward(self, obs):
            return obs * torch.nan

    with pytest.raises(rlcore.Error, match="nan at update 1"):
        quick(net=Broken)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "pop"}, "did you mean 'ppo'"),
        ({"gama": 0.9}, "did you mean 'gamma'"),
        ({"gamma": 2}, "gamma is 2, expected 0 to 1"),
        ({"hidden": 64}, "hidden is 64"),
        ({"name": "dqn", "env": "Pendulum-v1"}, "DQN takes a Discrete"),
        ({"stop_at": 1}, "stop_at needs evaluations"),
        ({"actors": 2, "vtrace": False}, "vtrace is False, but actors need it"),
        ({"device": "abacus"}, "device is 'abacus'"),
        ({"net": torch.nn.Identity()}, "a function that builds a module"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        quick(**options)


def test_arguments_are_read_as_they_were_meant():
    seen = []
    run = quick("PPO", steps=1e3, num_envs=4.0, callbacks=lambda ctx: seen.append(ctx.steps))
    assert seen[-1] == run.steps >= 1000
    with pytest.raises(TypeError, match=r"steps is 1\.5, expected an integer"):
        quick(steps=1.5)


@pytest.mark.parametrize(
    ("name", "setting", "hint"),
    [
        ("sac", "alpha", "initial.temperature.*priority.exponent"),
        ("ppo", "total_timesteps", "calls it .{1,2}steps"),
        ("ppo", "learning_rate", "calls it .{1,2}lr"),
        ("ppo", "ent_coef", "entropy.weight"),
        ("sac", "ent_coef", "initial.temperature"),
        ("dqn", "target_update_interval", "target.period.*in updates"),
    ],
)
def test_another_librarys_name_gets_rlcores(name, setting, hint, command):
    with pytest.raises(ValueError, match=hint):
        quick(name, "Pendulum-v1", **{setting: 1})
    with pytest.raises(SystemExit, match=hint):
        command(f"train {name} Pendulum-v1 --{setting} 1")

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mpe2 import simple_spread_v4
from pettingzoo.classic import tictactoe_v3

import rlcore
from tests.agents.toys import Cues, Nim, Pennies, Shifts

ROOT = Path(__file__).parents[2]
SMALL = {"seed": 0, "quiet": True, "workers": 0, "hidden": (32,), "lr": 3e-3}
PPO = SMALL | {"horizon": 16, "epochs": 4, "steps": 8000, "entropy_weight": 0.02}
DQN = SMALL | {
    "steps": 5000,
    "warm_up": 200,
    "epsilon_steps": 2000,
    "steps_per_update": 4,
    "n_step": 1,
}
R2D2 = DQN | {"length": 3, "burn_in": 0, "memory_size": 16, "target_period": 10}


@pytest.mark.parametrize("differ", [False, True])
@pytest.mark.parametrize(
    ("learner", "settings", "blind"),
    [
        ("ppo", PPO, False),
        ("ppo", PPO | {"memory": "gru", "memory_size": 16, "batch_size": 128}, True),
        ("dqn", DQN, False),
        ("r2d2", R2D2, True),
    ],
)
def test_every_agent_learns_its_own_part(learner, settings, blind, differ):
    run = rlcore.train(learner, Cues, env_kwargs={"differ": differ, "blind": blind}, **settings)
    assert (run.score, run.config.self_play) == (1, False)
    assert settings["steps"] <= run.steps < settings["steps"] + 400
    if differ:
        assert {"return of 0", "return of 1"} <= run.history[-1].keys()
        assert any("1/value_loss" in record or "1/loss" in record for record in run.history)


@pytest.mark.parametrize(("learner", "settings"), [("ppo", PPO | {"steps": 20_000}), ("dqn", DQN)])
def test_self_play_learns_nim_from_both_seats_without_a_forbidden_move(learner, settings, capsys):
    run = rlcore.train(learner, Nim, **settings | {"quiet": False})
    assert "2 agents by turns with one policy, self-play" in " ".join(
        capsys.readouterr().err.split()
    )
    for left in (1, 2, 3, 5, 6, 7, 9):
        assert run.policy(left, np.arange(3) < left) == left % 4 - 1
    assert run.evaluation.info_means["wins as a"] == 1
    assert "evaluation/losses as b" in run.history[-1]


def test_self_play_is_chosen_by_the_rewards_and_can_be_set():
    def chosen(env, **settings):
        return rlcore.train("ppo", env, **PPO | {"steps": 1} | settings).config.self_play

    assert [chosen(Pennies), chosen(Shifts), chosen(Pennies, self_play=False)] == [
        True,
        False,
        False,
    ]
    with pytest.raises(ValueError, match="self_play is given, but the env has only one agent"):
        chosen("CartPole-v1", self_play=True)
    with pytest.raises(ValueError, match="actors does not work with a PettingZoo env"):
        chosen(Pennies, actors=2)


def test_the_critic_reads_the_state_and_the_saved_policy_plays_without_it(tmp_path):
    options = PPO | {"steps": 1, "eval_every": 0, "run_dir": tmp_path, "workers": 2}
    run = rlcore.train("ppo", simple_spread_v4.parallel_env, **options)
    assert (run.config.critic_only, run.config.gamma) == (("global_state",), 1 - 1 / 25)
    assert run.learner.privileged_inputs.normalizers[0].variance.sum() > 0
    env, policy = simple_spread_v4.parallel_env(), rlcore.load(tmp_path)
    obs, _ = env.reset(seed=0)
    actions = {agent: policy(obs[agent]) for agent in env.agents}
    assert actions == policy(obs) == {agent: policy[agent](obs[agent]) for agent in obs}
    env.step(actions)
    assert (
        rlcore.train("ppo", Cues, **PPO | {"steps": 1}, critic_only=()).learner.privileged_inputs
        is None
    )


def test_the_saved_policy_plays_in_pettingzoos_own_game(tmp_path):
    rlcore.train("ppo", tictactoe_v3.env, **PPO | {"steps": 1, "run_dir": tmp_path})
    env, policy = tictactoe_v3.env(), rlcore.load(tmp_path)
    env.reset()
    for _ in env.agent_iter():
        obs, _, terminated, *_ = env.last()
        action = None if terminated else policy(obs)
        assert terminated or obs["action_mask"][action]
        env.step(action)


def test_results_do_not_depend_on_the_workers():
    first, second = (
        rlcore.train(
            "ppo", Nim, **PPO | {"steps": 1500, "workers": workers}
        ).last_policy.state_dict()
        for workers in (0, 2)
    )
    assert first["_extra_state"].pop("agents") == second["_extra_state"].pop("agents") == ("a", "b")
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize(("learner", "settings"), [("ppo", PPO), ("dqn", DQN)])
def test_named_policies_are_saved_loaded_and_resumed(learner, settings, tmp_path):
    def train(steps, folder="run"):
        options = {"steps": steps, "run_dir": tmp_path / folder, "resume": True}
        return rlcore.train(learner, Nim, **settings | options, policies={"b": "second.one"})

    first = train(600)
    assert first.policy.names == {"a": "a", "b": "second.one"}
    assert first.policy["b"] is first.policy["second.one"] is not first.policy["a"]
    first.save(tmp_path / "copy")
    for folder in ("run", "copy"):
        for which, policy in (("best", first.policy), ("last", first.last_policy)):
            loaded = rlcore.load(tmp_path / folder, which=which)
            torch.testing.assert_close(list(loaded.parameters()), list(policy.parameters()))
        resumed = train(1200, folder)
        assert resumed.learner["b"].updates > first.learner["b"].updates
    masks = dict.fromkeys("ab", np.int8([1, 0, 0]))
    assert loaded({"a": 1, "b": 1}, masks) == {"a": 0, "b": 0}


def test_the_commands_take_a_game(tmp_path):
    def rlcore_says(*arguments, status=0):
        command = [sys.executable, "-m", "rlcore", *map(str, arguments)]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    env, run = "tests.agents.toys:Nim", tmp_path / "run"
    common = "--workers", 0, "--opponent", "random", "--quiet"
    rlcore_says(
        "train", "ppo", env, "--steps", 1, "--policies", "a", "x", "--run-dir", run, *common
    )
    assert "--opponent" in rlcore_says("resume", run, "--env", env, status=1)
    rlcore_says("resume", run, "--env", env, "--steps", 3000, *common)
    film = tmp_path / "game.mp4"
    said = rlcore_says("eval", run, "--env", env, "--opponent", run, "--video", film, "--json")
    assert json.loads(said.splitlines()[0])["info"].keys() >= {"wins", "draws as a"}
    assert film.stat().st_size


def test_policies_with_like_names_are_exported_to_files_of_their_own(command):
    names = {"a": "x/y", "b": "x_y"}
    rlcore.train("ppo", Nim, steps=1, workers=0, quiet=True, policies=names, run_dir="run")
    command("export run --out p.h")
    assert sorted(path.name for path in Path().glob("*.h")) == ["p-x%2Fy.h", "p-x_y.h"]


@pytest.mark.parametrize("spoiled", [False, True])
def test_under_self_play_a_later_policy_is_kept_unless_it_is_clearly_worse(spoiled):
    def spoil(ctx):
        if spoiled and ctx.steps >= 7000:
            for parameter in ctx.learner.policy.network.head.layers[-1].parameters():
                parameter.data.neg_()
            ctx.finish()

    run = rlcore.train("ppo", Nim, **PPO, eval_every=3000, callbacks=spoil)
    assert all(map(torch.equal, run.policy.parameters(), run.last_policy.parameters())) != spoiled

"""Runs that the first release wrote, with what its policies gave for the same observations."""

import json
import shutil

import numpy as np
import pytest
import torch

import rlcore
from rlcore.checkpoints.folder import read_metrics
from tests.training.helpers import STORED, checkpoint_in, contents

RUNS = STORED / "version-1-runs"


def arguments(name):
    data = rlcore.ReplayBuffer.load(RUNS / "cartpole.replay")
    return {
        "dqn": {"env": "CartPole-v1"},
        "r2d2": {"env": rlcore.tasks.blind_cartpole, "workers": 0},
        "r2d3": {"env": "CartPole-v1", "demos": data},
        "bc": {"env": data, "eval_env": "CartPole-v1"},
        "iql": {"env": data},
    }.get(name, {"env": "Pendulum-v1"})


@pytest.mark.parametrize("name", json.loads((RUNS / "outputs.json").read_text()))
def test_a_run_of_each_learner_opens_whole_and_goes_on(name, tmp_path, command):
    folder = shutil.copytree(RUNS / name, tmp_path / name)
    policy = rlcore.load(folder)
    obs = torch.linspace(-1, 1, 2 * policy.spec.observation_space.shape[0]).reshape(2, -1)
    state = [torch.from_numpy(policy.initial_state(2))] if policy.recurrent else []
    expected = json.loads((RUNS / "outputs.json").read_text())[name]
    np.testing.assert_allclose(policy.read(obs, *state)[0].detach().flatten(), expected, atol=1e-5)
    command(f"plot {folder} --y updates")

    before, checkpoint = checkpoint_in(folder)["context"], contents(folder / "checkpoint-1")
    history, _ = read_metrics(folder / "metrics.jsonl", 1)
    for steps in (120, 180):
        run = rlcore.train(name, **arguments(name), steps=steps, run_dir=folder, resume=True)
    assert run.history[:1] == history
    assert run.history[-1]["updates"] > 2 * before["updates"]
    assert checkpoint
    assert contents(folder / "checkpoint-1") == checkpoint


def test_stored_settings_keywords_and_attributes_carry_over(tmp_path, make):
    for name in ("sac", "ppo"):
        shutil.copytree(RUNS / name, tmp_path / name)
    options = {"steps": 80, "resume": True, "quiet": True}
    run = rlcore.train("sac", "Pendulum-v1", run_dir=tmp_path / "sac", **options)
    assert run.config.priority_exponent == 0.5
    with pytest.raises(ValueError, match=r"\['g'\] is not given, but the run has 3"):
        rlcore.train("ppo", make("Pendulum-v1", 2), run_dir=tmp_path / "ppo", **options)
    envs = make("Pendulum-v1", 2, env_kwargs={"g": 3})
    rlcore.train("ppo", envs, run_dir=tmp_path / "ppo", **options)
    assert envs.get_attr("m") == [2, 2]

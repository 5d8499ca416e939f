import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
import torch

import rlcore
from rlcore.experiments import plots
from rlcore.training.record import RunRecord
from tests.toys import Match
from tests.training.helpers import STORED

NOISY = """
from tests.toys import Match

def make(offset):
    print("a banner")
    return Match(offset)
"""
QUICK = "--steps 2000 --num-envs 4 --hidden 16 16 --quiet"


def test_json_is_all_that_the_program_prints_even_with_a_noisy_env(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    (tmp_path / "noisy.py").write_text(NOISY)
    line = f'train ppo noisy:make --env-kwargs {{"offset":3}} --json --lr 0.01 {QUICK}'
    done = subprocess.run(
        [Path(sys.executable).with_name("rlcore"), *line.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    summary = json.loads(done.stdout)
    assert (list(summary), summary["score"], summary["steps"]) == (
        ["score", "steps", "seconds"],
        1,
        2048,
    )
    assert "a banner" in done.stderr


def test_help_loads_no_torch(run_script):
    out = run_script("""
        import contextlib, sys
        from rlcore import cli
        for line in ["", *cli._COMMANDS, "train dqn", "train ppo CartPole-v1"]:
            sys.argv = ["rlcore", *line.split(), "--help"]
            with contextlib.suppress(SystemExit):
                cli.main()
        print("torch" in sys.modules)
    """)
    assert out.endswith("False\n")
    assert all(flag in out for flag in ("--target-period", "--entropy-weight", "--video"))


def test_bench_names_a_setting_that_it_timed(command):
    *rows, best = command(
        "bench tests.toys:Counter --seconds 0.01 --num-envs 1 4 --workers 0 2"
    ).splitlines()
    settings = [row.split()[:2] for row in rows[1:]]
    assert settings == [["1", "0"], ["4", "0"], ["4", "2"]]
    assert best.split()[2:5:2] in settings


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "did you mean 'train'"),
        ("train pp CartPole-v1", "did you mean 'ppo'"),
        ("train ppo CartPol-v1", "Did you mean: `CartPole`"),
        ("train ppo CartPole-v1 --gama 0.9", "did you mean '--gamma'"),
        ("train ppo", "expected an env"),
        ("eval nowhere", "holds no run"),
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_status(command, line, message):
    with pytest.raises(SystemExit, match=message) as caught:
        command(line)
    assert len(caught.value.code.splitlines()) == 1


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_flags_override_a_config_file_and_the_result_is_saved(encoding, newline, command):
    lines = [
        'learner = "ppo"',
        'env = "Pendulum-v1"',
        "steps = 1e2",
        "num-envs = 2",
        "lr = 1",
        "hidden = [8]",
        "gamma = 0.5",
        "quiet = true",
        'run_dir = "run"',
        "[env_kwargs]",
        "g = 3.5",
    ]
    Path("run.toml").write_text(newline.join(lines), encoding, newline="")
    command("train --config run.toml --gamma 0.75 --seed 3")
    record = RunRecord.read("run")
    assert (record.steps, record.seed, record.env.options["env_kwargs"]) == (100, 3, {"g": 3.5})
    assert [record.config[name] for name in ("num_envs", "lr", "hidden", "gamma", "epochs")] == [
        2,
        1,
        [8],
        0.75,
        8,
    ]
    Path("run.toml").write_text('learner = "ppo"\ngama = 1')
    with pytest.raises(SystemExit, match="did you mean 'gamma'"):
        command("train --config run.toml")


def test_resume_gives_what_an_unbroken_run_does(command):
    command(f"train dqn CartPole-v1 {QUICK} --eval-every 0 --run-dir straight")
    command(f"train dqn CartPole-v1 {QUICK} --eval-every 0 --run-dir resumed --steps 1200")
    command("resume resumed --steps 1600 --quiet")
    command("train dqn CartPole-v1 --run-dir resumed --resume --steps 2000 --quiet")
    torch.testing.assert_close(
        *(rlcore.load(name).state_dict() for name in ("straight", "resumed")), rtol=0, atol=0
    )


def test_a_run_never_decides_what_is_imported_and_its_episodes_train_another(command):
    command(f"train ppo tests.toys:Match {QUICK} --lr 0.01 --workers 0 --run-dir run")
    for line in ("resume run", "eval run", "record run"):
        with pytest.raises(SystemExit, match=r"passed again: --env tests\.toys:Match"):
            command(line)
    assert json.loads(command("eval run --env tests.toys:Match --json"))["score"] == 1
    command("record run --env tests.toys:Match --episodes 23 --out demos.replay")
    assert [e.reward.sum() for e in rlcore.ReplayBuffer.load("demos.replay").episodes()] == [1] * 23
    with pytest.raises(SystemExit, match="already exists"):
        command("record run --env tests.toys:Match --out demos.replay")
    summary = json.loads(
        command(
            f"train dqn tests.toys:Match --data demos.replay {QUICK} "
            "--workers 0 --json --run-dir offline"
        )
    )
    assert (summary["steps"], RunRecord.read("offline").offline) == (2001, True)


def test_an_offline_run_remembers_the_env_that_it_is_scored_on(command):
    short = '--env-kwargs {"max_episode_steps":3}'
    command(f"train dqn CartPole-v1 {short} {QUICK} --run-dir online")
    command("train dqn CartPole-v1 --run-dir online --resume --quiet")
    command("record online --episodes 5")
    command(f"train dqn CartPole-v1 {short} {QUICK} --data episodes.replay --run-dir offline")
    for line in (
        "resume offline --data episodes.replay",
        "eval offline --env gymnasium.envs:CartPole-v1",
    ):
        assert json.loads(command(f"{line} --json"))["score"] == 3
    with pytest.raises(SystemExit, match=r"\.pt2"):
        command("export offline --out offline/policy.safetensors")


def test_eval_films_a_whole_episode(command):
    command('train ppo Pendulum-v1 --env-kwargs {"max_episode_steps":12} --run-dir run ' + QUICK)
    command("eval run --episodes 2 --video film.mp4")
    frames = imageio.mimread("film.mp4")
    assert (len(frames), frames[0].shape) == (13, (500, 500, 3))
    assert not np.array_equal(frames[0], frames[-1])


@pytest.mark.parametrize("kwargs", [{"offset": 1000.0, "continuous": True}, {"nested": True}])
def test_an_exported_policy_gives_the_same_actions_at_any_batch_size(kwargs, command, make):
    envs = make(Match, 300, workers=0, env_kwargs=kwargs)
    policy = rlcore.train("ppo", envs, steps=1, horizon=2, run_dir="run", quiet=True).policy
    command("export run")
    program, obs = torch.export.load("run/policy.pt2").module(), envs.reset().obs
    for count in (1, 300):
        rows = rlcore.data.nest.take(obs, slice(count))
        np.testing.assert_allclose(
            program(rlcore.data.nest.map_leaves(torch.from_numpy, rows)).detach(),
            policy(rows),
            atol=1e-5,
        )


def test_plot_averages_seeds_and_names_what_differs(command):
    curves = {"a": (0, 0.5, [0, 10]), "b": (1, 0.5, [20, 50]), "c": (0, 0.9, [1, 1])}
    for name, (seed, gamma, scores) in curves.items():
        Path(name).mkdir()
        saved = json.loads((STORED / "version-1-run/run.json").read_text())
        own = {"learner": "ppo", "env": "_$x^$", "config": {"gamma": gamma}, "seed": seed}
        Path(name, "run.json").write_text(json.dumps(saved | own))
        records = [{"steps": 100 * i, "seconds": i, "evaluation": s} for i, s in enumerate(scores)]
        Path(name, "metrics.jsonl").write_text(
            "".join(json.dumps(r) + "\n" for r in records) + '{"half a li'
        )
    (axes,) = plots.draw(tuple(map(Path, curves)), "seconds", "evaluation").axes
    assert axes.lines[0].get_xydata()[[0, -1]].tolist() == [[0, 10], [1, 30]]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [
        "ppo on _$x^$, gamma=0.5, 2 seeds",
        "ppo on _$x^$, gamma=0.9, 1 seed",
    ]
    command("plot a b c --out new/curves.png")
    assert imageio.imread("new/curves.png").std() > 0


def test_demonstrations_go_from_record_to_r2d3_and_an_interrupt_says_how_to_resume(tmp_path):
    def command(*words):
        return subprocess.Popen(
            [sys.executable, "-m", "rlcore", *map(str, words)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    env, teacher, pupil, demos = (
        "tests.toys:Gate",
        tmp_path / "a",
        tmp_path / "my run",
        tmp_path / "d.replay",
    )
    command(
        "train", "ppo", env, "--stop-at", 11, "--workers", 0, "--run-dir", teacher
    ).communicate()
    assert (
        "mean return 11.0"
        in command("record", teacher, "--env", env, "--out", demos).communicate()[0]
    )

    process = command("train", "r2d3", env, "--demos", demos, "--workers", 0, "--run-dir", pupil)
    assert "action masks" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    advice = shlex.split(process.communicate()[1].rpartition("to carry on: rlcore ")[2])
    assert advice == ["resume", str(pupil), "--env", env, "--demos", str(demos)]
    assert command("resume", pupil).communicate()[1].endswith(f"--env {env} --demos FILE\n")
    assert json.loads(command(*advice, "--steps", 3000, "--json").communicate()[0])["score"] == 11

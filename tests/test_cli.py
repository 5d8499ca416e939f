import json
import subprocess
import sys
from pathlib import Path

import pytest

NOISY = """
from tests.toys import Match

def make(offset):
    print("a banner")
    return Match(offset)
"""


@pytest.fixture
def rlcore(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    (tmp_path / "noisy.py").write_text(NOISY)
    command = Path(sys.executable).with_name("rlcore")
    return lambda line: subprocess.run(
        [command, *line.split()], cwd=tmp_path, capture_output=True, text=True
    )


def test_json_is_all_that_is_printed_even_by_a_noisy_env(rlcore):
    done = rlcore(
        'train ppo noisy:make --env-kwargs {"offset":3} --json'
        " --steps 2000 --num-envs 4 --lr 0.01 --hidden 16 16"
    )
    summary = json.loads(done.stdout)
    assert (summary.keys(), summary["score"], summary["steps"]) == (
        {"score", "steps", "seconds"},
        1,
        2048,
    )
    assert "a banner" in done.stderr


def test_bench_names_a_setting_that_it_timed(rlcore):
    *rows, best = rlcore(
        "bench tests.toys:Counter --seconds 0.01 --num-envs 1 4 --workers 0 2"
    ).stdout.splitlines()
    settings = [row.split()[:2] for row in rows[1:]]
    assert settings == [["1", "0"], ["4", "0"], ["4", "2"]]
    assert best.split()[2:5:2] in settings


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "did you mean 'train'"),
        ("train pp CartPole-v1", "did you mean 'ppo'"),
        ("bench CartPol-v1", "CartPole"),
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_status(rlcore, line, message):
    done = rlcore(line)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert message in done.stderr

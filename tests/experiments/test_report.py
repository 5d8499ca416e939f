import csv
import dataclasses
import html.parser
import json
import shutil

import numpy as np
import pytest
from scipy import stats

import rlcore
from rlcore.experiments.statistics import Score, interquartile_mean
from rlcore.training.outcome import Outcome
from rlcore.training.record import RunRecord
from tests.training.helpers import STORED, train


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    run = train(folder=folder, steps=100)
    assert Outcome.read(folder) == Outcome("finished", 100, run.seconds, run.score)
    return RunRecord.read(folder)


@pytest.fixture
def store(record, tmp_path):
    def write(name, seed, outcome, config=(), **fields):
        config = record.config | dict(config)
        dataclasses.replace(record, seed=seed, config=config, **fields).write(tmp_path / name)
        lines = [{"steps": 50 * n, "seconds": n, "evaluation": seed * n} for n in (1, 2)]
        (tmp_path / name / "metrics.jsonl").write_text("".join(json.dumps(e) + "\n" for e in lines))
        if outcome:
            outcome.write(tmp_path / name)

    return write


def finished(score):
    return Outcome("finished", 100, 2.0, score)


@pytest.mark.parametrize("count", range(1, 12))
def test_the_interquartile_mean_is_scipys_trimmed_mean(count):
    values = np.random.default_rng(count).normal(size=(3, count))
    np.testing.assert_allclose(interquartile_mean(values), stats.trim_mean(values, 0.25, -1))


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    draws = np.random.default_rng(0).normal(size=(100, 20))
    covered = [score.low < 0 < score.high for score in map(Score.of, draws)]
    assert 88 <= sum(covered) < 100
    assert Score.of([3.0]) == Score(3.0, None, None)
    assert Score.of([5.0, 5.0]) == Score(5.0, 5.0, 5.0)


def test_runs_are_grouped_by_record_and_only_finished_ones_are_scored(store, tmp_path):
    for seed, score in enumerate([0, 4, 6, 100]):
        store(f"a/seed-{seed}", seed, finished(score), threads=seed + 1)
    store("a/seed-4", 4, None)
    store("a/seed-5", 5, Outcome("failed", 50, error="EnvError: it broke\nTraceback"))
    Outcome("failed", error="no licence").write(tmp_path / "a/seed-6")
    store("b", 0, finished(7), {"lr": 0.5})
    store("longer", 0, finished(1), steps=200)
    shutil.copytree(tmp_path / "b", tmp_path / "b copy")
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/run.json").write_text("{")

    report = rlcore.report(tmp_path, tmp_path / "a")
    assert [(g.settings, g.score.iqm, len(g.runs)) for g in report.groups] == [
        ({"lr": "0.5", "steps": "100"}, 7, 2),
        ({"lr": "0.02", "steps": "100"}, 5, 7),
        ({"lr": "0.02", "steps": "200"}, 1, 1),
    ]
    assert report.groups[0].score.low is None
    text = str(report)
    assert "4 finished, 1 unfinished, 2 failed" in text
    assert "seed-4: unfinished at 100 steps" in text
    assert "seed-5: failed at 50 steps: EnvError: it broke\n" in text
    assert "broken: unreadable" in text


def test_a_users_text_stays_text_everywhere(store, record, tmp_path, command):
    markup = "<script>alert(1)</script>[bold]\x1b[2J"
    env = dataclasses.replace(record.env, name=f"=SUM(A1){markup}")
    for seed, value in enumerate(["@cmd;+1", -1.5]):
        store(f"runs/{seed}", seed, finished(-3), {"-x": value}, env=env)
    store(f"runs/{markup.replace('/', '')}", 2, Outcome("failed", error=markup), env=env)

    text = command("report runs --csv out/t.csv --html out/p.html")
    assert "\x1b" not in text
    assert "[bold]\\x1b[2J" in text
    with open(tmp_path / "out/t.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["'-x"] for row in rows] == ["'@cmd;'+1", "-1.5", ""]
    assert (rows[0]["env"][:5], rows[0]["iqm"]) == ("'=SUM", "-3.0")

    class Page(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            seen.update([tag], dict(attributes))

    seen = set()
    Page().feed((tmp_path / "out/p.html").read_text())
    assert "polyline" in seen
    assert not seen & {"script", "src", "href", "link"}


def test_runs_of_the_first_format_are_reported():
    runs = rlcore.report(STORED).runs
    assert len(runs) == 10
    assert {run.status for run in runs} == {"finished"}
    assert [run.folder.name for run in runs if run.score is None] == ["iql"]


def test_a_run_is_unfinished_again_once_it_is_extended(tmp_path):
    train(folder=tmp_path, steps=100)

    def look(ctx):
        assert rlcore.report(tmp_path).runs[0].status == "unfinished"
        raise RuntimeError("enough")

    with pytest.raises(RuntimeError, match="enough"):
        train(folder=tmp_path, steps=300, callbacks=look)
    assert rlcore.report(tmp_path).runs[0].error == "RuntimeError: enough"
    with pytest.raises(rlcore.Error, match="there is no run in"):
        rlcore.report(tmp_path / "checkpoint-1")

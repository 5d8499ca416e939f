"""rlcore deletes or overwrites only what it wrote, and only for something better or newer."""

import errno
import os
import shutil
import stat

import pytest

import rlcore
from rlcore import loop
from rlcore.checkpoints.folder import numbered
from tests.training.helpers import contents, score, train, unlearning


def only_checkpoint(folder):
    (path,) = numbered(folder).values()
    return path


@pytest.mark.parametrize("also", [[], [".lock"], ["metrics.jsonl"], ["policy.safetensors"]])
def test_a_run_whose_checkpoint_was_deleted_is_refused_and_left_as_it_is(also, tmp_path):
    train(folder=tmp_path)
    shutil.rmtree(only_checkpoint(tmp_path))
    for name in also:
        (tmp_path / name).unlink()
    before = contents(tmp_path)
    with pytest.raises(rlcore.Error, match=r"no checkpoint to resume it from.*init="):
        train(folder=tmp_path, steps=2000)
    assert contents(tmp_path) == before


def test_a_run_that_died_before_its_first_checkpoint_starts_again(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.rename", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(folder=tmp_path)
    assert (tmp_path / "policy.safetensors").exists()
    assert train(folder=tmp_path).score == 10


def test_the_best_policy_outlasts_a_return_to_an_earlier_checkpoint(tmp_path):
    folder, options = tmp_path / "run", {"eval_every": 100}
    train(folder=folder, steps=100, **options)
    early = shutil.copytree(only_checkpoint(folder), tmp_path / only_checkpoint(folder).name)
    train(folder=folder, **options)
    shutil.rmtree(only_checkpoint(folder))
    shutil.move(early, folder)

    def still_the_best(ctx):
        assert score(rlcore.load(folder)) == 10

    with unlearning():
        run = train(folder=folder, callbacks=still_the_best, **options)
    assert (run.score, score(rlcore.load(folder)), score(run.last_policy)) == (10, 10, 0)


def test_the_policy_that_a_run_ended_with_outlasts_a_worse_extension(tmp_path):
    assert train(folder=tmp_path).score == 10
    with unlearning():
        run = train(folder=tmp_path, steps=4000)
    assert (run.score, score(rlcore.load(tmp_path)), score(run.last_policy)) == (10, 10, 0)


@pytest.mark.parametrize("number", [0, 2, 3, 4000])
def test_a_copy_of_a_checkpoint_is_neither_resumed_from_nor_removed(number, tmp_path):
    train(folder=tmp_path, steps=200)
    copy = shutil.copytree(only_checkpoint(tmp_path), tmp_path / f"checkpoint-{number}")
    (copy / "notes.txt").write_text("before the change")
    before = contents(copy)
    for start, steps in ((200, 400), (400, 600)):
        seen = []
        train(folder=tmp_path, steps=steps, callbacks=lambda ctx, seen=seen: seen.append(ctx.steps))
        assert seen[0] == start + 100
    assert contents(copy) == before
    assert len(numbered(tmp_path)) == 2


def test_notes_in_a_checkpoint_and_a_linked_checkpoint_are_kept(tmp_path):
    folder = tmp_path / "run"
    train(folder=folder, steps=200)
    link = only_checkpoint(folder)
    link.symlink_to(link.rename(tmp_path / "elsewhere"))
    before = contents(tmp_path / "elsewhere")
    train(folder=folder, steps=400)
    notes = numbered(folder)[max(numbered(folder))] / "notes.txt"
    notes.write_text("mine")
    assert train(folder=folder, steps=600).steps == 600
    assert (link.is_symlink(), contents(tmp_path / "elsewhere")) == (True, before)
    assert list(notes.parent.iterdir()) == [notes]


def test_a_checkpoint_whose_removal_was_cut_short_goes_but_one_put_back_stays(
    tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("rlcore.checkpoints.store._Stored.remove", lambda self: None)
        for name in ("killed", "restored"):
            train(folder=tmp_path / name, steps=200)
    (tmp_path / "restored/checkpoint-0").rename(tmp_path / "backup")
    shutil.copytree(tmp_path / "backup", tmp_path / "restored/checkpoint-0")
    for name, left in (("killed", {2}), ("restored", {0, 2})):
        train(folder=tmp_path / name, steps=300)
        assert set(numbered(tmp_path / name)) == left


def test_a_loop_of_ones_own_does_not_start_over_its_metrics(tmp_path):
    def run():
        stages = [loop.Checkpoint(tmp_path, resume=True), loop.Log(tmp_path, quiet=True)]
        loop.run(
            [*stages, loop.StopAtSteps(1), lambda ctx: setattr(ctx, "rows", 1)],
            loop.OfflineContext(),
        )

    run()
    shutil.rmtree(only_checkpoint(tmp_path))
    with pytest.raises(rlcore.Error, match="no checkpoint"):
        run()


@pytest.mark.parametrize("edit", [b"\n%s\n\n", b"\xef\xbb\xbf%s\r\n", b"%s"])
def test_metrics_that_an_editor_has_saved_are_read(edit, tmp_path):
    first, path = train(folder=tmp_path, eval_every=100), tmp_path / "metrics.jsonl"
    path.write_bytes(edit % path.read_bytes().strip().replace(b"\n", b"\r\n\n"))
    train(folder=tmp_path, steps=1000, eval_every=100)
    history = train(folder=tmp_path, steps=1000, eval_every=100).history
    assert history[: len(first.history)] == first.history
    assert history[-1]["steps"] == 1000


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch, command):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    train(folder="~/runs/a")
    assert score(rlcore.load("~/runs/a")) == 10
    command("train ppo CartPole-v1 --steps 1e2 --quiet --run-dir ~/runs/b")
    command("export ~/runs/b --out=~/b.pt2")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert (tmp_path / "home/b.pt2").exists()


def test_a_mount_that_cannot_sync_a_folder_or_lock_a_file_works(tmp_path, monkeypatch):
    def sync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    def lock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    for name, function in (("os.fsync", sync), ("fcntl.flock", lock), ("fcntl.lockf", lock)):
        monkeypatch.setattr(name, function)
    train(folder=tmp_path, steps=200)
    assert train(folder=tmp_path).score == 10

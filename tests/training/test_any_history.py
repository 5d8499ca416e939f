"""A run's folder under any sequence of training, kills, and things that its owner does to it."""

import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import hypothesis
import pytest
from hypothesis import stateful
from hypothesis import strategies as st

import rlcore
from rlcore.checkpoints import policies
from rlcore.checkpoints.folder import POLICY, numbered
from tests.training.helpers import Cue, Doubled, contents, train, unlearning

OPTIONS = {"eval_every": 200, "eval_episodes": 4}
CHANGES = [{"env_kwargs": {"pay": 2}}, {"wrappers": [Doubled]}, {"lr": 1}, {"env": lambda: Cue()}]
FORKS = multiprocessing.get_context("forkserver")


def train_until_killed(folder, steps, badly, changes):
    """Dies just before it would make that many changes to the file system."""

    def count(event, arguments):
        nonlocal changes
        if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.truncate"):
            changes -= 1
            if changes == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    with unlearning(badly):
        often = lambda ctx: setattr(ctx, "checkpointing", ctx.steps % 300 == 100)  # noqa: E731
        train(folder=folder, steps=steps, callbacks=often, **OPTIONS)


class History(stateful.RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.steps = Path(tempfile.mkdtemp()), 0
        self.mine, self.best, self.may_refuse = {}, -1, False
        FORKS.set_forkserver_preload([__name__, "torch._decomp"])

    def teardown(self):
        shutil.rmtree(self.folder)

    def checkpoints(self):
        whole = (path for path in numbered(self.folder).values() if any(path.glob("state.*")))
        return sorted(path for path in whole if path / "state.safetensors" not in self.mine)

    @stateful.rule(more=st.sampled_from([0, 100, 500]), badly=st.booleans())
    def extend(self, more, badly):
        self.steps, before = max(self.steps + more, 100), contents(self.folder)
        try:
            with unlearning(badly):
                assert train(folder=self.folder, steps=self.steps, **OPTIONS).steps >= self.steps
        except rlcore.Error:
            assert self.may_refuse
            assert contents(self.folder) == before

    @stateful.precondition(lambda self: not self.may_refuse)
    @stateful.rule(changes=st.integers(1, 60), badly=st.booleans())
    def kill(self, changes, badly):
        self.steps += 700
        child = FORKS.Process(
            target=train_until_killed, args=(self.folder, self.steps, badly, changes)
        )
        child.start(), child.join()
        assert child.exitcode in (0, -signal.SIGKILL)

    @stateful.precondition(lambda self: (self.folder / "run.json").exists())
    @stateful.rule(change=st.sampled_from([*CHANGES, {"resume": False}]))
    def resume_with_a_change(self, change):
        before = contents(self.folder)
        with pytest.raises((ValueError, rlcore.Error)):
            train(**{"folder": self.folder, "steps": self.steps + 100} | OPTIONS | change)
        assert contents(self.folder) == before

    @stateful.precondition(checkpoints)
    @stateful.rule(offset=st.sampled_from([-1, 1, 2, 4000]))
    def copy_a_checkpoint(self, offset):
        source = self.checkpoints()[-1]
        copy = self.folder / f"checkpoint-{max(int(source.name[11:]) + offset, 0)}"
        if not copy.exists():
            self.mine |= contents(shutil.copytree(source, copy))

    @stateful.precondition(checkpoints)
    @stateful.rule(name=st.sampled_from(["notes.txt", "7.replay", "../policy-best.safetensors"]))
    def leave_a_file(self, name):
        (path := (self.checkpoints()[-1] / name).resolve()).write_bytes(b"mine")
        self.mine[path] = b"mine"

    @stateful.precondition(checkpoints)
    @stateful.rule(name=st.sampled_from(["checkpoint", "run.json", "metrics.jsonl", ".lock"]))
    def delete(self, name):
        paths = [path / "state.safetensors" for path in self.checkpoints()]
        for path in paths if name == "checkpoint" else [self.folder / name]:
            path.unlink(missing_ok=True)
        self.may_refuse |= name in ("checkpoint", "run.json")

    @stateful.invariant()
    def nothing_of_the_owners_is_lost(self):
        assert self.mine.items() <= contents(self.folder).items()

    @stateful.invariant()
    def the_saved_policy_never_gets_worse(self):
        saved = (self.folder / POLICY).exists() and policies.saved_best(self.folder / POLICY)
        assert (saved.score if saved else -1) >= self.best
        self.best = saved.score if saved else -1


TestHistory = History.TestCase
TestHistory.settings = hypothesis.settings(max_examples=12, stateful_step_count=10)

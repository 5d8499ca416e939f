import collections
import dataclasses

import pytest

from rlcore import loop


def test_stages_that_yield_are_resumed_last_first_and_a_finished_iteration_completes():
    calls = []

    def around(name):
        def stage(ctx):
            calls.append(f"{name} in")
            yield
            calls.append(f"{name} out")

        return stage

    def stop(ctx):
        calls.append("stop")
        ctx.finish()

    loop.run(
        [around("a"), stop, around("b"), lambda ctx: calls.append("last")], loop.OnlineContext()
    )
    assert calls == ["a in", "stop", "b in", "last", "b out", "a out"]


def test_an_error_closes_the_paused_stages():
    closed = []

    def guard(ctx):
        try:
            yield
        finally:
            closed.append(True)

    with pytest.raises(ZeroDivisionError):
        loop.run([guard, lambda ctx: 1 / 0], loop.OnlineContext())
    assert closed == [True]


def test_yielding_twice_is_an_error():
    def twice(ctx):
        yield from (None, None)

    with pytest.raises(RuntimeError, match="yielded twice"):
        loop.run([twice], loop.OnlineContext())


@dataclasses.dataclass
class Mine(loop.OfflineContext):
    total: int = 0
    scratch: list = loop.per_iteration(list)


class Tally:
    count = 0

    def __call__(self, ctx):
        self.count += 1
        ctx.scratch.append(1)
        ctx.total += len(ctx.scratch)
        ctx.rows += 1

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def test_a_users_fields_and_stages_are_checkpointed_at_the_finish(tmp_path):
    loop.run([loop.Checkpoint(tmp_path), Tally(), loop.StopAtSteps(3)], Mine())
    tally = Tally()
    ctx = loop.run([loop.Checkpoint(tmp_path, resume=True), tally, loop.StopAtSteps(5)], Mine())
    assert (ctx.total, ctx.scratch, tally.count) == (5, [1], 5)


@pytest.mark.parametrize("thing", [object(), collections.Counter()])
def test_a_state_that_cannot_be_held_fails_in_the_first_iteration(thing, tmp_path):
    def keep(ctx):
        ctx.thing = thing
        ctx.updates += 1

    ctx = Mine()
    with pytest.raises(TypeError, match=r"context\['thing'\] is a (object|Counter)"):
        loop.run([loop.Checkpoint(tmp_path), keep], ctx)
    assert ctx.updates == 1


def test_stop_at_time_ends_the_run(monkeypatch):
    ctx = Mine()
    monkeypatch.setattr("time.monotonic", lambda: float(ctx.rows))
    assert loop.run([Tally(), loop.StopAtTime(4)], ctx).rows == 4

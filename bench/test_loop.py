"""What the training loop and its checkpoints cost."""

import time

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import loop
from rlcore.checkpoints import serialization
from rlcore.loop import evaluating


def test_cost_per_stage(note):
    def plain(ctx):
        ctx.env_steps += 1

    def yielding(ctx):
        yield

    for stage in (plain, yielding):
        stages = [plain, *[stage] * 8, loop.StopAtSteps(10**5)]
        start, ctx = time.perf_counter(), loop.run(stages, loop.OnlineContext())
        iterations = ctx.env_steps // (9 if stage is plain else 1)
        note(
            f"loop: {(time.perf_counter() - start) / iterations / 10 * 1e6:.2f} us "
            f"per {stage.__name__} stage, in runs of 10"
        )


def test_share_of_checkpoints(note, tmp_path):
    """A stage holds a full buffer of 1 GB, and the run lasts 150 seconds."""
    spec = rlcore.Spec(spaces.Box(0, 255, (10_000,), np.uint8), spaces.Discrete(2), 100)
    buffer, obs, zeros = (
        rlcore.ReplayBuffer(100_000, spec),
        np.ones((100, 10_000), np.uint8),
        np.zeros(100),
    )
    for _ in range(1000):
        buffer.add(
            obs=obs, next_obs=obs, action=zeros, reward=zeros, terminated=zeros, truncated=zeros
        )

    class Work:
        seconds = 0.0

        def __call__(self, ctx):
            start = time.perf_counter()
            time.sleep(0.1)
            self.seconds += time.perf_counter() - start

        def state_dict(self):
            return {"buffer": serialization.Contents(buffer)}

        def load_state_dict(self, state):
            raise NotImplementedError

    work, start = Work(), time.perf_counter()
    loop.run([loop.Checkpoint(tmp_path), work, loop.StopAtTime(150)], loop.OnlineContext())
    note(
        "checkpoints of a 1 GB buffer: "
        f"{1 - work.seconds / (time.perf_counter() - start):.1%} of a 150 s run"
    )


@pytest.mark.parametrize(
    ("learner", "env", "steps"),
    [
        ("ppo", "CartPole-v1", 5 * 10**6),
        ("ppo", "Swimmer-v5", 10**6),
        ("sac", "Swimmer-v5", 20_000),
    ],
)
def test_share_of_evaluation(learner, env, steps, note, monkeypatch):
    """With default settings, and the final score included."""
    seconds = []

    def timed(*args, evaluate=evaluating.evaluate_within, **kwargs):
        start = time.perf_counter()
        result = evaluate(*args, **kwargs)
        seconds.append(time.perf_counter() - start)
        return result

    monkeypatch.setattr(evaluating, "evaluate_within", timed)
    start = time.perf_counter()
    rlcore.train(learner, env, steps=steps, seed=0, quiet=True)
    whole = time.perf_counter() - start
    note(f"evaluation of {learner} on {env}: {sum(seconds) / whole:.1%} of a {whole:.0f} s run")

"""How collection scales with actors, and what a chunk and a set of weights cost the learner."""

import contextlib
import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from bench.test_learners import seconds
from rlcore.distributed import weights
from tests import isolation
from tests.toys import Counter

WINDOW_SECONDS = 8


class Window:
    """A stage that ends the run once it has timed a stretch in which every actor was at work."""

    def __init__(self, actors):
        self.actors, self.seen, self.marks = actors, set(), []

    def running(self, ctx, stages):
        (gather,) = (stage for stage in stages if type(stage).__name__ == "Gather")
        receive = gather._receive

        def watched(timeout):
            chunks = receive(timeout)
            self.seen.update(chunk.actor for chunk in chunks if chunk.version >= 0)
            return chunks

        gather._receive = watched
        return contextlib.nullcontext()

    def __call__(self, ctx):
        if len(self.seen) == self.actors:
            self.marks.append((time.perf_counter(), time.process_time(), ctx.steps))
            if self.marks[-1][0] - self.marks[0][0] > WINDOW_SECONDS + 1:
                ctx.finish()

    def spent(self):
        """Seconds, this process's CPU seconds and steps, less a first second of catching up."""
        first = next(mark for mark in self.marks if mark[0] > self.marks[0][0] + 1)
        return np.subtract(self.marks[-1], first)


def timed(env, actors, ray, **settings):
    window, free = (
        Window(actors),
        {"hold_ratio": False, "eval_every": 0, "warm_up": 0, "steps": 10**12},
    )
    rlcore.train(
        "dqn", env, actors=actors, ray=ray, quiet=True, callbacks=[window], **free, **settings
    )
    return window.spent()


def report(where, counts, ray=None):
    """DQN at its defaults, so that a chunk is 4 steps of 8 envs."""
    rates = []
    for actors in counts:
        wall, _, steps = timed(lambda: Counter(5, delay=0.005), actors, ray)
        rates.append(steps / wall)
        share = rates[-1] / rates[0] / actors
        yield f"{where}, {actors} actors: {rates[-1]:,.0f} steps/s, {share:.1%} of linear"
    # With no updates, and an actor that does next to nothing, the learner's time is all transport.
    for envs, horizon in ((8, 4), (64, 64)):
        sizes = {"num_envs": envs, "horizon": horizon, "epsilon_steps": 0, "steps_per_update": 1e18}
        wall, cpu, steps = timed("CartPole-v1", 1, ray, **sizes)
        chunks = steps / envs / horizon
        cost = f"{cpu / chunks * 1e6:.0f} us of the learner's process"
        yield f"{where}, a chunk of {envs}x{horizon}: {cost}, at {chunks / wall:,.0f} a second"
    for name, space, hidden in (
        ("128x128 MLP", gymnasium.make("CartPole-v1").observation_space, (128, 128)),
        ("Atari CNN", spaces.Box(0, 255, (4, 84, 84), np.uint8), (512,)),
    ):
        policy = rlcore.DQN(
            rlcore.Spec(space, spaces.Discrete(6)), rlcore.DQN.Config(hidden=hidden)
        ).policy
        size, (out, back) = len(weights.pack(policy, 0).data), weight_costs(policy, ray)
        costs = f"{out * 1e6:.0f} us to publish, {back * 1e6:.0f} us to adopt"
        yield f"{where}, weights of the {name} ({size / 1e3:,.0f} kB): {costs}"


def weight_costs(policy, on_ray):
    if on_ray:
        import ray

        ray.init(on_ray, ignore_reinit_error=True)
        kept = ray.put(weights.pack(policy, 0))
        ways = (
            lambda: ray.put(weights.pack(policy, 0)),
            lambda: weights.unpack(ray.get(kept), policy),
        )
        return [seconds(way, 5) for way in ways]
    with contextlib.closing(weights.SharedWeights.for_policy(policy)) as board:

        def adopt():
            board._seen = 0
            weights.unpack(board.news(), policy)

        return seconds(lambda: board.post(weights.pack(policy, 0)), 5), seconds(adopt, 5)


def test_shared_memory(note):
    for line in report("shared memory", (1, 2, 4, 8, 16)):
        note(line)


@pytest.mark.skipif(not isolation.can_be_private(), reason=isolation.NO_NAMESPACE)
def test_ray(note):
    result = isolation.run_privately(["-m", "bench.test_actors"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for line in result.stdout.splitlines():
        if line.startswith("Ray, "):
            note(line)


if __name__ == "__main__":
    with isolation.cluster(8) as nodes:
        print(*report("Ray", (1, 2, 4, 8), nodes.address), sep="\n")

"""Replay with an observation of 17 and an action of 6 float32, in episodes of 200."""

import itertools
import multiprocessing

import numpy as np
import pytest
from gymnasium import spaces

import rlcore

CAPACITY, BATCH, STREAMS = 2**20, 256, 64
PRIORITIES = np.random.default_rng(0).random(BATCH) + 0.5
SPEC = rlcore.Spec(spaces.Box(-np.inf, np.inf, (17,)), spaces.Box(-1, 1, (6,)), STREAMS)
CPPRB_FIELDS = {
    "obs": {"shape": 17},
    "act": {"shape": 6},
    "rew": {},
    "done": {},
    "next_obs": {"shape": 17},
}


def steps(count):
    """Rows for every stream, in rlcore's names, until there have been `count` transitions."""
    rng = np.random.default_rng(0)
    obs, action = rng.random((201, STREAMS, 17), np.float32), rng.random((STREAMS, 6), np.float32)
    reward, no, yes = np.ones(STREAMS), np.zeros(STREAMS, bool), np.ones(STREAMS, bool)
    for t in np.arange(count // STREAMS) % 200:
        yield {
            "obs": obs[t],
            "action": action,
            "reward": reward,
            "terminated": yes if t == 199 else no,
            "truncated": no,
            "next_obs": obs[t + 1],
        }


def for_cpprb(step):
    return {
        "obs": step["obs"],
        "act": step["action"],
        "rew": step["reward"],
        "done": step["terminated"],
        "next_obs": step["next_obs"],
    }


def filled_rlcore(capacity=CAPACITY, **settings):
    buffer = rlcore.ReplayBuffer(capacity, SPEC, **settings)
    for step in steps(capacity):
        buffer.add(**step)
    return buffer


def filled_cpprb(kind):
    buffer = kind(CAPACITY, CPPRB_FIELDS)
    for step in steps(CAPACITY):
        buffer.add(**for_cpprb(step))
    return buffer


def filled_tianshou(data):
    # Filled whole, since a million calls of its `add` would take minutes.
    rows = rlcore.Batch(
        {name: np.concatenate([s[name] for s in steps(CAPACITY)]) for name in next(steps(CAPACITY))}
    )
    buffer = data.PrioritizedReplayBuffer(CAPACITY, alpha=0.6, beta=0.4)
    buffer.set_batch(
        data.Batch(
            obs=rows.obs,
            act=rows.action,
            rew=rows.reward,
            terminated=rows.terminated,
            truncated=rows.truncated,
            done=rows.terminated,
            obs_next=rows.next_obs,
        )
    )
    buffer._size = CAPACITY
    buffer.init_weight(np.arange(CAPACITY))
    return buffer


@pytest.mark.parametrize("entrant", ["rlcore", "Tianshou", "cpprb"])
def test_prioritized_sample_and_update(entrant, race, peer):
    work = "replay: prioritized sample + update, 256 of 2^20 (calls)"
    if entrant == "rlcore":
        buffer = filled_rlcore(sampler=rlcore.Prioritized())
        race(
            work,
            entrant,
            lambda: buffer.update_priorities(buffer.sample(BATCH).key, PRIORITIES),
            calls=200,
        )
    elif entrant == "Tianshou":
        buffer = filled_tianshou(peer(work, entrant, "tianshou.data"))
        race(
            work,
            entrant,
            lambda: buffer.update_weight(buffer.sample(BATCH)[1], PRIORITIES),
            calls=200,
        )
    else:
        buffer = filled_cpprb(peer(work, entrant, "cpprb").PrioritizedReplayBuffer)
        race(
            work,
            entrant,
            lambda: buffer.update_priorities(buffer.sample(BATCH)["indexes"], PRIORITIES),
            calls=200,
        )


def write_for_ever(buffer, rename, started):
    rows = [rename(step) for step in steps(200 * STREAMS)]
    started.set()
    for step in itertools.cycle(rows):
        buffer.add(**step)


@pytest.mark.parametrize("entrant", ["rlcore", "cpprb multi-process"])
def test_prioritized_beside_a_writer(entrant, race, peer):
    """The writer adds 64 rows at a time, as fast as it can."""
    work = "replay: the same while another process writes (calls)"
    if entrant == "rlcore":
        buffer, rename, key = filled_rlcore(sampler=rlcore.Prioritized()), dict, "key"
    else:
        buffer = filled_cpprb(peer(work, entrant, "cpprb").MPPrioritizedReplayBuffer)
        rename, key = for_cpprb, "indexes"
    context = multiprocessing.get_context("fork")
    started = context.Event()
    writer = context.Process(target=write_for_ever, args=(buffer, rename, started), daemon=True)
    writer.start()
    started.wait()
    try:
        race(
            work,
            entrant,
            lambda: buffer.update_priorities(buffer.sample(BATCH)[key], PRIORITIES),
            calls=100,
        )
    finally:
        writer.kill()
        writer.join()


@pytest.mark.parametrize(
    ("entrant", "scale"), [("rlcore", 1), ("rlcore at ten times the size", 10)]
)
def test_prioritized_at_scale(entrant, scale, race, note):
    buffer = filled_rlcore(scale * CAPACITY, sampler=rlcore.Prioritized())
    if scale == 1:
        note(f"replay memory: {buffer.nbytes / len(buffer) / 96:.2f}x an obs, action and reward")
    work = "replay: the same alone, by size (calls)"
    race(
        work,
        entrant,
        lambda: buffer.update_priorities(buffer.sample(BATCH).key, PRIORITIES),
        calls=200,
    )


@pytest.mark.parametrize("entrant", ["rlcore", "cpprb"])
@pytest.mark.parametrize("call", ["sample of 256", "add of 64"])
def test_uniform(call, entrant, race, peer):
    work = f"replay: uniform {call} (calls)"
    ours = entrant == "rlcore"
    buffer = filled_rlcore() if ours else filled_cpprb(peer(work, entrant, "cpprb").ReplayBuffer)
    upcoming = itertools.cycle([step if ours else for_cpprb(step) for step in steps(200 * STREAMS)])
    function = (
        (lambda: buffer.add(**next(upcoming))) if "add" in call else lambda: buffer.sample(BATCH)
    )
    race(work, entrant, function, calls=400)

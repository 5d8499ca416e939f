"""Replay of frame stacks and of sequences."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rlcore

STEPS, EPISODE, FRAME, STACK = 200_000, 200, (84, 84), 4
SLOTS = STEPS + STACK * STEPS // EPISODE


def resident_bytes():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) * 1024


def episode():
    frames = np.random.default_rng(0).integers(0, 256, (EPISODE + STACK, *FRAME), np.uint8)
    stacks = np.stack([frames[t : t + STACK] for t in range(EPISODE + 1)])
    nothing, last = np.zeros(EPISODE, np.int64), np.arange(EPISODE) == EPISODE - 1
    return rlcore.Batch(
        obs=stacks[:-1],
        next_obs=stacks[1:],
        action=nothing,
        reward=nothing,
        terminated=last,
        truncated=nothing,
    )


def filled_rlcore(steps, peer):
    spec = rlcore.Spec(spaces.Box(0, 255, (STACK, *FRAME), np.uint8), spaces.Discrete(2))
    buffer = rlcore.ReplayBuffer(SLOTS, spec, frame_stack=STACK)
    for _ in range(STEPS // EPISODE):
        buffer.add_episode(steps)
    assert len(buffer) == STEPS
    return buffer


def filled_cpprb(steps, peer):
    """It stacks along the last axis."""
    fields = {
        "obs": {"shape": (*FRAME, STACK), "dtype": np.uint8},
        "act": {},
        "rew": {},
        "done": {},
    }
    buffer = peer("cpprb").ReplayBuffer(STEPS, fields, next_of="obs", stack_compress="obs")
    obs, next_obs = (
        np.ascontiguousarray(np.moveaxis(x, 1, -1)) for x in (steps.obs, steps.next_obs)
    )
    for _ in range(STEPS // EPISODE):
        buffer.add(
            obs=obs, next_obs=next_obs, act=steps.action, rew=steps.reward, done=steps.terminated
        )
        buffer.on_episode_end()
    return buffer


def filled_tianshou(steps, peer):
    data = peer("tianshou.data")
    buffer = data.ReplayBuffer(
        STEPS, stack_num=STACK, ignore_obs_next=True, save_only_last_obs=True
    )
    columns = {
        "obs": steps.obs[:, -1],
        "act": steps.action,
        "rew": steps.reward,
        "terminated": steps.terminated,
        "truncated": steps.truncated > 0,
        "done": steps.terminated,
    }
    buffer.set_batch(
        data.Batch({name: np.concatenate([x] * (STEPS // EPISODE)) for name, x in columns.items()})
    )
    buffer._size = STEPS
    return buffer


FILLERS = {"rlcore": filled_rlcore, "cpprb": filled_cpprb, "Tianshou": filled_tianshou}


@pytest.mark.parametrize("entrant", FILLERS)
def test_frames(entrant, race, peer, note):
    work = "replay: 32 stacks of 4 84x84 frames, of 200,000 (calls)"
    steps, before = episode(), resident_bytes()
    buffer = FILLERS[entrant](steps, lambda module: peer(work, entrant, module))
    if entrant == "rlcore":
        note(
            f"frame memory: {(resident_bytes() - before) / STEPS / np.prod(FRAME):.3f}"
            "x one frame a step"
        )
    race(work, entrant, lambda: buffer.sample(32), calls=20)


@pytest.mark.parametrize("entrant", ["rlcore", "plain copy"])
@pytest.mark.parametrize(
    ("name", "space", "capacity"),
    [
        ("84x84 frames", spaces.Box(0, 255, FRAME, np.uint8), 2**17),
        ("17 floats", spaces.Box(-1, 1, (17,)), 2**20),
    ],
)
def test_sequences(name, space, capacity, entrant, race):
    """From 16 interleaved streams. The plain copy takes as many bytes in 64 contiguous blocks."""
    work, streams = f"replay: 64 sequences of 80, {name} (calls)", 16
    spec = rlcore.Spec(space, spaces.Box(-1, 1, (6,)), streams)
    buffer = rlcore.ReplayBuffer(capacity, spec, sequences=rlcore.Sequences(80, stride=40))
    obs, action, zeros = (
        np.ones((streams, *space.shape), space.dtype),
        np.ones((streams, 6), np.float32),
        np.zeros(streams),
    )
    for _ in range(capacity // streams):
        buffer.add(
            obs=obs, next_obs=obs, action=action, reward=zeros, terminated=zeros, truncated=zeros
        )
    if entrant == "rlcore":
        race(work, entrant, lambda: buffer.sample(64), calls=10)
        return
    block = sum(array.nbytes for _, array in buffer.sample(1).items())
    blocks, rng = np.ones((buffer.nbytes // block, block), np.uint8), np.random.default_rng(0)
    race(work, entrant, lambda: blocks[rng.integers(0, len(blocks), 64)], calls=10)

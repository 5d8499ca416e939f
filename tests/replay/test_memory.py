"""What buffers promise against what they take, and what they refuse to read."""

import gc
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlcore
from rlcore import ReplayBuffer
from rlcore.base import resources
from rlcore.data.nest import map_leaves
from tests.replay.helpers import add

MIB = 2**20
PAGES = rlcore.Spec(spaces.Box(0, 255, (4096,), np.uint8), spaces.Discrete(2))


def touched(buffer):
    return os.fstat(buffer.descriptor).st_blocks * 512


def of_size(mebibytes, **settings):
    return ReplayBuffer(mebibytes * 256, PAGES, **settings)


def fill(buffer, length=None, **more):
    """Overfills a buffer with episodes of one length."""
    count, shape = 2 * buffer.capacity, buffer.spec.observation_space.shape
    obs, zeros = np.zeros((count, *shape), np.uint8), np.zeros(count)
    ends = np.arange(1, count + 1) % (length or count) == 0
    steps = {"obs": obs, "next_obs": obs, "terminated": ends, "truncated": zeros}
    buffer.add_episode(steps | {"action": zeros, "reward": zeros} | more)
    return buffer


@pytest.fixture
def free(monkeypatch):
    """Sets how many mebibytes are available, in a process that has promised nothing."""
    monkeypatch.setattr(resources, "_promises", type(resources._promises)())
    return lambda size: monkeypatch.setattr(resources, "available_memory", lambda: size * MIB)


def test_promises_add_up_until_a_buffer_is_freed(free):
    free(100)
    held = [of_size(40), of_size(40)]
    with pytest.raises(rlcore.Error, match="is promised to other buffers"):
        of_size(40)
    gc.disable()
    try:
        held[0].cycle = held[0]
        del held[0]
        of_size(40)
    finally:
        gc.enable()


def test_what_is_touched_shared_or_on_disk_is_not_promised_again(free, tmp_path):
    free(50)
    full, on_disk, empty = fill(of_size(20)), of_size(60, backing=tmp_path), of_size(20)
    _held = full, on_disk, empty.viewed_as(PAGES)
    of_size(25)
    with pytest.raises(rlcore.Error, match="promised"):
        of_size(35)


def test_every_rank_on_the_machine_is_taken_to_promise_as_much(free, monkeypatch):
    free(100)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    _held = of_size(15)
    with pytest.raises(rlcore.Error, match="promised to the buffers of 4 ranks"):
        of_size(15)


OTHER_RANK = """
from tests.replay.test_memory import fill, of_size
buffer = fill(of_size(20))
print(flush=True)
input()
"""


def test_what_another_rank_has_touched_is_not_promised_again(free, monkeypatch, pytestconfig):
    free(30)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("MASTER_PORT", str(os.getpid()))
    with pytest.raises(rlcore.Error, match="2 ranks"):
        of_size(20)
    command, pipe = [sys.executable, "-c", OTHER_RANK], subprocess.PIPE
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, stdin=pipe, stdout=pipe) as rank:
        rank.stdout.readline()
        of_size(20)
        rank.communicate(b"\n")


@pytest.mark.parametrize(("burn_in", "stride"), [(0, 8), (7, 8), (3, 1), (6, 4)])
def test_nbytes_is_what_the_worst_length_of_episode_takes(burn_in, stride):
    spec = rlcore.Spec(spaces.Box(0, 255, (4,), np.uint8), spaces.Discrete(2))
    sequences = rlcore.Sequences(8, burn_in, stride, np.zeros((1, 1024), np.float32))
    buffers = (fill(ReplayBuffer(4000, spec, sequences=sequences), n) for n in (1, 2, 3, 9, None))
    shares = [touched(buffer) / buffer.nbytes for buffer in buffers]
    assert 0.98 < max(shares) < 1.001


class Counter(gymnasium.Env):
    observation_space = spaces.Dict(
        at=spaces.Box(0, 99, (2,)), pair=spaces.Tuple([spaces.Discrete(99)])
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.t += 1
        return {"at": [self.t] * 2, "pair": (self.t,)}, 0, False, False, {}


@pytest.mark.parametrize("env", ["CartPole-v1", Counter])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[::-1], list, torch.from_numpy])
def test_an_obs_that_out_has_written_over_is_refused(env, view):
    with rlcore.make(env, 2, workers=0, seed=0) as envs:
        buffer, step = ReplayBuffer(9, envs.spec), envs.reset()
        obs = map_leaves(view, step.obs)
        step = envs.step([0, 0], out=step)
        with pytest.raises(ValueError, match="obs shares memory with the step that followed it"):
            buffer.add_step(obs, [0, 0], step)
    assert len(buffer) == 0


def test_two_steps_may_take_turns_as_out():
    with rlcore.make(Counter, 2, workers=0) as envs:
        buffer, spare, step = ReplayBuffer(99, envs.spec), envs.reset(), envs.reset()
        for _ in range(3):
            spare, step = step, envs.step([0, 0], out=spare)
            buffer.add_step(spare.obs, [0, 0], step)
    assert [e.obs["pair"][0].tolist() for e in buffer.episodes(partial=True)] == [[0, 1, 2]] * 2


def test_one_array_is_both_obs_and_next_obs_only_while_it_does_not_change():
    buffer, obs = ReplayBuffer(9, PAGES), np.zeros(4096, np.uint8)
    add(buffer, obs, obs)
    add(buffer, obs, obs)
    obs += 1
    with pytest.raises(ValueError, match="the same array, which has changed"):
        add(buffer, obs, obs)
    assert (len(buffer), buffer.interruptions) == (2, 0)

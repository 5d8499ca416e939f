import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

from rlcore.collect.env_checker import check
from tests.toys import Counter, Faulty, Gate, Match, Scripted

BOX = spaces.Box(-1, 1, (2,))


class GlobalDice(Match):
    def _observe(self):
        return np.random.random(1)


class Remembers(Counter):
    def reset(self, **arguments):
        self.reward += 1
        return super().reset(**arguments)


class LateMask(Counter):
    def step(self, action):
        return *super().step(action)[:4], {"action_mask": [1, 1]} if self.count >= 5 else {}


class ShortMask(Counter):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": [1]}


def returning(obs, reward=0.0, space=BOX, first=(0, 0)):
    return lambda: Scripted(space, first, (obs, reward, True, False, {}))


@pytest.mark.parametrize(
    ("env", "said"),
    [
        (returning([0, 1.5]), "obs[1] was 1.5, outside its space's -1 to 1"),
        (
            returning({"x": [np.inf, 0]}, 0, spaces.Dict(x=BOX), {"x": [0, 0]}),
            "obs['x'][0] was inf",
        ),
        (returning([0, np.nan]), "nan"),
        (returning([0, 0], np.inf), "reward"),
        (returning([0, 0], 1e300), "beyond float32"),
        (returning([0]), "shape"),
        (lambda: LateMask(9), "only some infos have an action_mask"),
        (ShortMask, "a flag for each of 2 actions"),
        (GlobalDice, "the same seed and actions gave different results after 0 steps"),
        (Remembers, "the same seed and actions gave different results after 1 steps"),
        (lambda: Counter(10**9), "no episode ended in 300 steps"),
        (lambda: Faulty("segfault"), "SIGSEGV"),
        (lambda: Faulty("hang"), "no answer within"),
    ],
)
def test_each_fault_is_reported_alone(env, said):
    (problem,) = check(env, {}, steps=300, seconds=60, step_timeout=2).problems.values()
    assert said in problem


@pytest.mark.parametrize(
    "env", ["Pendulum-v1", "Taxi-v4", Gate, lambda: Match(nested=True), "examples/orchard.cpp"]
)
def test_a_sound_env_has_no_problem(env):
    report = check(env, {}, steps=500, seconds=60, step_timeout=60)
    assert (report.problems, report.episodes > 0) == ({}, True)


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ("gymnasium.envs.classic_control:CartPoleEnv", "it shows no time limit"),
        ("Pendulum-v1", "no episode ended in 150 steps; its limit is 200"),
    ],
)
def test_what_may_go_wrong_is_a_note(env, said):
    report = check(env, {}, steps=150, seconds=60, step_timeout=60)
    assert (report.problems, any(said in note for note in report.notes)) == ({}, True)


@pytest.mark.parametrize(
    ("kwargs", "status", "said"),
    [("{}", 0, "no problem found"), ('{"length": 999}', 1, "problem: no episode")],
)
def test_the_command_fails_if_there_is_a_problem(kwargs, status, said):
    command = [
        sys.executable,
        "-m",
        "rlcore",
        "check",
        "tests.toys:Counter",
        "--steps=99",
        "--env-kwargs",
        kwargs,
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, said in result.stdout) == (status, True)

"""Each agent is a stream of steps, which is right at every boundary."""

import gymnasium
import numpy as np
import pytest
import torch
from pettingzoo.classic import tictactoe_v3
from pettingzoo.test import api_test, parallel_api_test
from pettingzoo.utils import parallel_to_aec

import rlcore
from rlcore.collect.env_checker import check
from tests.agents.toys import Cues, Nim, Shifts, Turns
from tests.learners.helpers import build

# As obs, reward, next_obs, terminated and truncated.
SHIFTS = [
    [(10, 11, 11, 0, 0), (11, 12, 12, 0, 0), (12, 13, 13, 0, 0), (13, 14, 14, 0, 1)],
    [(20, 21, 21, 0, 0), (21, 22, 22, 1, 0)],
    [(31, 32, 32, 0, 0), (32, 33, 33, 0, 0), (33, 34, 34, 0, 1)],
]
TURNS = [
    [(10, 1 + 2 + 3, 13, 0, 0), (13, 4, 14, 1, 0)],
    [(21, -20, 22, 0, 0), (22, -30 - 40, 24, 1, 0)],
]


def listed(steps):
    columns = (
        steps[name].ravel() for name in ("obs", "reward", "next_obs", "terminated", "truncated")
    )
    return list(zip(*(column.tolist() for column in columns), strict=True))


def collected(envs, **amount):
    buffer = rlcore.ReplayBuffer(999, envs.agents.spec())
    stats = rlcore.Collector(None, envs, buffer).collect(**amount)
    return sorted(map(listed, buffer.episodes(partial=True))), stats


@pytest.mark.filterwarnings("ignore")
def test_the_toys_are_envs_by_pettingzoos_own_tests():
    api_test(Nim(), 50)
    parallel_api_test(Cues(), 50)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("env", "episodes", "mean"), [(Shifts, SHIFTS, (50 + 43 + 99) / 3), (Turns, TURNS, -45)]
)
def test_the_stored_steps_are_these(env, episodes, mean, workers, make):
    stored, stats = collected(make(env, 2, workers=workers), steps=2 * 2 * 4)
    assert stored == sorted(4 * episodes)
    assert (stats.steps, stats.lengths.tolist()) == (16, [4] * 4)
    assert stats.returns == pytest.approx([mean] * 4)


def test_the_same_env_by_turns_gives_the_same_steps(make):
    def by_turns():
        return parallel_to_aec(Cues(blind=False))

    def always(obs):
        return np.ones(len(obs), int)

    found = []
    for env in (by_turns, lambda: Cues(blind=False)):
        envs = make(env, 3, seed=0, workers=0)
        buffer = rlcore.ReplayBuffer(999, envs.agents.spec())
        rlcore.Collector(always, envs, buffer).collect(episodes=9)
        found.append(sorted(map(listed, buffer.episodes())))
    assert found[0] == found[1]
    assert len(found[0]) == 18


def test_a_time_limit_around_the_env_truncates_all_who_are_left(make):
    class Short(gymnasium.wrappers.TimeLimit):
        def __init__(self, env):
            super().__init__(env, 2)

    stored, _ = collected(make(Shifts, workers=0, wrappers=[Short]), steps=2)
    assert stored == [[SHIFTS[0][0], (11, 12, 12, 0, 1)], SHIFTS[1], [(31, 32, 32, 0, 1)]]


def test_a_crash_names_the_env_and_a_restart_stores_no_false_step(make):
    kwargs = [{}, {"crash_at": 7}]
    with pytest.raises(rlcore.EnvError, match=r"env 1: .*crashed"):
        collected(make(Shifts, workers=0, env_kwargs=kwargs), steps=99)
    stored, stats = collected(make(Shifts, env_kwargs=kwargs[1], restarts=1, workers=1), steps=11)
    cut = [[SHIFTS[0][0], (11, 12, 12, 0, 1)], SHIFTS[1], [(31, 32, 32, 0, 1)]]
    assert (stored, len(stats.returns)) == (sorted(2 * SHIFTS + cut), 2)


@pytest.mark.parametrize(("env", "episodes"), [(Shifts, SHIFTS), (Turns, TURNS)])
def test_a_rollout_has_real_steps_only_and_breaks_where_they_do_not_follow(env, episodes, make):
    collector, seen = rlcore.Collector(None, make(env, 5, workers=0)), []
    for _ in range(6):
        rollout = collector.rollout(7)
        follows = (rollout.next_obs[:-1] == rollout.obs[1:]).reshape(6, -1)
        assert (follows | rollout.terminated[:-1] | rollout.truncated[:-1]).all()
        seen += [step[:4] for step in listed(rollout)]
    real = [step[:4] for episode in episodes for step in episode]
    assert set(seen) == set(real)
    assert len(seen) > 0.9 * 6 * 7 * 5 * len(real) / 4


@pytest.mark.parametrize("memory", ["lstm", "gru"])
def test_a_memory_replays_what_it_acted_on_wherever_its_stream_is_laid(memory, make):
    envs = make(Shifts, 5, seed=0, workers=0)
    settings = {"memory": memory, "epochs": 1, "batch_size": 999, "clip": 1e-4, "lr": 1e-9}
    learner = build(rlcore.PPO, envs.agents.spec(), settings)
    torch.nn.init.normal_(learner.policy.network.head.layers[-1].weight)
    collector = rlcore.Collector(learner.policy, envs)
    for _ in range(3):
        rollout = collector.rollout(7)
        assert learner.update(rollout).metrics["clip_fraction"] == 0
    assert rollout.resumed_state[1:][rollout.first[1:]].any()


def test_evaluation_shares_the_seats_and_counts_wins_by_each(make):
    def perfect(left, mask):
        return max(left % 4 - 1, 0)

    def always_one(obs):
        return np.zeros(len(obs), int)

    envs = make(Nim, 3, workers=0)
    result = rlcore.evaluate(always_one, envs, 10, opponent=lambda left, mask: 0)
    assert (result.mean, result.info["_wins as a"].sum()) == (0, 5)
    assert result.info_means.items() >= {"wins as a": 1, "losses as b": 1, "draws": 0}.items()
    assert rlcore.evaluate(always_one, envs, 4, opponent=perfect).info_means["losses"] == 1


def test_attributes_reach_the_env_inside_pettingzoos_wrappers(make):
    envs = make("classic/tictactoe-v3", 2, workers=0)
    envs.set_attr("screen_height", 7, [1])
    assert envs.apply(None, lambda env, _: env.env.unwrapped.screen_height, "") == [1000, 7]
    assert (envs.name, envs.agents.names) == ("tictactoe_v3", ("player_1", "player_2"))


def test_what_does_not_fit_the_agents_is_named(make):
    envs = make(Cues, workers=0, env_kwargs={"differ": True})
    with pytest.raises(ValueError, match="0 and 1 cannot share a policy: 1 has the action_space"):
        envs.agents.spec()
    with pytest.raises(ValueError, match="policy has nothing for 1"):
        rlcore.Collector({0: None}, envs)
    with pytest.raises(ValueError, match="action"):
        rlcore.Collector(lambda obs: np.full(len(obs), 0.5), envs).collect(steps=1)


@pytest.mark.parametrize("env", [Nim, tictactoe_v3.env, Cues])
def test_the_checker_plays_legal_moves_and_finds_no_fault(env):
    report = check(env, {}, steps=300, seconds=20, step_timeout=30)
    assert (report.problems, report.episodes > 20) == ({}, True)
    assert not any("never earned" in note for note in report.notes)


def test_a_parallel_env_that_returns_the_wrong_things_is_told_so(make):
    class Old(Shifts):
        def step(self, actions):
            return super().step(actions)[:4]

    with pytest.raises(rlcore.EnvError, match="expected a dict by agent for each of obs, rewards"):
        collected(make(Old, workers=0), steps=1)

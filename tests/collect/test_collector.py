import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit

import rlcore
from tests.toys import Counter, Faulty, Informative, Lives, Match, Treadmill, zeros

PACINGS = [{}, {"overlap": True}, {"wait_num": 1}]


class StepCounter:
    """A recurrent policy whose state is how many steps of the episode it has seen."""

    def initial_state(self, n):
        return {"seen": np.zeros(n)}

    def act(self, step, state, *, explore):
        return (
            zeros(step.ids),
            {"seen": state["seen"] + 1},
            {"seen": state["seen"], "env_id": step.ids},
        )


def test_stored_pairs_never_cross_an_episode_end(make_python):
    envs = make_python(Counter)
    buffer = rlcore.ReplayBuffer(9, envs.spec)
    stats = rlcore.Collector(zeros, envs, buffer).collect(steps=6)
    batch = buffer.sample(200)
    assert set(zip(batch.obs, batch.next_obs, strict=True)) == {(0, 1), (1, 2), (2, 3)}
    assert (stats.steps, stats.lengths.tolist(), stats.returns.tolist(), len(buffer)) == (
        6,
        [3, 3],
        [3, 3],
        6,
    )


def test_steps_round_up_and_episodes_carry_on_between_calls(make):
    collector = rlcore.Collector(None, make(Counter, 2, workers=0))
    first, second = collector.collect(steps=3), collector.collect(steps=1)
    assert (first.steps, first.lengths.tolist(), second.steps, second.lengths.tolist()) == (
        4,
        [],
        2,
        [3, 3],
    )


@pytest.mark.parametrize("pacing", PACINGS)
def test_short_episodes_do_not_crowd_out_long_ones(pacing, make_python):
    collector = rlcore.Collector(
        zeros, make_python(Counter, env_kwargs=[{"length": 1}, {"length": 100}]), **pacing
    )
    assert collector.collect(episodes=10).returns.mean() == 50.5
    assert collector.collect(episodes=1).lengths.tolist() == [1]
    assert sorted(collector.collect(episodes=3).lengths) == [1, 100, 100]


@pytest.mark.parametrize("pacing", PACINGS)
def test_only_a_finished_envs_state_clears(pacing, make_python):
    envs = make_python(Counter, env_kwargs=[{"length": 3}, {"length": 5}])
    collector = rlcore.Collector(StepCounter(), envs, **pacing)
    collector.rollout(3)
    rollout = collector.rollout(4)
    assert rollout.seen.T.tolist() == rollout.obs.T.tolist() == [[0, 1, 2, 0], [3, 4, 0, 1]]
    assert rollout.next_obs.T.tolist() == [[1, 2, 3, 1], [4, 5, 1, 2]]
    assert rollout.state["seen"].tolist() == [0, 3]
    assert rollout.env_id.tolist() == [[0, 1]] * 4
    np.testing.assert_array_equal(rollout.first, rollout.obs == 0)


@pytest.mark.parametrize("pacing", PACINGS)
def test_episodes_are_whole_and_have_their_extras(pacing, make_python):
    collector = rlcore.Collector(
        StepCounter(), make_python(Counter, env_kwargs=[{"length": 2}, {"length": 4}]), **pacing
    )
    collector.collect(steps=2)
    episodes = collector.episodes(3)
    assert [episode.obs.tolist() for episode in episodes] == [[0, 1], [0, 1], [0, 1, 2, 3]]
    for episode in episodes:
        np.testing.assert_array_equal(episode.seen, episode.obs)
        assert episode.terminated[-1]


def test_results_do_not_depend_on_the_backend_or_the_pacing(make):
    def rollout(pacing, **backend):
        return rlcore.Collector(None, make("CartPole-v1", 5, seed=0, **backend), **pacing).rollout(
            60
        )

    expected = rollout({})
    assert expected.terminated.any()
    for pacing, workers in zip(PACINGS, (0, 2, 3), strict=True):
        other = rollout(pacing, native=False, workers=workers)
        np.testing.assert_array_equal(other.action, expected.action)
        np.testing.assert_allclose(other.next_obs, expected.next_obs, atol=1e-6)


def test_one_stuck_env_does_not_stall_asynchronous_collection(make):
    envs = make(Faulty, workers=2, env_kwargs=[{"fault": "hang", "at": 1}, {"length": 5}])
    buffer = rlcore.ReplayBuffer(99, envs.spec)
    collector = rlcore.Collector(zeros, envs, buffer, wait_num=1)
    assert [collector.collect(steps=10).lengths.tolist() for _ in range(2)] == [[5, 5]] * 2
    assert len(buffer) == 20


def test_a_policy_that_changes_its_input_changes_nothing_stored(make):
    def vandal(obs):
        obs += 100
        return zeros(obs)

    assert rlcore.Collector(vandal, make(Counter())).rollout(3).obs.ravel().tolist() == [0, 1, 2]


def test_resets_by_anyone_are_truncations(make):
    envs = make(Treadmill())
    buffer = rlcore.ReplayBuffer(99, envs.spec, n_step=5)
    collector = rlcore.Collector(zeros, envs, buffer)
    for disturb in (collector.reset, envs.reset, lambda: envs.step([0]), collector.close):
        collector.collect(steps=1)
        disturb()
    assert (set(buffer.sample(99).reward), buffer.interruptions) == ({1}, 3)


def test_the_policy_can_be_replaced_and_a_bad_action_stores_nothing(make):
    envs = make(Counter, 2, workers=0)
    buffer = rlcore.ReplayBuffer(9, envs.spec)
    collector = rlcore.Collector(lambda obs: [0, 7], envs, buffer)
    with pytest.raises(ValueError, match="env 1: action is 7"):
        collector.collect(steps=2)
    collector.policy = lambda obs: [1, 1]
    collector.collect(steps=2)
    assert (len(buffer), set(buffer.sample(9).action)) == (2, {1})


def test_random_actions_are_uniform_over_a_shifted_range(make):
    actions = rlcore.Collector(None, make(Match, 4, workers=0, seed=0)).rollout(1500).action
    values, counts = np.unique(actions, return_counts=True)
    assert values.tolist() == [-1, 0, 1]
    assert np.abs(counts - 2000).max() < 150
    assert np.abs(np.corrcoef(actions.T) - np.eye(4)).max() < 0.1


def test_info_keys_give_a_success_rate(make_python):
    envs = make_python(Informative, 2, info_keys=["is_success"])
    assert rlcore.evaluate(lambda obs: [0, 1], envs, 4).info["is_success"].mean() == 0.5
    with pytest.raises(rlcore.EnvError, match=r"info\['ragged'\] has shape \(1,\).*info_keys="):
        rlcore.evaluate(None, make_python(Informative, info_keys=["ragged"]))


def test_reported_episodes_are_the_ones_that_count(make_python):
    result = rlcore.evaluate(zeros, make_python(Lives), 3)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([60] * 3, [6] * 3)


def test_a_statistics_wrapper_is_heeded_from_the_first_episode(make_python):
    class EveryStepALife(RecordEpisodeStatistics):
        over = True

        def step(self, action):
            obs, _, self.over, truncated, info = super().step(action)
            self.obs = obs
            return obs, 0.0, True, truncated, info

        def reset(self, **kwargs):
            return super().reset(**kwargs) if self.over else (self.obs, {})

    assert rlcore.evaluate(
        zeros, make_python(Counter, wrappers=[EveryStepALife]), 1
    ).returns.tolist() == [3]


def test_episodes_that_an_outer_wrapper_ends_are_counted_or_named(make):
    def outside(wrapper):
        return make(lambda: wrapper(RecordEpisodeStatistics(Counter(9))), workers=0)

    class EndsEarly(gymnasium.Wrapper):
        def step(self, action):
            return *super().step(action)[:2], True, False, {}

    assert rlcore.evaluate(zeros, outside(lambda env: TimeLimit(env, 4)), 2).lengths.tolist() == [
        4,
        4,
    ]
    with pytest.raises(rlcore.Error, match="put that wrapper outside"):
        rlcore.evaluate(zeros, outside(EndsEarly), 2)


def test_evaluating_on_a_collectors_pool_is_an_error(make):
    envs = make(Counter())
    with rlcore.Collector(zeros, envs), pytest.raises(rlcore.Error, match="a collector is using"):
        rlcore.evaluate(zeros, envs)
    assert rlcore.evaluate(zeros, envs, 2).mean == 3


def test_evaluating_an_endless_env_is_an_error(make):
    with pytest.raises(rlcore.Error, match="TimeLimit"):
        rlcore.evaluate(zeros, make(Counter(length=10**9)), 2, max_length=50)


def test_a_buffer_for_other_envs_is_refused(make):
    envs = make("CartPole-v1", 2)
    with pytest.raises(ValueError, match="buffer has the observation_space"):
        rlcore.Collector(None, envs, rlcore.ReplayBuffer(9, make("Acrobot-v1", 2).spec))
    with pytest.raises(ValueError, match="buffer has 1 streams"):
        rlcore.Collector(None, envs, rlcore.ReplayBuffer(9, make("CartPole-v1").spec))


def test_envs_replay_and_collection_never_load_torch(run_script):
    out = run_script("""
        import sys, rlcore
        envs = rlcore.make("CartPole-v1", 2)
        buffer = rlcore.ReplayBuffer(99, envs.spec)
        rlcore.Collector(None, envs, buffer).collect(steps=10)
        print(len(buffer.sample(3)), "torch" in sys.modules)
    """)
    assert out == "3 False\n"

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

import rlcore
from rlcore import Field, Mix, Prioritized, ReplayBuffer, Sequences
from tests.collect.test_collector import StepCounter
from tests.replay.helpers import SCALARS, add, rows_by_obs
from tests.toys import Counter, Informative, zeros

EXPERT = {"is_expert": Field(dtype=bool, default=False)}


def counting(steps, start=0, capacity=99, **settings):
    buffer = ReplayBuffer(capacity, SCALARS, seed=0, **settings)
    for obs in range(start, start + steps):
        add(buffer, obs, obs + 1)
    return buffer


@pytest.mark.parametrize("padding", ["reset", "zero"])
def test_a_sampled_stack_is_what_the_policy_saw(padding, make):
    seen = set()

    def policy(obs):
        seen.update(map(bytes, obs))
        return np.random.default_rng(len(seen)).integers(0, 2, len(obs))

    envs = make(
        "CartPole-v1",
        3,
        workers=0,
        seed=0,
        wrappers=[lambda env: FrameStackObservation(env, 4, padding_type=padding)],
    )
    buffer = ReplayBuffer(400, envs.spec, frame_stack=4, sampler=Prioritized())
    assert len(rlcore.Collector(policy, envs, buffer).collect(steps=300).lengths) > 3
    assert set(map(bytes, buffer.sample(10_000).obs)) == seen


def test_a_stack_never_holds_a_frame_of_the_episode_before():
    buffer = ReplayBuffer(
        20, rlcore.Spec(spaces.Box(0, 9, (4,), np.uint8), spaces.Discrete(2)), frame_stack=4
    )
    add(buffer, [9] * 4, [9] * 4, terminated=True)
    add(buffer, [1] * 4, [1] * 4, reward=7)
    batch = buffer.sample(99)
    assert set(batch.obs[batch.reward == 7].ravel()) == {1}


def test_stacks_that_do_not_overlap_are_refused():
    spec = rlcore.Spec(spaces.Box(0, 9, (2,), np.uint8), spaces.Discrete(2))
    buffer = ReplayBuffer(20, spec, frame_stack=2)
    with pytest.raises(ValueError, match="moved on by one frame"):
        add(buffer, [2, 1], [3, 2])
    assert len(buffer) == 0
    with pytest.raises(ValueError, match=r"frame_stack is 3, but an observation has shape \(2,\)"):
        ReplayBuffer(20, spec, frame_stack=3)


def test_frames_and_overlapping_sequences_cost_one_frame_a_step():
    spec = rlcore.Spec(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(2))
    sequences = Sequences(80, 40, 40, state=np.zeros((1, 1024), np.float32))
    # One-step episodes, which keep the most states, take five slots each.
    states = 20_000 / 5 * 4096
    buffer = ReplayBuffer(20_000, spec, frame_stack=4, sequences=sequences)
    assert buffer.nbytes < 1.01 * 20_000 * 84 * 84 + states


@pytest.mark.parametrize("pacing", [{}, {"wait_num": 1}, {"overlap": True}])
def test_a_collector_stores_the_state_that_each_sequence_starts_from(pacing, make_python):
    envs, policy = make_python(Counter, env_kwargs=[{"length": 9}, {"length": 1}]), StepCounter()
    buffer = ReplayBuffer(
        99, envs.spec, sequences=Sequences(4, 2, state=policy.initial_state(1)), seed=0
    )
    rlcore.Collector(policy, envs, buffer, **pacing).collect(episodes=2)
    batch = buffer.sample(200)
    np.testing.assert_array_equal(batch.state["seen"], batch.obs[:, 0])
    found = set(zip(batch.obs[:, 0], batch.burn_in, batch.length, batch.terminated, strict=True))
    assert found == {(0, 0, 4, False), (2, 2, 6, False), (6, 2, 3, True), (0, 0, 1, True)}


def test_an_unfinished_sequence_is_not_sampled():
    with pytest.raises(rlcore.Error, match="no sequence yet"):
        counting(2, sequences=Sequences(3)).sample(1)


def test_fields_come_from_tags_the_policy_the_info_or_their_default(make):
    envs = make(Informative, workers=0, info_keys=["count"])
    fields = EXPERT | {
        "seen": Field(default=-1),
        "count": Field(dtype=np.int8),
        "mask": Field((2,), bool, [True, False]),
    }
    buffer = ReplayBuffer(99, envs.spec, fields=fields)
    collector = rlcore.Collector(StepCounter(), envs, buffer)
    collector.collect(episodes=1, tags={"is_expert": True})
    collector.collect(episodes=1, random=True)
    collector.collect(episodes=1, tags={"seen": 5})
    collector.policy = zeros
    collector.collect(episodes=1)
    episodes = list(buffer.episodes())
    assert [e.is_expert.all() for e in episodes] == [True, False, False, False]
    assert [e.seen.tolist() for e in episodes] == [[0, 1, 2], [-1] * 3, [5] * 3, [-1] * 3]
    assert all(
        e.count.tolist() == [0, 1, 2] and e.mask.tolist() == [[True, False]] * 3 for e in episodes
    )
    with pytest.raises(ValueError, match="'is_export' is not a field"):
        collector.collect(steps=1, tags={"is_export": True})


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"is_export": [1]}, "'is_export' is not a field"),
        ({"is_expert": [True, True]}, r"has shape \(2,\), expected \(1,\)"),
        ({"tags": {"is_expert": 2}}, "is 2, expected an integer from 0 to 1"),
        ({"is_expert": [1], "tags": {"is_expert": 1}}, "both"),
        ({"state": [0]}, "no Sequences"),
    ],
)
def test_an_undeclared_name_or_a_wrong_row_count_stores_nothing(extra, message):
    buffer = ReplayBuffer(9, SCALARS, fields=EXPERT)
    with pytest.raises(ValueError, match=message):
        buffer.add(
            obs=[0], action=[0], reward=[0], terminated=[0], truncated=[0], next_obs=[1], **extra
        )
    assert len(buffer) == 0


def test_a_collected_episode_is_added_and_read_back(make):
    envs = make(Counter())
    (episode,) = rlcore.Collector(StepCounter(), envs).episodes(1)
    buffer = ReplayBuffer(9, envs.spec, fields=EXPERT | {"seen": Field()})
    buffer.add_episode(episode, tags={"is_expert": True})
    (stored,) = buffer.episodes()
    assert stored.is_expert.all()
    for name in ("obs", "action", "reward", "terminated", "truncated", "next_obs", "seen"):
        np.testing.assert_array_equal(stored[name], episode[name])


def test_open_and_overwritten_episodes_are_read_only_on_request():
    buffer = counting(8, capacity=5)
    assert list(buffer.episodes()) == []
    assert [e.obs.tolist() for e in buffer.episodes(partial=True)] == [[3, 4, 5, 6, 7]]


def test_two_collectors_share_a_buffer_by_streams(make):
    pools = [make(Counter(length=9, reward=reward)) for reward in (1, 10)]
    buffer = ReplayBuffer(
        99, rlcore.Spec(pools[0].spec.observation_space, pools[0].spec.action_space, 2)
    )
    collectors = [
        rlcore.Collector(zeros, envs, buffer, streams=[i]) for i, envs in enumerate(pools)
    ]
    for collector in collectors * 9:
        collector.collect(steps=1)
    assert [e.reward.sum() for e in buffer.episodes()] == [9, 90]


def test_initial_priorities_apply_to_steps_and_to_sequences():
    for sequences, shares in ((None, [1, 3, 2, 4]), (Sequences(2), [3, 0, 4, 0])):
        buffer = ReplayBuffer(9, SCALARS, sampler=Prioritized(alpha=1), sequences=sequences, seed=0)
        for obs, priority in enumerate([1, 3, 2, 4]):
            add(buffer, obs, obs + 1, priorities=priority)
        first = buffer.sample(20_000).obs.reshape(20_000, -1)[:, 0]
        np.testing.assert_allclose(
            np.bincount(first, minlength=4) / 20_000, np.divide(shares, sum(shares)), atol=0.015
        )
    with pytest.raises(ValueError, match="is nan"):
        add(buffer, 4, 5, priorities=np.nan)
    assert len(buffer) == 4


def test_beta_follows_its_schedule():
    buffer = ReplayBuffer(9, SCALARS, sampler=Prioritized(alpha=1, beta=0, beta_steps=4), seed=0)
    weights = []
    for obs in range(6):
        add(buffer, obs, obs + 1, priorities=16 if obs else 1)
        weights.append(buffer.sample(2000).weight.min())
    assert weights[1:] == pytest.approx([1 / 4, 1 / 8, 1 / 16, 1 / 16, 1 / 16], rel=1e-4)


def test_recent_rows_keep_their_proportions_however_small_their_mass():
    buffer = counting(150, capacity=100, sampler=Prioritized(alpha=1, eps=1e-30))
    rows = rows_by_obs(buffer)
    buffer.update_priorities(
        [row.key for row in rows.values()],
        [1e-20 * (1 + obs % 2) if obs >= 80 else 1e20 for obs in rows],
    )
    obs = buffer.sample(20_000, recent=70).obs
    assert set(obs) == set(range(80, 150))
    assert (obs % 2).mean() == pytest.approx(2 / 3, abs=0.02)


def test_clear_forgets_rows_and_their_keys():
    buffer = counting(5, sampler=Prioritized(), n_step=3)
    keys = buffer.sample(4).key
    buffer.clear()
    add(buffer, 5, 6)
    buffer.update_priorities(keys, [9] * 4)
    assert (len(buffer), list(rows_by_obs(buffer)), buffer.dropped_updates) == (1, [5], 4)


def test_an_epoch_has_each_row_once_in_a_new_order():
    buffer = counting(10)
    first, second = ([batch.obs.tolist() for batch in buffer.epoch(4)] for _ in range(2))
    assert [len(batch) for batch in first] == [4, 4, 2]
    assert sorted(np.concatenate(first)) == list(range(10))
    assert first != second


def test_a_share_of_one_in_256_works_in_batches_of_32():
    mix = Mix(
        [counting(5), counting(5, start=10, fields={"is_expert": Field((), bool, True)})],
        [255 / 256, 1 / 256],
        seed=0,
    )
    batches = [mix.sample(32) for _ in range(1600)]
    for batch in batches:
        np.testing.assert_array_equal(batch.source, batch.obs >= 10)
    assert sum(batch.source.sum() for batch in batches) == pytest.approx(200, abs=50)


def test_a_mix_sends_each_priority_back_to_its_own_buffer():
    buffers = [counting(2, start, sampler=Prioritized(alpha=1, eps=1e-12)) for start in (0, 10)]
    mix = Mix([*buffers, counting(2, 20)], [0.4, 0.4, 0.2], seed=0)
    batch = mix.sample(200)
    with pytest.raises(ValueError, match="is nan"):
        mix.update_priorities(batch.key, np.where(batch.obs == 11, np.nan, batch.obs % 2))
    assert set(mix.sample(200).obs) == {0, 1, 10, 11, 20, 21}
    mix.update_priorities(batch.key, np.isin(batch.obs, [0, 11]))
    assert set(mix.sample(200).obs) == {0, 11, 20, 21}


def test_a_mix_fills_in_what_only_some_buffers_have():
    live = counting(3, sequences=Sequences(3, state=np.full((1, 2), 7.0)))
    demos = ReplayBuffer(9, SCALARS, sequences=Sequences(3), fields=EXPERT)
    add(demos, 10, 11, terminated=True, is_expert=True)
    batch = Mix([live, demos], [0.5, 0.5], seed=0).sample(50)
    np.testing.assert_array_equal(batch.is_expert, np.repeat(batch.source[:, None], 3, 1))
    assert batch.state.tolist() == [[7, 7]] * 50
    with pytest.raises(ValueError, match=r"buffers\[1\] has gamma"):
        Mix([counting(1), counting(1, gamma=0.5)], [0.5, 0.5])


def test_a_sample_can_be_written_into_an_earlier_one_of_its_size(make):
    envs = make("CartPole-v1", 4, seed=0)
    ours, twin = (
        rlcore.ReplayBuffer(99, envs.spec, sequences=rlcore.Sequences(3), seed=0) for _ in range(2)
    )
    for episode in rlcore.Collector(None, envs).episodes(2):
        ours.add_episode(episode)
        twin.add_episode(episode)
    earlier, _ = ours.sample(5), twin.sample(5)
    later = ours.sample(5, out=earlier)
    np.testing.assert_equal(vars(later), vars(twin.sample(5)))
    assert later.obs is earlier.obs
    with pytest.raises(ValueError, match="of the same size"):
        ours.sample(6, out=earlier)


def test_a_stock_policy_still_acts_natively_when_every_field_is_a_tag(make, monkeypatch):
    envs = make("CartPole-v1", 70, seed=0)
    buffer = rlcore.ReplayBuffer(999, envs.spec, fields={"round": rlcore.Field((), np.int64)})
    collector = rlcore.Collector(rlcore.DQN(envs.spec).policy, envs, buffer)
    monkeypatch.setattr(rlcore.policies.NetworkPolicy, "act", None)
    for number in (1, 2):
        collector.collect(steps=140, tags={"round": number})
    assert np.bincount(next(buffer.epoch(999))["round"]).tolist() == [0, 140, 140]

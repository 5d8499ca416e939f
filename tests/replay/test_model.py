"""Every combination of features against plain lists."""

import dataclasses

import numpy as np
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlcore

STREAMS, GAMMA = 3, 0.5


@dataclasses.dataclass
class Episode:
    """Observation i has the number start + i, and so have the reward, field and state of step i."""

    start: int
    steps: int = 0
    terminated: bool = False
    ended: bool = False

    def obs(self, index, frames):
        # Padded with values that only this episode's first observation has.
        stack = [
            self.start + i if i >= 0 else -self.start + i
            for i in range(index - frames + 1, index + 1)
        ]
        return {"number": self.start + index, "stack": stack}

    def grow(self, frames, event):
        number, self.steps = self.start + self.steps, self.steps + 1
        self.terminated, self.ended = event == "T", event in "Tt"
        return {
            "obs": self.obs(self.steps - 1, frames),
            "next_obs": self.obs(self.steps, frames),
            "action": number % 5,
            "reward": number,
            "terminated": event == "T",
            "truncated": event == "t",
            "mark": number,
        }

    def window(self, first, end, n_step):
        """The reward, the discount and the successor's index of the window from step `first`."""
        end = min(first + n_step, end)
        reward = sum((self.start + i) * GAMMA ** (i - first) for i in range(first, end))
        return reward, 0 if self.terminated and end == self.steps else GAMMA ** (end - first), end


def plain(nest):
    return rlcore.data.nest.map_leaves(
        np.ndarray.tolist, rlcore.data.nest.map_leaves(np.asarray, nest)
    )


def play(buffer, frames, events, reload):
    """Streams step unevenly, terminate (T), truncate (t) and jump (j); the last adds episodes."""
    episodes, current = [], {}
    for stream, event in events:
        if event == "s":
            buffer = reload(buffer)
            continue
        if stream not in current or current[stream].ended or event == "j":
            current.get(stream, Episode(0)).ended = True
            episodes.append(Episode(1000 * (len(episodes) + 1)))
            current[stream] = episodes[-1]
        steps = [
            current[stream].grow(frames, e)
            for e in (("..." + event) if stream == STREAMS else event)
        ]
        if buffer.sequences:
            steps = [step | {"state": (step["reward"],)} for step in steps]
        if stream == STREAMS:
            buffer.add_episode(rlcore.data.nest.map_leaves(lambda *rows: np.array(rows), *steps))
            current[stream].ended = True
        else:
            buffer.add(**steps[0], ids=[stream])
    return buffer, {episode.start: episode for episode in episodes}


def check_step(row, episode, index, frames, n_step, overwritten):
    last = int(row.next_obs["number"]) - episode.start
    # A stream that was lapped starts a new chain, at which windows stop.
    reward, discount, end = episode.window(index, last if overwritten else episode.steps, n_step)
    assert last > index
    assert (plain(row.obs), plain(row.next_obs)) == (
        episode.obs(index, frames),
        episode.obs(end, frames),
    )
    assert (row.reward, row.discount, row.terminated) == (reward, discount, discount == 0)
    assert (row.action, row.mark) == ((episode.start + index) % 5, episode.start + index)


def check_sequence(row, episode, index, frames, n_step, overwritten, sequences):
    trained, end = index + row.burn_in, index + row.length
    assert row.burn_in < row.length <= row.burn_in + sequences.length
    if not overwritten:
        assert trained % sequences.stride == 0
        assert (row.burn_in, end) == (
            min(sequences.burn_in, trained),
            min(trained + sequences.length, episode.steps),
        )
    assert row.state == (episode.start + index,)
    assert row.terminated == (episode.terminated and end == episode.steps)
    for at in range(sequences.burn_in + sequences.length + 1):
        assert plain(rlcore.data.nest.take(row.obs, at)) == episode.obs(
            min(index + at, end), frames
        )
    for at in range(row.length):
        reward, discount, successor = episode.window(index + at, end, n_step)
        assert (row.reward[at], row.discount[at], row.next_index[at]) == (
            reward,
            discount,
            successor - index,
        )
        assert (row.action[at], row.mark[at]) == (
            (episode.start + index + at) % 5,
            episode.start + index + at,
        )
    assert not row.reward[row.length :].any()
    assert not row.discount[row.length :].any()


sequence_settings = st.integers(1, 4).flatmap(
    lambda length: st.builds(
        rlcore.Sequences,
        st.just(length),
        st.integers(0, 4),
        st.integers(1, length),
        st.just((np.zeros(1),)),
    )
)


@settings(max_examples=600)
@given(
    capacity=st.integers(1, 12) | st.just(999),
    n_step=st.integers(1, 4),
    frames=st.integers(1, 4),
    sampler=st.sampled_from([None, rlcore.Prioritized(), rlcore.Prioritized(normalize="buffer")]),
    sequences=st.none() | sequence_settings,
    events=st.lists(
        st.tuples(st.integers(0, STREAMS), st.sampled_from("..........Ttjs")),
        min_size=20,
        max_size=70,
    ),
)
def test_it_agrees_with_lists(
    capacity, n_step, frames, sampler, sequences, events, tmp_path_factory
):
    def reload(buffer):
        path = tmp_path_factory.getbasetemp() / "model.replay"
        buffer.save(path)
        return rlcore.ReplayBuffer.load(path)

    number = spaces.Box(-(2**40), 2**40, (), np.int64)
    space = spaces.Dict(number=number, stack=spaces.Box(-(2**30), 2**30, (frames,), np.int32))
    roomy = capacity == 999
    capacity += STREAMS * (sequences.burn_in + sequences.length) - 1 if sequences else 0
    buffer = rlcore.ReplayBuffer(
        capacity,
        rlcore.Spec(space, spaces.Discrete(5), STREAMS),
        n_step=n_step,
        gamma=GAMMA,
        sampler=sampler,
        sequences=sequences,
        frame_stack={"stack": frames},
        fields={"mark": rlcore.Field(dtype=np.int32)},
        seed=0,
    )
    buffer, episodes = play(buffer, frames, events, reload)

    covered, keys = set(), set()
    for batch in buffer.epoch(16):
        keys |= set(batch.key)
        for row in map(batch.__getitem__, range(len(batch))):
            first = int(np.ravel(row.obs["number"])[0])
            arguments = row, episodes[first // 1000 * 1000], first % 1000, frames, n_step, not roomy
            if sequences:
                check_sequence(*arguments, sequences)
                covered |= set(range(first + row.burn_in, first + row.length))
            else:
                check_step(*arguments)
                covered.add(first)

    assert len(buffer) <= capacity
    if keys:
        assert set(buffer.sample(40 * len(keys)).key) == keys
        newest = sorted(keys)[-3:]
        assert set(
            buffer.sample(200, recent=3 * (sequences.stride if sequences else 1)).key
        ) == set(newest)
    if not sequences:
        assert len(covered) == len(buffer) >= min(len(episodes), 1)
    if roomy:
        done = [episode for episode in episodes.values() if episode.ended or not sequences]
        assert covered >= {episode.start + i for episode in done for i in range(episode.steps)}
        assert len(buffer) == sum(episode.steps for episode in episodes.values())
    for stored in buffer.episodes():
        episode = episodes[stored.obs["number"][0]]
        assert (episode.ended, stored.terminated[-1]) == (True, episode.terminated)
        assert len(stored) == episode.steps
        assert stored.next_obs["stack"].tolist() == [
            episode.obs(i + 1, frames)["stack"] for i in range(len(stored))
        ]
    if roomy:
        assert len(list(buffer.episodes())) == sum(episode.ended for episode in episodes.values())

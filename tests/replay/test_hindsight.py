import multiprocessing

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import Hindsight, ReplayBuffer

GAMMA = 0.5


def spec(streams=1, shape=(2,)):
    box = spaces.Box(-np.inf, np.inf, shape)
    goals = spaces.Dict({"achieved_goal": box, "desired_goal": box})
    return rlcore.Spec(goals, spaces.Discrete(2), streams)


def reached(achieved, desired, info):
    return (achieved == desired).all(-1)


def sparse(achieved, desired, info):
    return reached(achieved, desired, info) - 1.0


def add(buffer, path, goal=-1, *, episode=0, ended=False, reward=sparse, **more):
    """One episode through the places in `path`. A goal is (episode, place)."""
    places = np.array([[episode, place] for place in path], np.float32)
    goals = np.tile(np.float32([episode, goal]), (len(path) - 1, 1))
    last = np.arange(len(goals)) == len(goals) - 1
    steps = {
        "obs": {"achieved_goal": places[:-1], "desired_goal": goals},
        "next_obs": {"achieved_goal": places[1:], "desired_goal": goals},
        "action": np.zeros(len(goals), int),
        "reward": np.array([reward(*pair, {}) for pair in zip(places[1:], goals, strict=True)]),
        "terminated": last & ended,
        "truncated": last & (not ended),
    }
    buffer.add_episode(steps | more)


def outcomes(buffer, episode=0):
    """Each distinct (place, goal, next place, reward, discount) among many rows of an episode."""
    batch = buffer.sample(4000)
    assert (batch.obs["desired_goal"] == batch.next_obs["desired_goal"]).all()
    assert (batch.terminated == (batch.discount == 0)).all()
    places = batch.obs["achieved_goal"], batch.obs["desired_goal"], batch.next_obs["achieved_goal"]
    rows = np.c_[*(each[:, 1] for each in places), batch.reward, batch.discount]
    return set(map(tuple, rows[places[0][:, 0] == episode].tolist()))


def buffer_of(*functions, n_step=1, **settings):
    hindsight = Hindsight(*functions or [sparse])
    return ReplayBuffer(99, spec(), n_step=n_step, gamma=GAMMA, hindsight=hindsight, **settings)


def test_four_in_five_rows_get_a_goal_drawn_evenly_from_their_future():
    buffer = buffer_of(seed=0)
    add(buffer, range(6))
    batch = buffer.sample(100_000)
    goals = batch.obs["desired_goal"][batch.obs["achieved_goal"][:, 1] == 1, 1]
    found, counts = np.unique(goals, return_counts=True)
    assert found.tolist() == [-1, 2, 3, 4, 5]
    np.testing.assert_allclose(counts / len(goals), 0.2, atol=0.01)


def test_a_window_has_every_reward_relabelled_and_is_cut_at_a_new_termination():
    fields = {"next_place": rlcore.Field()}
    going_on, ending = (buffer_of(sparse, f, n_step=3, fields=fields) for f in (None, reached))
    for buffer in (going_on, ending):
        add(buffer, range(5), next_place=np.arange(1, 5))
        batch = buffer.sample(500)
        assert (batch.next_place == batch.next_obs["achieved_goal"][:, 1]).all()
    beyond = {(0, -1, 3, -1.75, 0.125), (0, 4, 3, -1.75, 0.125)}
    assert {row for row in outcomes(going_on) if row[0] == 0} == beyond | {
        *((0, 1, 3, -0.75, 0.125), (0, 2, 3, -1.25, 0.125), (0, 3, 3, -1.5, 0.125))
    }
    assert {row for row in outcomes(ending) if row[0] == 0} == beyond | {
        *((0, 1, 1, 0, 0), (0, 2, 2, -1, 0), (0, 3, 3, -1.5, 0))
    }
    assert {row for row in outcomes(going_on) if row[0] == 3} == {
        *((3, -1, 4, -1, 0.5), (3, 4, 4, 0, 0.5))
    }


@pytest.mark.parametrize("terminated", [reached, None], ids=["by function", "as real successes"])
def test_a_relabelled_success_ends_its_episode(terminated):
    buffer = buffer_of(sparse, terminated, n_step=2)
    add(buffer, [0, 1, 2], goal=2, ended=True)
    add(buffer, [0, 1, 2], episode=1, ended=True)
    assert outcomes(buffer) == {(0, 1, 1, 0, 0), (0, 2, 2, -1, 0), (1, 2, 2, 0, 0)}
    assert (1, -1, 2, -1, 0) in outcomes(buffer, 1)


def test_a_termination_that_only_the_old_goal_caused_does_not_stop_the_bootstrap():
    def home(achieved, desired, info):
        return desired[..., 1] == achieved[..., 1] + 10

    buffer = buffer_of(sparse, home, n_step=2)
    add(buffer, [0, 1, 2], goal=12, ended=True)
    add(buffer, [0, 1, 2], episode=1, ended=True)
    assert {row for row in outcomes(buffer) if row[0] == 0} == {
        *((0, 12, 2, -1.5, 0), (0, 1, 2, -0.5, 0.25), (0, 2, 2, -1, 0.25))
    }
    assert (0, 1, 2, -0.5, 0) in outcomes(buffer, 1)


def test_successes_go_on_where_the_real_ones_do():
    buffer = buffer_of()
    add(buffer, [0, 1, 1], goal=1, ended=True)
    add(buffer, [0, 1, 2], episode=1)
    assert (0, 1, 1, 0, 0.5) in outcomes(buffer, 1)


def test_a_dense_reward_ends_as_near_as_real_successes_have():
    def dense(achieved, desired, info):
        return -abs(achieved - desired).sum(-1)

    buffer = buffer_of(dense)
    add(buffer, [0, 5, 9], goal=10, ended=True, reward=dense)
    add(buffer, [0, 1, 2, 8], episode=1, goal=50, reward=dense)
    assert {(0, 2, 1, -1, 0), (0, 8, 1, -7, 0.5)} <= outcomes(buffer, 1)


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize("sampler", [None, rlcore.Prioritized()])
def test_goals_are_all_and_only_the_stored_future_of_the_same_episode(frames, sampler):
    rng, shape = np.random.default_rng(0), (frames, 2) if frames > 1 else (2,)
    settings = {"frame_stack": frames, "sampler": sampler, "n_step": 2, "seed": 0}
    buffer = ReplayBuffer(40, spec(3, shape), hindsight=Hindsight(sparse), **settings)
    episodes, lengths, seen = [0, 1, 2], [0, 0, 0], 0

    def obs(episode, step):
        stack = [[episode, max(step - back, 0)] for back in reversed(range(frames))]
        achieved = np.float32(stack).reshape(shape)
        return {"achieved_goal": achieved, "desired_goal": np.full(shape, -1, np.float32)}

    for turn in range(1500):
        # One stream never ends, and one is so slow that it is lapped.
        stream = int(rng.choice(3, p=[0.5, 0.47, 0.03]))
        episode, ends = episodes[stream], stream == 1 and rng.random() < 0.2
        step = {"obs": obs(episode, lengths[episode]), "action": 0, "reward": -1.0}
        lengths[episode] += 1
        step |= {"next_obs": obs(episode, lengths[episode]), "terminated": False}
        buffer.add(**step, truncated=ends and turn % 2 == 0, ids=[stream])
        if ends:
            episodes[stream] = len(lengths)
            lengths.append(0)
        if rng.random() < (0.5 if turn < 1000 else 0.01):
            batch = buffer.sample(8000 if turn % 50 == 0 else 100)
            assert (batch.obs["desired_goal"] == batch.next_obs["desired_goal"]).all()
            place, goal = (each.reshape(-1, frames, 2) for each in batch.obs.values())
            assert (goal == goal[:, :1]).all()
            drawn = {row for row in map(tuple, np.c_[place[:, -1], goal[:, 0]]) if row[2] >= 0}
            allowed = set()
            for chain in buffer.episodes(partial=True):
                places = chain.next_obs["achieved_goal"].reshape(-1, frames, 2)[:, -1].tolist()
                allowed |= {(e, t - 1, *g) for i, (e, t) in enumerate(places) for g in places[i:]}
            assert drawn <= allowed
            if len(batch) > 100:
                assert len(drawn) > 0.97 * len(allowed)
                seen += 1
    assert seen > 3


@pytest.mark.parametrize(
    "reward",
    [
        lambda a, d, info: 0 if np.array_equal(a, d) else -1,
        lambda a, d, info: -float(np.linalg.norm(a - d) > 0),
        lambda a, d, info: -1.0 * (a[0] != d[0] or a[1] != d[1]),
        lambda a, d, info: (a == d).all(0) - 1.0,
        lambda a, d, info: (a == d).all(1, keepdims=True) - 1.0,
        lambda a, d, info: -1.0 * np.subtract(a, d, out=d).any(-1),
    ],
)
def test_a_function_for_one_step_or_only_for_batches_gives_the_same(reward):
    ours, expected = buffer_of(reward, seed=0), buffer_of(seed=0)
    for buffer in (ours, expected):
        add(buffer, [0, 1, 2])
    for size in (2, 1, 50):
        np.testing.assert_equal(vars(ours.sample(size)), vars(expected.sample(size)))


@pytest.mark.parametrize(
    ("functions", "why"),
    [
        ([lambda a, d, info: 10 * sparse(a, d, info)], "gives -10 for a step whose reward was -1"),
        ([lambda a, d, info: info["cost"]], r"KeyError\('cost'\).*empty info"),
        ([sparse, lambda a, d, info: True], "ends a step that the env did not end"),
        ([lambda a, d, info: np.where(reached(a, d, info), np.inf, -1)], "gave inf"),
    ],
)
def test_functions_that_do_not_give_the_real_steps_are_refused_or_dropped(functions, why, caplog):
    strict = buffer_of(*functions)
    lenient = ReplayBuffer(9, spec(), gamma=GAMMA, hindsight=Hindsight(*functions, strict=False))
    for buffer in (strict, lenient):
        add(buffer, [0, 1])
    for _ in range(2):
        with pytest.raises(ValueError, match=why):
            strict.sample(99)
        assert outcomes(lenient) == {(0, -1, 1, -1, 0.5)}
    assert caplog.text.count("hindsight is off") == 1


@pytest.mark.parametrize(
    "same",
    [np.array_equal, lambda a, d: isinstance(a, np.ndarray) and str(a) == str(d)],
)
def test_a_termination_for_one_step_is_asked_again_once_it_stops_being_constant(same):
    episodic = []
    buffer = buffer_of(sparse, lambda a, d, info: bool(episodic) and same(a, d))
    add(buffer, [0, 1])
    assert (0, 1, 1, 0, 0.5) in outcomes(buffer)
    episodic.append(True)
    assert (0, 1, 1, 0, 0) in outcomes(buffer)


def test_one_late_step_that_differs_is_noticed_but_rounding_is_not():
    def near(achieved, desired, info):
        return 1.0 * (abs(achieved - desired)[..., 1] <= 0.1)

    buffer = buffer_of(near)
    add(buffer, [0, 0.1], goal=0.2, reward=lambda *_: 1.0)
    add(buffer, [0, 0.1], goal=0.2, reward=lambda *_: 0.0)
    buffer.sample(1)
    add(buffer, [0, 1], goal=1, reward=lambda *_: 5.0)
    add(buffer, range(9), reward=near)
    with pytest.raises(ValueError, match="gives 1 for a step whose reward was 5"):
        buffer.sample(1)


def test_a_saved_buffer_goes_on_alike_and_asks_for_its_functions(tmp_path):
    buffer, path = buffer_of(n_step=2, sampler=rlcore.Prioritized()), tmp_path / "buffer"
    add(buffer, [0, 1], goal=1, ended=True)
    for episode in range(1, 30):
        buffer.sample(1)
        add(buffer, range(9), episode=episode)
    buffer.save(path)
    used = buffer_of(n_step=2, sampler=rlcore.Prioritized())
    add(used, range(50))
    used.sample(1)
    used.restore(path)
    expected = buffer.sample(99)
    assert expected.terminated.any()
    for other in (ReplayBuffer.load(path, hindsight=buffer.hindsight), used):
        np.testing.assert_equal(vars(other.sample(99)), vars(expected))
    with pytest.raises(ValueError, match="pass hindsight="):
        ReplayBuffer.load(path)
    for real in (ReplayBuffer.load(path, hindsight=False), rlcore.datasets.from_file(path)):
        assert (real.sample(99).obs["desired_goal"][:, 1] == -1).all()


def test_epochs_mixes_and_reused_arrays_are_relabelled_but_episodes_are_not():
    buffer = buffer_of(seed=0)
    add(buffer, range(50))
    first, again = (next(buffer.epoch(64, seed=1)) for _ in range(2))
    np.testing.assert_equal(vars(first), vars(again))
    reused, mixed = buffer.sample(49, out=buffer.sample(49)), rlcore.Mix([buffer], [1]).sample(49)
    for batch in (first, reused, mixed):
        assert (batch.obs["desired_goal"][:, 1] > 0).mean() > 0.5
    assert (next(buffer.episodes()).obs["desired_goal"][:, 1] == -1).all()


def relabels(buffer):
    assert (0, 1, 1, 0, 0.5) in outcomes(buffer)


def test_a_buffer_keeps_its_hindsight_in_another_process():
    buffer = buffer_of(lambda *given: sparse(*given))
    add(buffer, [0, 1])
    process = multiprocessing.get_context("spawn").Process(target=relabels, args=(buffer,))
    process.start()
    process.join()
    assert process.exitcode == 0


def test_what_hindsight_cannot_take_is_refused_by_name():
    flat = rlcore.Spec(spaces.Box(0, 1), spaces.Discrete(2))
    with pytest.raises(ValueError, match="not a Dict with achieved_goal and desired_goal"):
        ReplayBuffer(9, flat, hindsight=Hindsight(sparse))
    with pytest.raises(TypeError, match=r"expected Hindsight\(env.compute_reward\)"):
        ReplayBuffer(9, spec(), hindsight=4)
    with pytest.raises(TypeError, match="compute_reward is 4"):
        Hindsight(4)
    with pytest.raises(ValueError, match="sequences"):
        buffer_of(sequences=rlcore.Sequences(2))

import multiprocessing
import pickle
import random
import threading
import time

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from tests.processes import PATIENCE, eventually

WIDE = spaces.Box(0, 2**50, (2, 300), np.int64)
STREAMS = 4


def shared(**settings):
    spec = rlcore.Spec(WIDE, spaces.Box(0, 2**50, (9,), np.int64), STREAMS)
    fields = {"mark": rlcore.Field((9,), np.int64)}
    return rlcore.ReplayBuffer(300, spec, sampler=rlcore.Prioritized(), fields=fields, **settings)


def write(buffer, stream, count):
    """Puts a serial number in every field; the observation is a stack of it and the one before."""
    for serial in range(1, count + 1):
        obs = np.repeat([[serial - 1], [serial]], 300, 1)
        state = np.full(9, serial) if buffer.sequences else None
        buffer.add(
            obs=obs,
            action=[serial] * 9,
            reward=serial % 1000,
            mark=[serial] * 9,
            next_obs=obs + 1,
            terminated=serial % 7 == 0,
            truncated=False,
            ids=[stream],
            state=state,
        )


def read(buffer, count):
    for _ in range(count):
        batch = buffer.sample(16)
        if buffer.sequences:
            assert (batch.state == batch.action[:, 0]).all()
            real = np.arange(batch.action.shape[1]) < batch.length[:, None]
            assert (batch.action[..., 0] == batch.action[:, :1, 0] + np.arange(real.shape[1]))[
                real
            ].all()
            obs, next_obs, action, mark, reward = (
                x[real]
                for x in (
                    batch.obs[:, :-1],
                    batch.obs[:, 1:],
                    batch.action,
                    batch.mark,
                    batch.reward,
                )
            )
        else:
            obs, next_obs, action, mark, reward = (
                batch.obs,
                batch.next_obs,
                batch.action,
                batch.mark,
                batch.reward,
            )
        serial = action[:, :1]
        for field in (obs[:, 0] + 1, obs[:, 1], next_obs[:, 0], next_obs[:, 1] - 1, action, mark):
            assert (field == serial).all()
        assert (reward == serial[:, 0] % 1000).all()
        buffer.update_priorities(batch.key, 10 ** np.random.uniform(-3, 3, 16))


def leaves_and_total(buffer):
    masses = []
    buffer._core.save(lambda counters, sections: masses.append(np.frombuffer(bytes(sections[2]))))
    return masses[0], buffer.counts()


def write_then_silence_the_first_row(buffer):
    write(buffer, 1, 2)
    batch = buffer.sample(99)
    buffer.update_priorities(batch.key, np.where(batch.reward == 1, 0, 1e12))


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_it_is_the_same_buffer_and_tree_in_another_process(method, tmp_path):
    buffer = shared(backing=tmp_path if method == "spawn" else None)
    process = multiprocessing.get_context(method).Process(
        target=write_then_silence_the_first_row, args=(buffer,)
    )
    process.start()
    process.join()
    assert (process.exitcode, len(buffer), set(buffer.sample(99).reward)) == (0, 2, {2})


def test_it_can_be_given_to_a_pool_of_processes_but_not_pickled():
    buffer = shared()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.starmap(write, [(buffer, stream, 5) for stream in range(STREAMS)])
    assert len(buffer) == 5 * STREAMS
    with pytest.raises(TypeError, match="save and load"):
        pickle.dumps(buffer)


@pytest.mark.parametrize("sequences", [False, True])
def test_kills_at_random_moments_tear_no_row_and_block_nobody(sequences, run_lightly):
    run_lightly(kill_writers_and_a_reader, sequences)


def kill_writers_and_a_reader(sequences):
    windows = rlcore.Sequences(3, 2, 2, np.zeros((1, 9), np.int64))
    settings = {"frame_stack": 2, "sequences": windows} if sequences else {}
    buffer, context, rng = shared(**settings), multiprocessing.get_context("fork"), random.Random(0)
    write(buffer, 0, 20)

    def start(index):
        job = (write, (buffer, index, 10**9)) if index < 2 else (read, (buffer, 10**9))
        process = context.Process(target=job[0], args=job[1], daemon=True)
        process.start()
        return process

    processes = [start(index) for index in range(3)]
    try:
        for _ in range(200):
            time.sleep(rng.uniform(0, 0.008))
            index = rng.randrange(3)
            processes[index].kill()
            processes[index].join()
            assert processes[index].exitcode == -9
            read(buffer, 2)
            processes[index] = start(index)
    finally:
        for process in processes:
            process.kill()
            process.join()
    masses, counts = leaves_and_total(buffer)
    assert counts.added > 1000
    assert counts.total_mass == pytest.approx(masses.sum(), rel=1e-12)
    assert counts.items == np.count_nonzero(masses) == sum(map(len, buffer.epoch(99)))


def test_a_lock_holder_that_dies_is_repaired_after():
    buffer, context = shared(), multiprocessing.get_context("fork")
    write(buffer, 0, 3)
    holding = context.Event()

    def spoil_and_wait(counters, sections):
        np.frombuffer(sections[2])[:2] = 0
        holding.set()
        time.sleep(PATIENCE)

    process = context.Process(target=buffer._core.save, args=(spoil_and_wait,))
    process.start()
    holding.wait()
    threading.Timer(0.1, process.kill).start()
    assert set(buffer.sample(200).reward) == {1, 2, 3}
    process.join()


@pytest.mark.parametrize("fast", ["writer", "sampler"])
def test_a_rate_limit_holds_the_ratio_whichever_side_is_faster(fast):
    buffer = shared(rate_limit=rlcore.RateLimit(4, warm_up=10, slack=5, timeout=PATIENCE))
    counts = buffer.counts
    job = (write, (buffer, 0, 10**9)) if fast == "writer" else (read, (buffer, 10**9))
    process = multiprocessing.get_context("fork").Process(target=job[0], args=job[1], daemon=True)
    process.start()
    if fast == "writer":
        read(buffer, 50)
        # The warm-up, 50 batches of 16 at 4 a step, the slack, and the step that used it up.
        expected, progress = 10 + 200 + 5 + 1, lambda: counts().added
    else:
        write(buffer, 0, 210)
        expected, progress = 800 + 16, lambda: counts().sampled
    assert eventually(lambda: progress() >= expected)
    time.sleep(0.1)
    assert progress() == expected
    process.kill()
    process.join()


def test_a_rate_limit_with_nobody_on_the_other_side_is_an_error():
    buffer = shared(rate_limit=rlcore.RateLimit(1, warm_up=2, slack=0, timeout=0.01))
    with pytest.raises(rlcore.Error, match=r"waited 0\.01 s .* to add steps"):
        buffer.sample(1)
    with pytest.raises(rlcore.Error, match="to sample"):
        write(buffer, 0, 9)
    assert len(buffer) == 3

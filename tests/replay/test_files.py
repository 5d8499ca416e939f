import contextlib
import json
import multiprocessing
import random
import struct
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import ReplayBuffer
from rlcore.data import as_json
from tests.replay.helpers import SCALARS, add

STORED = Path(__file__).parents[1] / "stored"


def everything(steps=30):
    """A buffer with every feature, which has wrapped and has open episodes."""
    spec = rlcore.Spec(
        spaces.Dict(stack=spaces.Box(0, 99, (2,), np.uint8), at=spaces.Discrete(99)),
        spaces.Box(-1, 1, (1,)),
        2,
    )
    buffer = ReplayBuffer(
        40,
        spec,
        n_step=2,
        gamma=0.5,
        sampler=rlcore.Prioritized(beta_steps=100),
        sequences=rlcore.Sequences(3, 1, 2, state=(np.zeros((1, 2), np.float32),)),
        frame_stack={"stack": 2},
        fields={"mark": rlcore.Field((), np.float16, np.nan)},
        seed=0,
    )
    for t in range(steps):
        go_on(buffer, t)
    return buffer


def go_on(buffer, t):
    obs, next_obs = ({"stack": [[at, at + 1]] * 2, "at": [at] * 2} for at in (t, t + 1))
    buffer.add(
        obs=obs,
        next_obs=next_obs,
        action=[[0.5], [-0.5]],
        reward=[t, -t],
        terminated=[t % 7 == 6, False],
        truncated=[False, t % 11 == 10],
        state=([[t, 0], [t, 1]],),
        mark=[t, t],
        priorities=[t, 1],
    )


def assert_same_future(first, second):
    for t in range(30, 60):
        batches = []
        for buffer in (first, second):
            go_on(buffer, t)
            batches.append(dict(buffer.sample(5).items()))
            buffer.update_priorities(batches[-1]["key"], np.arange(5))
        np.testing.assert_equal(*batches)
    assert (len(first), first.interruptions) == (len(second), 0)


@pytest.mark.parametrize("in_file", [False, True])
def test_a_loaded_buffer_goes_on_with_the_same_samples(in_file, tmp_path):
    buffer = everything()
    buffer.save(tmp_path / "new folder" / "buffer")
    assert_same_future(
        buffer,
        ReplayBuffer.load(
            tmp_path / "new folder" / "buffer", backing=tmp_path if in_file else None
        ),
    )
    assert [path.name for path in tmp_path.rglob("*")] == ["new folder", "buffer"]


def test_a_file_of_format_version_1_opens_whole():
    assert_same_future(everything(), ReplayBuffer.load(STORED / "version-1.replay"))


def test_every_kind_of_space_survives_json():
    space = spaces.Dict(
        [
            (
                "z",
                spaces.Tuple(
                    [
                        spaces.Discrete(3, start=-1),
                        spaces.MultiBinary([2, 2]),
                        spaces.MultiBinary(3),
                    ]
                ),
            ),
            ("a", spaces.MultiDiscrete([[2, 3]], np.int16, start=[[0, -5]])),
            ("b", spaces.Box(np.float32([-np.inf, 0.1]), np.float32([1, np.inf]))),
            ("c", spaces.Box(0, 2**64 - 1, (), np.uint64)),
            ("d", spaces.Box(0, 1, (2,), np.bool_)),
        ]
    )
    spec = rlcore.Spec(space, space, 3)
    restored = as_json.to_spec(json.loads(json.dumps(as_json.from_spec(spec), allow_nan=False)))
    assert (restored, list(restored.action_space)) == (spec, list(space))


def test_every_cut_and_every_flipped_bit_is_a_clear_error(tmp_path):
    path, rng = tmp_path / "buffer", random.Random(0)
    whole = (STORED / "version-1.replay").read_bytes()
    for at in range(len(whole)):
        flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
        for damaged in (whole[:at], flipped):
            path.write_bytes(damaged)
            with pytest.raises(rlcore.Error, match=r"buffer is (damaged|not a file that)"):
                ReplayBuffer.load(path)


def rewritten(path, change_header=lambda header: None, change_data=lambda data: None):
    """The stored file, changed and given checksums to match."""
    whole = (STORED / "version-1.replay").read_bytes()
    (length,) = struct.unpack_from("<Q", whole, 16)
    header, data = json.loads(whole[28 : 28 + length]), bytearray(whole[28 + length : -4])
    change_header(header)
    change_data(data)
    text = json.dumps(header).encode()
    path.write_bytes(
        whole[:16]
        + struct.pack("<QI", len(text), zlib.crc32(text))
        + text
        + data
        + struct.pack("<I", zlib.crc32(data))
    )
    return path


def test_a_forged_file_is_refused_or_harmless(tmp_path):
    rng, refused = random.Random(0), 0

    def forge(data):
        data[rng.randrange(len(data) // 4) * 4 + rng.choice([0, 0, 3])] = rng.choice(
            [0, 1, rng.randrange(256)]
        )

    for _ in range(3000):
        try:
            buffer = ReplayBuffer.load(rewritten(tmp_path / "buffer", change_data=forge))
        except rlcore.Error:
            refused += 1
            continue
        list(buffer.episodes(partial=True))
        for t in range(30, 55):
            buffer.sample(8)
            with contextlib.suppress(ValueError):
                go_on(buffer, t)
    assert 300 < refused < 3000


def test_a_newer_format_and_a_buffer_too_large_are_refused_by_name(tmp_path):
    with pytest.raises(rlcore.Error, match=r"format version 2.*upgrade"):
        ReplayBuffer.load(rewritten(tmp_path / "buffer", lambda header: header.update(version=2)))
    spec = rlcore.Spec(spaces.Box(0, 255, (1000, 1000), np.uint8), spaces.Discrete(2))
    large = {"capacity": 10**9, "spec": as_json.from_spec(spec), "frame_stack": 1}
    path = rewritten(tmp_path / "buffer", lambda header: header["settings"].update(large))
    for backing in (None, tmp_path):
        with pytest.raises(rlcore.Error, match=r"needs 1,000,\d+,\d+,\d+,\d+ bytes"):
            ReplayBuffer.load(path, backing=backing)


def test_kills_during_a_save_leave_a_file_that_loads(run_lightly):
    run_lightly(kill_savers)


def kill_savers():
    path, rng = Path("buffer"), random.Random(0)
    buffer = ReplayBuffer(
        5000, rlcore.Spec(spaces.Box(0, 2**40, (99,), np.int64), SCALARS.action_space)
    )
    for obs in range(4000):
        add(buffer, np.full(99, obs), np.full(99, obs + 1))
    buffer.save(path)

    def save_for_ever():
        while True:
            buffer.save(path)

    interrupted = 0
    for _ in range(50):
        savers = [
            multiprocessing.get_context("fork").Process(target=save_for_ever) for _ in range(2)
        ]
        for saver in savers:
            saver.start()
        time.sleep(rng.uniform(0.005, 0.04))
        for saver in savers:
            saver.kill()
            saver.join()
            assert saver.exitcode == -9
        interrupted += Path(".buffer.partial").exists()
        assert len(ReplayBuffer.load(path)) == 4000
    buffer.save(path)
    assert interrupted > 0
    assert list(Path().glob("*buffer*")) == [path]


def test_a_failed_write_names_the_file_and_keeps_the_earlier_one(run_script):
    out = run_script("""
        import os, resource, signal, rlcore
        from tests.replay.test_files import everything
        everything(3).save("buffer")
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        buffer = everything()
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
        try:
            buffer.save("buffer")
        except OSError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        print(len(rlcore.ReplayBuffer.load("buffer")), sorted(os.listdir()))
    """)
    assert out == "[Errno 27] File too large: 'buffer'\n6 ['buffer', 'script0.py']\n"


def test_saving_and_loading_images_takes_no_second_copy(run_script):
    out = run_script("""
        import os, numpy as np, rlcore
        from gymnasium import spaces
        from tests.replay.helpers import add

        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024

        before = peak()
        spec = rlcore.Spec(spaces.Box(0, 255, (100_000,), np.uint8), spaces.Discrete(2))
        buffer = rlcore.ReplayBuffer(2000, spec)
        image = np.ones(100_000, np.uint8)
        for _ in range(2000):
            add(buffer, image, image)
        buffer.save("buffer")
        del buffer
        print(len(rlcore.ReplayBuffer.load("buffer")), (peak() - before) / 2e8)
        os.remove("buffer")
    """)
    count, growth = out.split()
    assert count == "2000"
    assert 0.9 < float(growth) < 1.1

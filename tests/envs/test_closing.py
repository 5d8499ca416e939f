import ctypes
import os
import signal
import threading
import time

import pytest

import rlcore
from rlcore.envs import closing
from tests.processes import all_end, eventually
from tests.toys import Counter


def stall(how):
    if how == "native":
        # As in a library that resumes its wait after a signal: no Python handler ever runs.
        mutex = ctypes.create_string_buffer(64)
        for _ in range(2):
            ctypes.CDLL(None).pthread_mutex_lock(mutex)
    elif how == "lock held":
        while True:
            ctypes.PyDLL(None).sleep(1000)
    elif how == "raise":
        time.sleep(0.2)
        raise RuntimeError("the simulator broke")
    else:
        time.sleep(how)


class Writer(Counter):
    """Stalls in `step` and in `close` as it is told to, and writes a file at the end of `close`."""

    def __init__(self, path, in_step=0, in_close=0):
        super().__init__(length=1000)
        self.path, self.in_step, self.in_close = path, in_step, in_close

    def step(self, action):
        self.path.with_suffix(".stepping").touch()
        self.work()
        return super().step(action)

    def work(self):
        stall(self.in_step)

    def close(self):
        self.path.with_suffix(".closing").touch()
        stall(self.in_close)
        self.path.with_suffix(".closed").touch()


@pytest.fixture
def writers(make, tmp_path, monkeypatch):
    monkeypatch.setattr(closing, "_CALL_SECONDS", 0.3)

    def build(*settings, workers=1):
        kwargs = [{"path": tmp_path / str(i)} | each for i, each in enumerate(settings)]
        envs = make(Writer, env_kwargs=kwargs, workers=workers)
        envs.reset()
        return envs

    return build


def closed(folder):
    return sorted(int(path.stem) for path in folder.glob("*.closed"))


def send_and_wait_until_in(envs, path):
    path.with_suffix(".stepping").unlink(missing_ok=True)
    envs.send([0] * envs.num_envs)
    assert eventually(path.with_suffix(".stepping").exists)


def test_the_limit_is_for_each_env_and_not_for_its_worker(writers, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(closing, "CLOSE_SECONDS", 1.5)
    monkeypatch.setattr(closing, "_IDLE_SECONDS", 1.0)
    writers(*[{"in_close": 0.5}] * 4).close()
    assert (closed(tmp_path), caplog.text) == ([0, 1, 2, 3], "")


@pytest.mark.parametrize("how", [1000, "native"])
def test_a_close_that_hangs_is_named_and_the_others_run(
    how, writers, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(closing, "CLOSE_SECONDS", 0.5)
    envs = writers({}, {"in_close": how}, {})
    pids = envs.call("pid")
    envs.close()
    assert closed(tmp_path) == [0, 2]
    assert "env 1 has not closed after 0.5 s" in caplog.text
    assert all_end(pids)


def test_a_close_that_hangs_in_the_callers_process_is_named(monkeypatch, caplog):
    class Waits(Counter):
        def close(self):
            assert eventually(lambda: "env 1 has not closed" in caplog.text)

    monkeypatch.setattr(closing, "CLOSE_SECONDS", 0.1)
    rlcore.make([Counter, Waits], workers=0).close()


def test_ctrl_c_ends_the_wait_for_a_close(writers, tmp_path, caplog):
    def press():
        eventually((tmp_path / "0.closing").exists)
        os.kill(os.getpid(), signal.SIGINT)

    envs = writers({"in_close": 1000})
    pids = envs.call("pid")
    threading.Thread(target=press).start()
    with pytest.raises(KeyboardInterrupt):
        envs.close()
    assert "has not closed" not in caplog.text
    assert all_end(pids)


@pytest.mark.parametrize("how", [1000, "native", "lock held"])
def test_envs_beside_one_that_hangs_are_closed_without_waiting_out_the_limit(
    how, writers, tmp_path, caplog
):
    slow = {"in_close": 0.5}
    envs = writers({"in_step": how, "in_close": how}, slow, slow, {}, workers=2)
    pids = envs.call("pid")
    send_and_wait_until_in(envs, tmp_path / "0")
    envs.close()
    assert closed(tmp_path) == [1, 2, 3]
    assert "could not close env 0:" in caplog.text
    assert "has not closed after" not in caplog.text
    assert all_end(pids)


@pytest.mark.parametrize("how", [0.1, 1000, "raise"])
def test_an_env_in_the_middle_of_a_step_is_closed(how, writers, tmp_path):
    envs = writers({"in_step": how}, {})
    send_and_wait_until_in(envs, tmp_path / "0")
    envs.close()
    assert closed(tmp_path) == [0, 1]


def test_an_env_whose_steps_are_all_slow_gets_its_whole_close(writers, tmp_path, caplog):
    envs = writers({"in_step": 1.0, "in_close": 1.0})
    envs.step([0])
    send_and_wait_until_in(envs, tmp_path / "0")
    envs.close()
    assert (closed(tmp_path), caplog.text) == ([0], "")


def test_envs_are_closed_after_ctrl_c_in_a_call_that_hangs(writers, tmp_path):
    envs = writers({"in_step": 1000}, {})
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        envs.call("work")
    envs.close()
    assert closed(tmp_path) == [0, 1]

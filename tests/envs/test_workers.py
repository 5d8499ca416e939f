import gc
import os
import signal
import threading
from multiprocessing.connection import Connection

import numpy as np
import pytest

import rlcore
from rlcore.envs import worker_process
from tests.processes import all_end, held_resources
from tests.toys import Counter, Faulty, zeros

FAULTS = {
    "raise": "(?s)the simulator broke.*in _maybe_fail",
    "segfault": "killed by SIGSEGV",
    "exit": "exited with status 3",
    "sys.exit": r"SystemExit\(3\)",
}


def only_env_2(**kwargs):
    return {"workers": 2, "env_kwargs": [{}, {}, kwargs, {}, {}, {}]}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_constructor_names_the_env(fault):
    with pytest.raises(rlcore.EnvError, match=FAULTS[fault]) as caught:
        rlcore.make(Faulty, **only_env_2(fault=fault, at=0))
    assert caught.value.env_index == 2


@pytest.mark.parametrize("fault", [*FAULTS, "hang"])
def test_a_fault_in_a_step_names_the_env_and_close_still_works(fault, make):
    envs = make(Faulty, **only_env_2(fault=fault), step_timeout=1 if fault == "hang" else None)
    pids = envs.call("pid")
    envs.reset()
    for _ in range(4):
        envs.step([0] * 6)
    with pytest.raises(rlcore.EnvError, match=FAULTS.get(fault, "step_timeout=1 s")) as caught:
        envs.step([0] * 6)
    assert caught.value.env_index == 2
    envs.close()
    assert all_end(pids)


def test_envs_that_raised_can_be_reset_and_go_on(make_python):
    envs = make_python(Faulty, 4, env_kwargs={"fault": "raise", "at": 2})
    for _ in range(3):
        envs.reset()
        assert envs.step([0] * 4).obs.tolist() == [1] * 4
        with pytest.raises(rlcore.EnvError, match="the simulator broke"):
            envs.step([0] * 4)
        with pytest.raises(rlcore.Error, match=r"call reset\(\)"):
            envs.step([0] * 4)


def test_a_dead_worker_is_reported_by_every_later_call(make):
    envs = make(Counter, 2, workers=2)
    envs.reset()
    os.kill(envs.call("pid")[1], signal.SIGKILL)
    for attempt in (lambda: envs.step([0, 0]), envs.reset, lambda: envs.get_attr("level")):
        with pytest.raises(rlcore.EnvError, match="env 1: its worker was killed by SIGKILL"):
            attempt()


@pytest.mark.parametrize("fault", ["raise", "segfault", "hang"])
def test_a_restart_truncates_the_workers_episodes_and_keeps_attributes(
    fault, make, tmp_path, caplog
):
    envs = make(
        Faulty,
        **only_env_2(fault=fault, once=tmp_path / "once"),
        restarts=1,
        step_timeout=1 if fault == "hang" else None,
    )
    envs.set_attr("level", 2)
    envs.reset()
    step = [envs.step([0] * 6) for _ in range(5)][-1]
    assert step.restarted.tolist() == step.truncated.tolist() == [True] * 3 + [False] * 3
    assert (step.final_obs.tolist(), step.obs.tolist()) == ([4, 4, 4, 5, 5, 5], [0, 0, 0, 5, 5, 5])
    assert envs.step([0] * 6).obs.tolist() == [1, 1, 1, 6, 6, 6]
    assert (envs.restarts, envs.get_attr("level")) == (1, [2] * 6)
    assert "restarting a worker" in caplog.text


def test_a_restart_stores_no_invented_transition(make, tmp_path):
    envs = make(
        Faulty, env_kwargs={"fault": "exit", "at": 3, "once": tmp_path / "once"}, restarts=1
    )
    buffer = rlcore.ReplayBuffer(20, envs.spec, n_step=5, gamma=1, seed=0)
    stats = rlcore.Collector(zeros, envs, buffer).collect(steps=6)
    batch = buffer.sample(200)
    assert set(zip(batch.obs, batch.next_obs, batch.reward, strict=True)) == {
        (0, 2, 2),
        (1, 2, 1),
        (0, 3, 3),
        (1, 3, 2),
        (2, 3, 1),
    }
    assert (buffer.interruptions, len(stats.returns)) == (1, 0)


def test_restarts_run_out(make):
    envs = make(Faulty, env_kwargs={"fault": "exit", "at": 1}, restarts=2)
    envs.reset()
    assert [envs.step([0]).restarted[0] for _ in range(2)] == [True, True]
    with pytest.raises(rlcore.EnvError, match="status 3"):
        envs.step([0])


def test_a_logged_restart_does_not_keep_the_pool_alive(caplog):
    gc.collect()
    before = held_resources()
    with rlcore.make(Counter, 2, workers=1, restarts=1) as envs:
        pid = envs.call("pid")[0]
        # Stopped first, so that it dies with the call unanswered.
        os.kill(pid, signal.SIGSTOP)
        threading.Timer(0.2, os.kill, (pid, signal.SIGKILL)).start()
        assert envs.call("pid")[0] != pid
    del envs
    gc.collect()
    assert caplog.records
    assert held_resources() == before


def test_a_worker_killed_while_idle_is_replaced_by_the_next_call(make):
    envs = make(Counter, 2, workers=1, restarts=1)
    envs.reset()
    envs.step([0, 0])
    pid = envs.call("pid")[0]
    os.kill(pid, signal.SIGKILL)
    assert all_end([pid])
    assert not envs.reset([0]).restarted[0]
    step = envs.step([0, 0])
    assert (step.restarted.tolist(), step.final_obs.tolist(), step.obs.tolist()) == (
        [False, True],
        [1, 1],
        [1, 0],
    )


def test_a_slow_env_stalls_no_other(make):
    envs = make(Faulty, workers=2, env_kwargs=[{"fault": "hang", "at": 1}, {}])
    envs.reset()
    envs.send([0, 0])
    assert envs.recv(wait_num=1).ids.tolist() == [1]
    assert envs.reset([1]).obs.tolist() == [0]
    assert envs.step([0], [1]).obs.tolist() == [1]
    assert envs.recv(timeout=0.01).obs.shape == (0,)
    pids = envs.call("pid", ids=[1])
    envs.close()
    assert all_end(pids)


def test_a_long_wait_says_which_env_it_is_for(make, monkeypatch, caplog):
    monkeypatch.setattr(worker_process, "_LONG_WAIT_SECONDS", 0.01)
    envs = make(Faulty, workers=1, env_kwargs=[{}, {"fault": "hang", "at": 1}])
    envs.reset()
    envs.send([0], [1])
    while "still waiting for env 1" not in caplog.text:
        assert len(envs.recv(timeout=0.05).ids) == 0


STUCK = """
    import subprocess, rlcore
    from tests.toys import Faulty

    class Parent(Faulty):
        def spawn(self):
            return subprocess.Popen(["sleep", "1000"]).pid

    envs = rlcore.make(Parent, 2, workers=2, env_kwargs={"fault": "hang", "at": 1})
    envs.reset()
    pids = envs.call("pid") + envs.call("spawn")
    envs.send([0, 0])
    envs.recv(timeout=0.2)
    print(*pids)
"""


@pytest.mark.parametrize("ending", ["raises", "killed", "ctrl-c"])
def test_stuck_workers_and_their_children_end_with_the_parent(ending, start_script):
    parent = start_script(STUCK + ("    1 / 0" if ending == "raises" else "    envs.recv()"))
    pids = parent.stdout.readline().split()
    assert len(pids) == 4
    if ending != "raises":
        os.killpg(parent.pid, signal.SIGKILL if ending == "killed" else signal.SIGINT)
    assert all_end(pids)
    err = parent.communicate()[1]
    assert err.count("Traceback") == (ending != "killed")
    assert err.count("KeyboardInterrupt") == (ending == "ctrl-c")


def test_a_pool_can_be_used_after_ctrl_c_in_a_step_or_a_call(run_script):
    out = run_script("""
        import signal, time, rlcore
        from tests.toys import Counter

        class Slow(Counter):
            def nap(self):
                time.sleep(0.5)
                return bytes(10_000_000)

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        envs = rlcore.make(Slow, env_kwargs={"delay": 0.5})
        for slow in (lambda: envs.step([0]), lambda: envs.call("nap")):
            envs.reset()
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            try:
                slow()
                signal.pause()
            except KeyboardInterrupt:
                print(envs.get_attr("length"), envs.reset().obs)
    """)
    assert out == "[3] [0.]\n" * 2


def test_ctrl_c_while_looking_for_a_message_loses_no_worker(make, monkeypatch):
    envs = make(Counter, env_kwargs={"delay": 0.3})
    envs.reset()
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "poll", lambda *_: signal.default_int_handler(2, None))
        with pytest.raises(KeyboardInterrupt):
            envs.step([0])
    assert envs.reset().obs == 0


def test_an_env_from_a_script_without_a_main_guard_runs_in_workers(run_script):
    out = run_script("""
        import gymnasium, rlcore
        from tests.toys import Counter

        class Mine(Counter):
            def reset(self, *, seed=None, options=None):
                return super().reset(seed=seed, options={"start": 2})

        print("top")
        gymnasium.register("ByClass-v0", Mine, disable_env_checker=True)
        gymnasium.register("ByName-v0", "__main__:Mine", disable_env_checker=True)
        with rlcore.make(["ByClass-v0", "ByName-v0", lambda: gymnasium.make("ByName-v0")]) as envs:
            print(envs.reset().obs)
    """)
    assert out == "top\n[2. 2. 2.]\n"


def test_workers_have_one_maths_thread_and_the_parent_keeps_its_own(make, monkeypatch):
    class Maths(Counter):
        def threads(self):
            import torch

            np.ones((300, 300)) @ np.ones((300, 300))
            return torch.get_num_threads(), len(os.listdir("/proc/self/task"))

    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    # The other two threads wait: for the parent's death, and to close envs in an emergency.
    assert make(Maths, 2, workers=2).call("threads") == [(1, 3)] * 2
    assert os.environ["OMP_NUM_THREADS"] == "4"


def test_global_generators_are_seeded_per_worker(make):
    class Global(Counter):
        def draw(self):
            return np.random.rand()

    first, second = (make(Global, 2, workers=2, seed=0).call("draw") for _ in range(2))
    assert first == second
    assert first[0] != first[1]


def test_workers_outlive_the_thread_that_made_them_and_ignore_signals(make):
    made = []
    thread = threading.Thread(target=lambda: made.append(make(Counter)))
    thread.start()
    thread.join()
    for number in (signal.SIGINT, signal.SIGTERM):
        os.kill(made[0].call("pid")[0], number)
    made[0].reset()
    assert made[0].step([0]).obs.tolist() == [1]


def test_an_env_may_use_multiprocessing_and_is_closed(make, tmp_path):
    class Spawning(Counter):
        def total(self):
            import multiprocessing

            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply(sum, ([1, 2],))

        def close(self):
            (tmp_path / "closed").touch()

    envs = make(Spawning)
    assert envs.call("total") == [3]
    envs.close()
    assert (tmp_path / "closed").exists()


def test_a_pool_that_is_dropped_leaves_nothing():
    gc.collect()
    before = held_resources()
    envs = rlcore.make(Counter, 2, workers=2)
    pids = envs.call("pid")
    assert held_resources() > before
    del envs
    assert held_resources() == before
    assert all_end(pids)


def test_what_cannot_be_sent_to_a_worker_says_what_to_do():
    with pytest.raises(TypeError, match="pass workers=0"):
        rlcore.make(Counter, env_kwargs={"length": threading.Lock()})

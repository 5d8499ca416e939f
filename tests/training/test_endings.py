"""However a run ends, it saves what is healthy, closes, and then returns or raises."""

import os
import pickle
import signal

import pytest

import rlcore
from tests.training.helpers import Cue, checkpoint_in, score, train


def at(steps, action):
    return lambda ctx: ctx.steps == steps and action()


@pytest.mark.parametrize("learner", ["ppo", "dqn"])
def test_a_failing_env_leaves_the_learner_saved(learner, make_python, tmp_path):
    options = {"steps": 2400, "horizon": 25, "run_dir": tmp_path, "resume": True, "quiet": True}
    options |= {"warm_up": 100} if learner == "dqn" else {}
    envs = make_python(Cue, 4)
    with pytest.raises(rlcore.EnvError, match="the simulator broke") as caught:
        rlcore.train(learner, envs, callbacks=at(1200, lambda: break_down(envs)), **options)
    assert checkpoint_in(tmp_path)["context"]["env_steps"] == caught.value.run.steps == 1200
    assert rlcore.train(learner, make_python(Cue, 4), **options).steps == 2400


def break_down(envs):
    envs.apply(None, lambda env, name: setattr(env, name, True), "broken")


def test_a_failing_callback_leaves_a_run_that_resumes_exactly(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train("CartPole-v1", tmp_path, callbacks=at(500, lambda: 1 / 0))
    assert checkpoint_in(tmp_path)["context"]["env_steps"] == 500
    assert train("CartPole-v1", tmp_path).score == train("CartPole-v1").score


def test_a_failure_in_an_update_replaces_no_checkpoint(tmp_path, monkeypatch):
    def spoil():
        monkeypatch.setattr(rlcore.PPO, "update", lambda *_: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        train(folder=tmp_path, callbacks=at(500, spoil))
    assert checkpoint_in(tmp_path)["context"]["env_steps"] == 100


def test_a_failing_evaluation_is_saved_and_made_up_for(make, tmp_path):
    judge = make(Cue, 2, workers=0)
    with pytest.raises(rlcore.EnvError):
        train(
            folder=tmp_path,
            eval_env=judge,
            eval_every=300,
            callbacks=at(500, lambda: break_down(judge)),
        )
    assert checkpoint_in(tmp_path)["context"]["env_steps"] == 600
    run = train(folder=tmp_path, eval_env=make(Cue, 2, workers=0), eval_every=300)
    assert [each["steps"] for each in run.history if "evaluation" in each] == [300, 600, 800]


@pytest.mark.parametrize("every", [0, None])
def test_a_failure_in_scoring_returns_the_trained_policy(every, make, caplog):
    break_down(judge := make(Cue, 2, workers=0))
    run = train(eval_env=judge, eval_every=every)
    assert (run.score, score(run.policy)) == (None, 10)
    assert "the simulator broke" in caplog.text


def test_ctrl_c_with_no_folder_carries_the_run_so_far():
    with pytest.raises(KeyboardInterrupt) as caught:
        train(steps=10**6, callbacks=at(800, lambda: signal.raise_signal(signal.SIGINT)))
    run = pickle.loads(pickle.dumps(caught.value)).run
    assert (run.steps, run.score, score(run.policy), run.history[-1]["steps"]) == (
        800,
        None,
        10,
        800,
    )


STUCK = """
    import os, rlcore
    from tests.training.helpers import Cue, train

    class Closing(Cue):
        def close(self):
            open(f"closed-{{self.pay}}", "w").close()

    make = lambda pay: rlcore.make(Closing, 2, workers={workers}, env_kwargs={{"pay": pay}})
    envs, judge = make(1), make(2)

    def stall(ctx):
        if ctx.steps == 500:
            {stuck}.apply([0], lambda env, name: setattr(env, name, 1000), "delay")

    train(envs, "run", 10**6, eval_env=judge, eval_every=300, callbacks=stall)
"""


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("stuck", "saved_at"), [("envs", 500), ("judge", 600)])
def test_sigterm_is_answered_while_an_env_hangs(stuck, saved_at, workers, start_script, tmp_path):
    process = start_script(STUCK.format(stuck=stuck, workers=workers))
    assert process.stdout.readline() == "stuck\n"
    process.terminate()
    assert process.wait(30) == -signal.SIGTERM
    assert checkpoint_in(tmp_path / "run")["context"]["env_steps"] == saved_at
    assert score(rlcore.load(tmp_path / "run")) == 10


SIGNALLED = """
    import os, signal
    from rlcore.checkpoints.store import CheckpointStore
    from tests.training.helpers import Cue, train

    class Closing(Cue):
        def close(self):
            print("closed")

    def terminate():
        os.kill(os.getpid(), signal.SIGTERM)

    def stop(ctx):
        if ctx.steps == 500:
            terminate()
            {then}

    def pestered(self, state, write=CheckpointStore.write):
        terminate(), terminate(), write(self, state)

    train(Closing, "run", 10**6, callbacks=stop)
    print("went on")
"""


@pytest.mark.parametrize("then", ["1 / 0", "CheckpointStore.write = pestered"])
def test_sigterm_is_delivered_after_saving_and_closing(then, start_script, tmp_path):
    process = start_script(SIGNALLED.format(then=then))
    out, err = process.communicate()
    assert (process.returncode, set(out.splitlines())) == (-signal.SIGTERM, {"closed"})
    assert ("ZeroDivisionError" in err) == (then == "1 / 0")
    assert checkpoint_in(tmp_path / "run")["context"]["env_steps"] == 500


def test_the_first_process_of_a_container_ends_with_status_143(monkeypatch):
    # To that process the kernel does not deliver a signal that has no handler.
    monkeypatch.setattr(signal, "raise_signal", lambda number: None)
    with pytest.raises(SystemExit) as caught:
        train(callbacks=at(500, lambda: os.kill(os.getpid(), signal.SIGTERM)))
    assert caught.value.code == 143


def test_a_handler_of_ones_own_is_called_once_the_run_is_saved(tmp_path):
    seen = []
    usual = signal.signal(signal.SIGTERM, lambda *_: seen.append(checkpoint_in(tmp_path)))
    try:
        run = train(folder=tmp_path, callbacks=at(500, lambda: signal.raise_signal(signal.SIGTERM)))
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert [state["context"]["env_steps"] for state in seen] == [run.steps] == [500]


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    def twice():
        signal.raise_signal(signal.SIGINT), signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(folder=tmp_path, callbacks=at(500, twice))
    assert checkpoint_in(tmp_path)["context"]["env_steps"] == 100


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_gets_past_an_env_that_catches_everything(number, start_script, tmp_path):
    process = start_script("""
        import rlcore
        from tests.training.helpers import Cue, train

        class Retrying(Cue):
            def step(self, action):
                while True:
                    try:
                        return super().step(action)
                    except BaseException:
                        pass

        envs = rlcore.make(Retrying, 4, workers=0)
        stall = lambda ctx: ctx.steps == 500 and envs.set_attr("delay", 1000)
        train(envs, "run", 10**6, callbacks=stall)
    """)
    assert process.stdout.readline() == "stuck\n"
    process.send_signal(number)
    assert process.wait(30) == -number
    assert checkpoint_in(tmp_path / "run")["context"]["env_steps"] == 500

"""On real Ray, which runs only in a network namespace of its own."""

START = """
    import logging, os, signal, time
    import numpy as np, ray, rlcore
    from tests import isolation
    from tests.distributed.checks import Watch, envs_with_sound_steps
    from tests.distributed.test_actors import ON_POLICY, Q, QUICK, R2D2_QUICK, REMEMBERING, SHORT
    from tests.toys import Faulty, Gate, Numbered, Recall
"""


def test_learners_learn_resume_and_fail_clearly(run_privately):
    run_privately(
        START
        + """
    with isolation.cluster(2) as nodes:
        def train(*args, **options):
            return rlcore.train(*args, ray=nodes.address, **QUICK | options)

        handler = signal.getsignal(signal.SIGTERM)
        assert train("dqn", Gate, **Q).score == 11
        assert (ray.is_initialized(), signal.getsignal(signal.SIGTERM)) == (False, handler)
        ray.init(nodes.address)
        assert train("r2d2", Recall, **R2D2_QUICK, gamma=0.5).score == 1
        assert train("ppo", Recall, **ON_POLICY | REMEMBERING).score == 1

        for steps in (500, 1000):
            watch = Watch()
            options = {"steps": steps, "run_dir": "run", "resume": True, "callbacks": [watch]}
            run = train("dqn", Numbered, **SHORT, **options)
        assert envs_with_sound_steps(watch.buffer) >= 8
        assert len(watch.buffer) == run.steps
        assert abs(watch.ctx.updates - (run.steps - 100) / 16) < 3
        try:
            train("dqn", lambda: Faulty("raise"))
        except rlcore.EnvError as error:
            assert "the simulator broke" in str(error)
        else:
            raise AssertionError("the env's error was lost")
    """
    )


def test_a_run_outlives_an_actor_and_then_a_node(run_privately):
    result = run_privately(
        START
        + """
    with isolation.cluster(0, 2) as nodes:
        first_node, = nodes.worker_nodes
        events = []

        def sabotage(ctx, watch):
            lives = [life for _, (life, _) in sorted(watch.gather._actors._last.items())]
            if not events and len(lives) == 2 and ctx.steps > 500:
                ray.kill(watch.gather._actors._handles[0], no_restart=False)
                events.append(lives)
            elif len(events) == 1 and lives[0] != events[0][0]:
                nodes.add_node(num_cpus=2, object_store_memory=100 * 2**20)
                nodes.remove_node(first_node, allow_graceful=False)
                events.append(lives)
            elif len(events) == 2 and all(now != then for now, then in zip(lives, events[1])):
                ctx.finish()

        watch = Watch(sabotage)
        # Observations large enough to go through the object store, and be lost with its node.
        large = SHORT | {"horizon": 16, "capacity": 200_000, "steps_per_update": 64}
        options = {"ray": nodes.address, "callbacks": [watch]}
        run = rlcore.train("dqn", lambda: Numbered(0.001), **options, **large)
        print(envs_with_sound_steps(watch.buffer), len(watch.buffer) - run.steps)
    """
    )
    assert result.stdout.splitlines()[-1] == "20 0"
    assert result.stderr.count("was lost; its open episodes are truncated") >= 3


def test_memory_stays_flat_behind_a_slow_learner(run_privately):
    run_privately(
        START
        + """
    from ray._private.internal_api import get_memory_info_reply, get_state_from_address

    # Ray otherwise frees objects in batches, a second's worth at a time.
    os.environ["RAY_free_objects_period_milliseconds"] = "0"
    with isolation.cluster(2) as nodes:
        stored, resident = [], []

        def dawdle(ctx, watch):
            time.sleep(0.05)
            if ctx.updates > 10:
                stats = get_memory_info_reply(get_state_from_address(nodes.address)).store_stats
                stored.append(stats.object_store_bytes_used)
                status = dict(line.split(":", 1) for line in open("/proc/self/status"))
                resident.append(int(status["RssAnon"].split()[0]) * 1024)

        chunk = 2 * 960 * 4 * 128
        large = SHORT | {"horizon": 128, "capacity": 2000, "steps_per_update": 512, "steps": 60_000}
        rlcore.train("dqn", Numbered, ray=nodes.address, callbacks=[Watch(dawdle)], **large)
        assert chunk < max(stored) < 8 * chunk, stored
        assert resident[-1] - resident[len(resident) // 4] < 10 * chunk, resident
    """
    )


def test_seeds_and_trials_run_as_tasks(run_privately):
    run_privately("""
    import ray, rlcore
    from tests import isolation
    from tests.experiments.helpers import SMALL, FailingAt, same_weights

    with isolation.cluster(0, 1) as nodes:
        ray.init(nodes.address)
        options = SMALL | {"ray": nodes.address}
        results = rlcore.train_seeds(
            "ppo", "CartPole-v1", 2, run_dir="runs", callbacks=FailingAt(raises=0), **options
        )
        assert [each.error for each in results] == ["RuntimeError: it broke", None]
        alone = rlcore.train("ppo", "CartPole-v1", seed=1, **SMALL)
        assert same_weights(results[1].policy, alone.policy)
        tuned = rlcore.tune("ppo", "CartPole-v1", trials=2, finalists=1, seeds=1, **options)
        assert len(tuned.study.trials) == 2 and tuned.score.iqm > 0
    """)

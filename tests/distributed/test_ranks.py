"""Two learners under torchrun, which runs only in a network namespace of its own."""

import json
import shutil

import pytest

from rlcore.checkpoints.folder import numbered, read_metrics
from tests.training.helpers import checkpoint_in

TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")


def test_two_ranks_make_the_update_of_one_on_the_joined_batch(run_privately):
    run_privately(
        """
        import os
        import torch
        import rlcore
        from rlcore.compute import ranks
        from rlcore.data.batch import Rollout
        from rlcore.data.nest import take
        from tests.learners.helpers import SEQUENCES, batches, build, pool

        rank = int(os.environ["RANK"])
        for kind, env, settings in [
            (rlcore.DQN, "CartPole-v1", {}),
            (rlcore.TD3, "Pendulum-v1", {"target_noise": 0, "policy_delay": 1}),
            (rlcore.R2D2, "CartPole-v1", SEQUENCES | {"normalize_obs": False}),
            (rlcore.PPO, "CartPole-v1", {"epochs": 1, "batch_size": 999}),
        ]:
            with pool(env) as envs:
                data = batches(build(kind, envs.spec, settings), envs, 3)
            alone = build(kind, envs.spec, settings)
            expected = [alone.update(batch).metrics for batch in data]
            with ranks.joined(torch.device("cpu")):
                # Another seed on the second rank, whose weights must give way to the first's.
                shared = build(kind, envs.spec, settings, seed=rank)
                ranks.copy_from_first(shared)
                halves = [b[:, rank::2] if isinstance(b, Rollout) else b[rank::2] for b in data]
                found = [shared.update(half).metrics for half in halves]
            # The buffers have Adam's moments, which are the gradients, and the normalisers.
            torch.testing.assert_close(
                (found, dict(shared.named_buffers()), dict(shared.named_parameters())),
                (expected, dict(alone.named_buffers()), dict(alone.named_parameters())),
                rtol=1e-3,
                atol=1e-5,
            )
        """,
        *TORCHRUN,
    )


TRAIN = """
    import json, os, signal
    import rlcore

    def train(name, folder, steps, *callbacks):
        seen = []
        run = rlcore.train(
            name, "CartPole-v1", steps=steps, run_dir=folder, resume=True, seed=3, eval_episodes=5,
            callbacks=[lambda ctx: seen.append(float(ctx.batch.obs.sum())), *callbacks],
        )
        weights = [p.sum().item() for p in run.last_policy.parameters()]
        with open(f"{folder}-{steps}-{os.environ['RANK']}.json", "w") as file:
            json.dump({"same": [run.score, run.steps, weights], "own": seen[-1]}, file)
"""


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_ranks_are_one_run_that_resumes_exactly(name, run_privately, tmp_path):
    result = run_privately(
        TRAIN
        + f"""
    train({name!r}, "straight", 12_000)
    train({name!r}, "stopped", 6000)
    train({name!r}, "stopped", 12_000)
    """,
        *TORCHRUN,
    )
    straight, stopped = (
        [json.loads((tmp_path / f"{folder}-12000-{rank}.json").read_text()) for rank in (0, 1)]
        for folder in ("straight", "stopped")
    )
    assert [(each["own"], each["same"][1:]) for each in straight] == [
        (each["own"], each["same"][1:]) for each in stopped
    ]
    assert straight[0]["same"] == straight[1]["same"]
    assert straight[0]["own"] != straight[1]["own"]
    assert result.stderr.count("2 such ranks") == 3
    assert {path.name[:10] for path in (tmp_path / "straight/rank-1").iterdir()} == {
        ".lock",
        "checkpoint",
    }
    last = read_metrics(tmp_path / "straight/metrics.jsonl")[0][-1]
    assert last["steps"] == straight[0]["same"][1]


def test_a_signal_to_one_rank_saves_all_and_a_half_written_checkpoint_is_passed_over(
    run_privately, tmp_path
):
    script = (
        TRAIN
        + """
    def interrupt(ctx):
        if os.environ["RANK"] == "1" and ctx.steps == 8192:
            os.kill(os.getpid(), signal.SIGTERM)

    train("ppo", "run", 20_000, interrupt)
    """
    )
    run_privately(script, *TORCHRUN, succeeds=False)
    (newest,) = numbered(tmp_path / "run").values()
    assert [path.name for path in numbered(tmp_path / "run/rank-1").values()] == [newest.name]
    shutil.copytree(newest, tmp_path / "run/checkpoint-99")
    (tmp_path / "run/checkpoint-99/state.safetensors").write_text(
        "only the first rank got this far"
    )
    assert "resumed at 8,192 steps" in run_privately(script, *TORCHRUN).stderr


def test_ranks_share_no_random_stream_and_one_may_load_a_policy(run_privately, tmp_path):
    run_privately(
        """
        import os
        import numpy as np
        import rlcore
        from tests.toys import Match

        class Noted(Match):
            def reset(self, *, seed=None, options=None):
                if seed is not None:
                    for draw in (seed, np.random.rand()):
                        with open("draws", "a") as file:
                            file.write(f"{os.environ['RANK']} {draw}\\n")
                return super().reset(seed=seed)

        def load(ctx):
            if os.environ["RANK"] == "0" and os.path.exists("run/policy.safetensors"):
                rlcore.load("run")

        for steps in (100, 200):
            with rlcore.make(Noted, 2, seed=0, workers=1) as envs:
                options = {"horizon": 8, "run_dir": "run", "resume": True, "callbacks": [load]}
                rlcore.train("ppo", envs, steps=steps, seed=0, **options)
        """,
        *TORCHRUN,
    )
    lines = [line.split() for line in (tmp_path / "draws").read_text().splitlines()]
    first, second = ({draw for rank, draw in lines if rank == own} for own in "01")
    assert len(first) > 8
    assert not first & second


def test_repeated_sigterms_and_a_hung_env_on_one_rank_still_save_every_rank(
    run_privately, tmp_path
):
    script = """
        import os, signal, threading, time
        import rlcore
        from rlcore.base import resources
        from tests.training.helpers import Cue

        def pester():
            for _ in range(300):
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(0.005)

        def stall(ctx):
            if ctx.steps == 400:
                if os.environ["RANK"] == "1":
                    envs.set_attr("delay", 1000)
                threading.Timer(0.2, pester).start()

        with rlcore.make(Cue, 4) as envs:
            assert envs.workers == max(resources.usable_cores() // 2, 1)
            options = {"horizon": 10, "eval_every": 0, "callbacks": stall}
            rlcore.train("ppo", envs, steps=10**6, seed=0, run_dir="run", **options)
        """
    run_privately(script, *TORCHRUN, succeeds=False)
    for folder in ("run", "run/rank-1"):
        assert checkpoint_in(tmp_path / folder)["context"]["env_steps"] == 400

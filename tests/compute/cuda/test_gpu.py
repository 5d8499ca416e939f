"""What only a real GPU can show. `make gpu-check` runs these."""

import numpy as np
import pytest
import torch

import rlcore
from rlcore.compute.cuda.runtime import Runtime
from rlcore.compute.cuda.staging import Staging
from tests.learners.helpers import CASES, batches, build, pool

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def updated(kind, env, settings, count, **ways):
    """The results and final weights of the same updates, for each way of (device, capture)."""
    with pool(env) as envs:
        data = batches(build(kind, envs.spec, settings), envs, count)
    for device, capture in ways.values():
        learner, results = (
            build(kind, envs.spec, settings | {"capture": capture}, device=device),
            [],
        )
        for batch in data:
            learner.scale_lr(0.99**learner.updates)
            results.append(vars(learner.update(batch)))
        assert not capture or set(learner.updater.statuses.values()) == {"captured"}
        yield results, dict(learner.named_parameters())


@pytest.mark.parametrize(("kind", "env", "settings"), CASES)
def test_eager_updates_match_the_cpus(kind, env, settings):
    both = updated(kind, env, settings, 3, cpu=("cpu", False), gpu=("cuda", False))
    # By default cuDNN rounds the inputs of its products to TF32's 10 bits, and a CPU does not.
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        torch.testing.assert_close(*both, rtol=1e-3, atol=1e-4, check_device=False)


@pytest.mark.parametrize(("kind", "env", "settings"), CASES)
def test_a_hundred_captured_updates_match_eager_ones(kind, env, settings):
    both = updated(kind, env, settings, 100, eager=("cuda", False), captured=("cuda", True))
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=True):
        torch.testing.assert_close(*both, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("kind", "env", "settings"), CASES)
def test_bf16_stays_near_float32(kind, env, settings):
    (exact, _), (rough, _) = (
        next(updated(kind, env, settings | {"bf16": on}, 1, gpu=("cuda", True)))
        for on in (False, True)
    )
    torch.testing.assert_close(rough, exact, rtol=0.1, atol=0.05, check_dtype=False)


@pytest.mark.parametrize(("kind", "env", "settings"), CASES)
def test_captured_acting_matches_eager(kind, env, settings):
    def rollout(capture):
        with pool(env) as envs:
            policy = build(kind, envs.spec, settings | {"capture": capture}, device="cuda").policy
            steps = vars(rlcore.Collector(policy, envs).rollout(20))
        assert policy.graphs.status == ("captured" if capture else None)
        return steps

    torch.testing.assert_close(rollout(True), rollout(False))


@pytest.mark.parametrize("settings", [{}, {"memory": "lstm"}], ids=str)
def test_acting_in_groups_matches_eager(settings):
    def rollouts(capture):
        with pool("Pendulum-v1", 8192) as envs:
            learner = build(rlcore.PPO, envs.spec, settings | {"capture": capture}, device="cuda")
            return vars(rlcore.Collector(learner.policy, envs).rollout(10))

    torch.testing.assert_close(rollouts(True), rollouts(False), rtol=1e-2, atol=1e-2)


def test_a_graph_outlives_another_on_its_stream():
    cuda, x = Runtime(torch.device("cuda", 0)), torch.ones(4096, 640, device="cuda")
    (kept, product), dropped = (cuda.capture(lambda: x.T @ x) for _ in range(2))
    del dropped
    torch.cuda.empty_cache()
    product.zero_()
    kept()
    assert product.eq(4096).all()


def test_uploads_stay_whole_behind_a_busy_device():
    staging, results = Staging(Runtime(torch.device("cuda", 0))), []
    for number in range(50):
        staged = staging.upload(np.full(2**20, number, np.uint8))
        torch.cuda._sleep(10**6)
        results.append(staging.download(torch.stack(staged.aminmax())))
    assert [result().tolist() for result in results] == [[n, n] for n in range(50)]


@pytest.mark.parametrize(
    "options", [{}, {"capture": True}, {"capture": True, "bf16": True}], ids=str
)
@pytest.mark.parametrize(
    ("name", "env", "stop_at", "score"),
    [
        ("ppo", "CartPole-v1", 495, 475),
        ("dqn", "CartPole-v1", 495, 475),
        ("sac", "Pendulum-v1", -180, -180),
    ],
)
def test_scores_hold(name, env, stop_at, score, options):
    """The score is from fresh episodes, so on CartPole a run that stops at the bar can miss it."""
    run = rlcore.train(name, env, device="cuda", stop_at=stop_at, seed=0, quiet=True, **options)
    assert run.score >= score


@pytest.mark.parametrize("name", ["dqn", "r2d2", "ppo"])
@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")], ids="-to-".join)
def test_a_run_moves_between_devices(name, devices, tmp_path, make):
    options = {"run_dir": tmp_path, "resume": True, "quiet": True, "capture": True}
    first = rlcore.train(name, "CartPole-v1", steps=2000, device=devices[0], **options)
    loaded = rlcore.load(tmp_path, device=devices[1])
    torch.testing.assert_close(loaded.state_dict(), first.policy.state_dict(), check_device=False)
    second = rlcore.train(name, "CartPole-v1", steps=5000, device=devices[1], **options)
    assert second.history[-1]["updates"] > first.history[-1]["updates"]


def test_acting_overlaps_with_workers_and_auto_says_cuda(make, capsys):
    envs = make("CartPole-v1", 16, native=False, workers=2, seed=0)
    assert rlcore.train("ppo", envs, device="auto", stop_at=475, seed=0).score >= 450
    assert "torch on cuda:" in capsys.readouterr().err

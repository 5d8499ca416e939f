"""The path that updates and acting take on a GPU, run on the CPU under CUDA's rules."""

import copy
import dataclasses
import random

import numpy as np
import pytest
import torch

import rlcore
from rlcore import loop
from rlcore.compute import OnCuda
from rlcore.compute.cuda import runtime
from tests.compute.cuda.simulated import Simulated
from tests.learners.helpers import CASES, batches, build, pool, replay


@pytest.fixture
def switch_to_gpu(monkeypatch):
    """Learners and policies that are first used after the call take the GPU's path."""
    monkeypatch.setenv("RLCORE_KERNELS", "off")
    # Its LSTM keeps a workspace that a traced graph cannot hold.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)

    def switch():
        monkeypatch.setattr(runtime, "for_device", lambda device: cuda)
        return cuda

    cuda = Simulated()
    return switch


def updated(learner, data):
    results = []
    for batch in data:
        learner.scale_lr(0.9**learner.updates)
        results.append(vars(learner.update(batch)))
    return results, learner.state_dict()


@pytest.mark.parametrize(("kind", "env", "settings"), CASES)
def test_staged_and_captured_updates_equal_plain_ones(kind, env, settings, switch_to_gpu):
    with pool(env) as envs:
        data = batches(build(kind, envs.spec, settings), envs, 6)
    plain = updated(build(kind, envs.spec, settings), data)
    cuda = switch_to_gpu()
    for capture in (False, True):
        staged = updated(build(kind, envs.spec, settings | {"capture": capture}), data)
        torch.testing.assert_close(staged, plain)
    assert 1 <= cuda.captures <= 2


@pytest.mark.parametrize(("kind", "env", "settings"), CASES)
def test_bf16_stays_near_float32_and_keeps_float32_weights(kind, env, settings, switch_to_gpu):
    switch_to_gpu()
    with pool(env) as envs:
        data = batches(build(kind, envs.spec, settings), envs, 2)
    (exact, _), (rough, weights) = (
        updated(build(kind, envs.spec, settings | {"bf16": on}), data) for on in (False, True)
    )
    torch.testing.assert_close(rough[0], exact[0], rtol=0.1, atol=0.05, check_dtype=False)
    assert any(
        float(rough[1]["metrics"][name]) != float(value)
        for name, value in exact[1]["metrics"].items()
    )
    assert not any(getattr(value, "dtype", None) is torch.bfloat16 for value in weights.values())


def test_capturing_changes_no_state_even_if_it_fails(switch_to_gpu, monkeypatch):
    module, cuda = torch.nn.BatchNorm1d(2), switch_to_gpu()
    before, graphs = copy.deepcopy(module.state_dict()), OnCuda(lambda m, x: m(x).detach())

    def fail(function):
        function()
        raise RuntimeError

    with monkeypatch.context() as patch:
        patch.setattr(cuda, "capture", fail)
        with pytest.raises(RuntimeError):
            graphs(module, (torch.randn(4, 2),), cuda.device, False, True)
    torch.testing.assert_close(module.state_dict(), before)
    graphs(module, (torch.randn(4, 2),), cuda.device, False, True)
    assert module.num_batches_tracked == 1


def test_a_replaced_config_is_followed_under_capture(switch_to_gpu):
    def weights(capture):
        learner = build(rlcore.SAC, envs.spec, {"capture": capture, "policy_delay": 1})
        updated(learner, data[:2])
        learner.config = dataclasses.replace(learner.config, tau=0.9)
        return updated(learner, data[2:])

    with pool("Pendulum-v1") as envs:
        data = batches(build(rlcore.SAC, envs.spec, {}), envs, 4)
    cuda = switch_to_gpu()
    torch.testing.assert_close(weights(True), weights(False))
    assert cuda.captures == 2


@pytest.mark.parametrize(("kind", "env", "settings"), CASES)
def test_acting_through_pinned_memory_gives_the_same_steps(kind, env, settings, switch_to_gpu):
    def rollout(capture=False):
        with pool(env) as envs:
            policy = build(kind, envs.spec, settings | {"capture": capture}).policy
            return vars(rlcore.Collector(policy, envs).rollout(5))

    plain, cuda = rollout(), switch_to_gpu()
    for capture in (False, True):
        torch.testing.assert_close(rollout(capture), plain, rtol=0, atol=0)
    assert 1 <= cuda.captures <= 4


@pytest.mark.parametrize(("count", "groups"), [(4, 1), (2048, 2)])
def test_the_launches_copies_and_waits_of_a_step_and_an_update(count, groups, switch_to_gpu):
    def counted(work):
        cuda.copies, cuda.replays, cuda.waits = [], 0, 0
        return work(), (len(cuda.copies), cuda.replays, cuda.waits)

    cuda = switch_to_gpu()
    with pool("Pendulum-v1", count) as envs:
        settings = {"capture": True, "epochs": 2, "batch_size": 2 * count}
        learner = build(rlcore.PPO, envs.spec, settings)
        collector = rlcore.Collector(learner.policy, envs)
        learner.update(collector.rollout(5))
        rollout, figures = counted(lambda: collector.rollout(5))
        assert learner.policy.graphs.entries[0].program.relays.keys() == {count // groups}
        assert figures == (2 * 5 * groups, 5 * groups, 5 * groups)
        # That wait is for the upload before last, which has long finished.
        assert counted(lambda: learner.update(rollout))[1] == (1, 1, 1)


@pytest.mark.parametrize(
    ("kind", "env", "settings"),
    [
        (rlcore.PPO, "CartPole-v1", {"memory": "gru", "memory_size": 4}),
        (rlcore.SAC, "Pendulum-v1", {}),
        (rlcore.R2D2, "CartPole-v1", {"memory_size": 4}),
    ],
)
def test_groups_give_the_same_steps_however_late_the_device_is(kind, env, settings, switch_to_gpu):
    def steps(cuda=None):
        with pool(env, 2050) as envs:
            learner = build(kind, envs.spec, settings | {"capture": True})
            buffer = replay(learner, envs, 200_000) if kind is rlcore.R2D2 else None
            collector = rlcore.Collector(learner.policy, envs, buffer)
            collector.rollout(1)
            if cuda:
                cuda.random = random.Random(0)
            # Longer than a stretch of the native loop, and then for only some of the envs.
            rollout = vars(collector.rollout(18))
            return rollout, [vars(each) for each in collector.episodes(3, max_length=3)]

    plain = steps()
    torch.testing.assert_close(steps(switch_to_gpu()), plain, rtol=1e-4, atol=1e-4)


def test_a_network_that_may_mix_rows_is_given_the_batches_that_it_would_get_eagerly(switch_to_gpu):
    class Centre(torch.nn.Module):
        def forward(self, obs):
            return obs - obs.mean(0)

    def steps(capture):
        with pool("Pendulum-v1", 2048) as envs:
            config = rlcore.PPO.Config(hidden=(8,), capture=capture)
            policy = rlcore.PPO(envs.spec, config, net=Centre, seed=0).policy
            collector = rlcore.Collector(policy, envs)
            return [vars(x) for x in (collector.rollout(2), *collector.episodes(3, max_length=2))]

    cuda = switch_to_gpu()
    torch.testing.assert_close(steps(True), steps(False), rtol=0, atol=0)
    assert cuda.replays >= 2


@pytest.mark.parametrize("capture", [False, True])
def test_with_bf16_ppo_acts_at_the_precision_that_it_learns_at(capture, switch_to_gpu):
    switch_to_gpu()
    with pool("Acrobot-v1") as envs:
        settings = {"bf16": True, "capture": capture, "epochs": 1, "batch_size": 999}
        learner = build(rlcore.PPO, envs.spec, settings)
        learner.policy.network.head.layers[-1].weight.data *= 300
        rollout = rlcore.Collector(learner.policy, envs).rollout(20)
    exact = build(rlcore.PPO, envs.spec, settings | {"bf16": False})
    exact.load_state_dict(learner.state_dict())
    assert learner.update(rollout).metrics["approx_kl"] < 2e-8
    assert exact.update(rollout).metrics["approx_kl"] > 2e-7


def test_replay_gathers_into_staging_and_each_priority_reaches_its_own_row(
    switch_to_gpu, monkeypatch
):
    switch_to_gpu()
    with pool("CartPole-v1") as envs:
        learner = build(rlcore.DQN, envs.spec, {})
        buffer, written, made = replay(learner, envs), [], []
        monkeypatch.setattr(
            buffer, "update_priorities", lambda *args: written.append(copy.deepcopy(args))
        )
        learn = loop.Learn(learner, buffer, steps_per_update=40)

        def watch(ctx):
            priorities = learner.reward_scale(ctx.results[0].priorities)
            made.append((ctx.batch.key.copy(), priorities.numpy(), ctx.batch.obs.ctypes.data))
            assert len(written) == ctx.updates - 1

        collect = loop.Collect(rlcore.Collector(None, envs, buffer), 40)
        loop.run([collect, learn, watch, loop.StopAtSteps(400)], loop.OnlineContext())
    written.append(learn.state_dict()["priorities"])
    np.testing.assert_array_equal(written, [each[:2] for each in made])
    assert len({address for *_, address in made[1:]}) == 2


def test_a_checkpoint_changes_nothing_that_follows(switch_to_gpu, tmp_path):
    def train(name, steps):
        options = {"warm_up": 100, "eval_every": 0, "resume": True, "quiet": True, "seed": 0}
        return rlcore.train("dqn", "CartPole-v1", steps=steps, run_dir=tmp_path / name, **options)

    switch_to_gpu()
    train("stopped", 400)
    both = (train(name, 800).policy.state_dict() for name in ("stopped", "straight"))
    torch.testing.assert_close(*both, rtol=0, atol=0)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has CUDA")
def test_without_cuda_asking_for_it_is_one_line_and_auto_says_cpu(capsys):
    with pytest.raises(
        ValueError, match=r"^device is 'cuda', but this torch finds no CUDA device$"
    ):
        rlcore.train("ppo", "CartPole-v1", device="cuda")
    rlcore.train("ppo", "CartPole-v1", device="auto", steps=1, capture=True, bf16=True)
    assert capsys.readouterr().err.splitlines()[0].endswith(" on cpu")


@pytest.mark.parametrize("name", ["ppo", "dqn", "r2d2", "sac"])
def test_a_captured_run_evaluates_between_its_steps(name, switch_to_gpu):
    cuda = switch_to_gpu()
    options = {"num_envs": 2, "horizon": 8, "hidden": (8,), "steps": 120, "eval_every": 40}
    options |= {"epochs": 1} if name == "ppo" else {"warm_up": 60, "steps_per_update": 16}
    run = rlcore.train(name, "CartPole-v1", capture=True, seed=0, quiet=True, **options)
    assert run.last_policy.graphs.status == "captured"
    assert cuda.replays > 20

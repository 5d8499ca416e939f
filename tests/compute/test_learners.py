"""The learners' updates, captured against eager."""

import copy
import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlcore
from rlcore import _core
from tests.learners.helpers import CASES, batches, build, pool
from tests.toys import Echo, Match

FOLDER = Path(__file__).parent


def is_captured(learner):
    return all(status.startswith("captured") for status in learner.updater.statuses.values())


@pytest.mark.parametrize(("kind", "env", "settings"), CASES)
def test_many_updates_of_every_learner(kind, env, settings, both_ways):
    with pool(env) as envs:
        data = batches(build(kind, envs.spec, settings), envs, 24)

    def updated():
        learner, results = build(kind, envs.spec, settings), []
        for batch in data:
            learner.scale_lr(0.95**learner.updates)
            results.append(vars(learner.update(batch)))
        assert is_captured(learner)
        return results, learner.state_dict()

    torch.testing.assert_close(*both_ways(updated), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {"entropy_weight": 0.1, "batch_size": 200, "max_grad_norm": 100}),
        ("Pendulum-v1", {"entropy_weight": 0.1, "hidden": (9,), "clip": 0.02}),
        ("CartPole-v1", {"memory": "lstm", "batch_size": 270}),
        (lambda: Match(nested=True), {"activation": "relu", "hidden": (), "batch_size": 7}),
    ],
)
def test_ppos_update(env, settings, make, both_ways):
    envs = make(
        env,
        9,
        workers=0,
        seed=0,
        env_kwargs={"max_episode_steps": 7} if isinstance(env, str) else None,
    )
    config = rlcore.PPO.Config(epochs=2, lr=1e-3, **settings)
    collector = rlcore.Collector(rlcore.PPO(envs.spec, config, seed=0).policy, envs)
    rollouts = [collector.rollout(30) for _ in range(2)]

    def updated():
        learner = rlcore.PPO(envs.spec, config, seed=0)
        return [learner.update(rollout).metrics for rollout in rollouts], learner.state_dict()

    torch.testing.assert_close(*both_ways(updated), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize(
    "settings",
    [{}, {"dueling": False, "double": False, "normalize_obs": False, "max_grad_norm": 0.01}],
)
@pytest.mark.parametrize("rows", [1, 200])
def test_dqns_update(settings, rows, make, both_ways):
    envs = make("Acrobot-v1", 4, seed=0, env_kwargs={"max_episode_steps": 9})
    buffer = rlcore.ReplayBuffer(999, envs.spec, n_step=2, seed=0)
    rlcore.Collector(None, envs, buffer).collect(steps=300)
    batches = [buffer.sample(rows) for _ in range(5)]
    for batch in batches:
        batch.weight = np.linspace(0.5, 1, rows, dtype=np.float32)
        batch.reward = batch.reward * np.linspace(0, 1, rows, dtype=np.float32)

    def updated():
        learner = rlcore.DQN(
            envs.spec, rlcore.DQN.Config(hidden=(20, 9), target_period=2, **settings), seed=0
        )
        return [vars(learner.update(batch)) for batch in batches], learner.state_dict()

    torch.testing.assert_close(*both_ways(updated), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("rows", [1, 200])
def test_sacs_update(rows, make, both_ways):
    space = spaces.Box(np.float32([[-1, 0], [2, 5]]), np.float32([[1, 9], [2, 6]]))
    envs = make(lambda: Echo(space), 4, workers=0, seed=0)
    buffer = rlcore.ReplayBuffer(999, envs.spec, seed=0)
    rlcore.Collector(None, envs, buffer).collect(steps=300)
    batches = [buffer.sample(rows) for _ in range(4)]
    for batch in batches:
        batch.weight, batch.reward = np.linspace(0.5, 1, rows, dtype=np.float32), batch.obs[:, 0, 1]

    def updated():
        learner = rlcore.SAC(envs.spec, rlcore.SAC.Config(hidden=(20, 9), tau=0.3), seed=0)
        return [vars(learner.update(batch)) for batch in batches], learner.state_dict()

    torch.testing.assert_close(*both_ways(updated), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("ppo", "CartPole-v1"),
        ("dqn", "CartPole-v1"),
        ("r2d2", "CartPole-v1"),
        ("sac", "Pendulum-v1"),
    ],
)
def test_weights_do_not_depend_on_the_threads(name, env):
    def weights(threads):
        return rlcore.train(
            name, env, steps=1100, threads=threads, seed=0, quiet=True, eval_every=0
        ).policy.state_dict()

    torch.testing.assert_close(weights(1), weights(3), rtol=0, atol=0)


def test_hooks_and_subclasses_are_heeded(make):
    class AlwaysLeft(rlcore.policies.CategoricalPolicy):
        def best_action(self, output):
            return torch.zeros(len(output), dtype=torch.int64)

    envs, calls = make("CartPole-v1", 4, seed=0), []
    learner = rlcore.PPO(envs.spec, seed=0)
    assert (
        not rlcore.Collector(AlwaysLeft(envs.spec, learner.policy.network), envs, explore=False)
        .rollout(9)
        .action.any()
    )
    learner.policy.network.register_forward_hook(lambda *_: calls.append(1))
    learner.update(rlcore.Collector(learner.policy, envs).rollout(3))
    assert len(calls) == 3 + learner.config.epochs


@pytest.mark.parametrize("name", ["ppo", "dqn"])
@pytest.mark.parametrize("net", [lambda: torch.nn.Linear(4, 4), lambda: rlcore.nets.MLP((4, 8, 4))])
def test_an_encoder_made_of_stock_modules_is_used_and_trained(name, net, monkeypatch):
    def weights():
        return rlcore.train(name, "CartPole-v1", steps=1, net=net, seed=0, quiet=True, eval_every=0)

    ours = weights().policy.state_dict()
    monkeypatch.setenv("RLCORE_KERNELS", "off")
    torch.testing.assert_close(ours, weights().policy.state_dict(), rtol=1e-3, atol=1e-4)


def tie_a_layer(learner, batch):
    heads = [module for module in learner.modules() if isinstance(module, rlcore.nets.MLP)]
    heads[1].layers[1] = heads[0].layers[1]


def change_the_activation(learner, batch):
    for module in learner.modules():
        if isinstance(module, rlcore.nets.MLP):
            module.activation = "tanh" if module.activation == "relu" else "relu"


def edit_the_batch(learner, batch):
    batch.next_obs, batch.reward = 2 * batch.next_obs, batch.reward.astype(np.float64)


def freeze_the_normaliser(learner, batch):
    learner.policy.inputs.update = lambda obs: None


def transpose_a_weight(learner, batch):
    weight = learner.policy.network.head.layers[1].weight
    weight.data = weight.data.t()


def replace_the_config(learner, batch):
    name = "clip" if isinstance(learner, rlcore.PPO) else "tau"
    learner.config = dataclasses.replace(learner.config, **{name: 0.01})


def freeze_a_layer(learner, batch):
    learner.policy.network.head.layers[0].requires_grad_(False)


@pytest.mark.parametrize("kind", [rlcore.PPO, rlcore.DQN, rlcore.SAC])
@pytest.mark.parametrize(
    "change",
    [
        tie_a_layer,
        change_the_activation,
        edit_the_batch,
        freeze_the_normaliser,
        transpose_a_weight,
        freeze_a_layer,
        replace_the_config,
        lambda learner, batch: learner.double(),
        lambda learner, batch: learner.float(),
    ],
)
def test_a_learner_that_is_changed_after_its_first_update_gives_what_torch_does(
    kind, change, make, monkeypatch
):
    def updated():
        envs = make("Pendulum-v1" if kind is rlcore.SAC else "CartPole-v1", 4, seed=0)
        learner, buffer = (
            kind(envs.spec, kind.Config(hidden=(8, 8)), seed=0),
            rlcore.ReplayBuffer(99, envs.spec, seed=0),
        )
        collector = rlcore.Collector(learner.policy, envs, buffer)
        rollout = collector.rollout(9)
        batch = rollout if kind is rlcore.PPO else buffer.sample(20)
        learner.update(batch)
        change(learner, batch)
        frozen = {p: p.clone() for p in learner.policy.parameters() if not p.requires_grad}
        metrics = learner.update(batch).metrics
        assert all(torch.equal(p, before) for p, before in frozen.items())
        return metrics, learner.state_dict(), collector.rollout(3).action

    ours = updated()
    monkeypatch.setenv("RLCORE_KERNELS", "off")
    torch.testing.assert_close(ours, updated(), rtol=1e-3, atol=2e-5)


def test_a_bad_batch_is_refused_before_any_weight_changes(make):
    envs = make("CartPole-v1", 4, seed=0)
    learner = rlcore.PPO(envs.spec, seed=0)
    rollout, before = (
        rlcore.Collector(learner.policy, envs).rollout(3),
        [p.clone() for p in learner.parameters()],
    )
    rollout.draw[2, 3] = 10**9
    with pytest.raises(ValueError, match="draw is 1000000000"):
        learner.update(rollout)
    assert all(map(torch.equal, learner.parameters(), before))


@pytest.mark.parametrize(
    ("setting", "said"), [("on", "native kernels on cpu"), ("off", "torch on cpu")]
)
def test_the_first_line_says_which_path_runs(setting, said, monkeypatch, capsys):
    monkeypatch.setenv("RLCORE_KERNELS", setting)
    rlcore.train("ppo", "CartPole-v1", steps=1, eval_every=0)
    assert capsys.readouterr().err.splitlines()[0].endswith(said)


def test_the_next_line_says_what_is_captured_and_what_kept_the_rest_out(capsys):
    class Nosy(rlcore.DQN):
        def step(self, batch):
            return super().step(batch) if batch.reward.sum().item() else None

    for kind in (rlcore.PPO, Nosy):
        rlcore.train(kind, "CartPole-v1", steps=1, eval_every=0)
    lines = capsys.readouterr().err.splitlines()
    line = Nosy.step.__code__.co_firstlineno + 1
    assert lines[1] == "preparation, step, statistics, acting: captured"
    assert (
        f"update: in torch, since test_learners.py:{line} reads a tensor's value in Python; "
        "acting: captured"
    ) in lines


def test_a_copy_of_a_captured_learner_has_weights_of_its_own(make):
    envs = make("CartPole-v1", 4, seed=0)
    learner = build(rlcore.DQN, envs.spec, {})
    first, second = batches(learner, envs, 2)
    learner.update(first)
    copies, before = (
        (copy.deepcopy(learner), pickle.loads(pickle.dumps(learner))),
        copy.deepcopy(learner.state_dict()),
    )
    for each in copies:
        each.update(second)
    torch.testing.assert_close(learner.state_dict(), before, rtol=0, atol=0)
    learner.update(second)
    torch.testing.assert_close(
        [each.state_dict() for each in copies], [learner.state_dict()] * 2, rtol=0, atol=0
    )


def test_weights_changed_between_the_passes_are_an_error_as_in_torch(make):
    envs = make("CartPole-v1", 4, seed=0)
    learner = build(rlcore.DQN, envs.spec, {})
    (batch,) = batches(learner, envs, 1)
    learner.update(batch)
    loss = learner.action_values(torch.zeros(1, 4)).sum()
    learner.update(batch)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


needs_bf16 = pytest.mark.skipif(not _core.has_bf16, reason="this CPU has no bfloat16 products")


@needs_bf16
@pytest.mark.parametrize(("kind", "env", "settings"), CASES)
def test_bf16_stays_near_float32_and_keeps_float32_weights(kind, env, settings):
    wide = settings | {"hidden": (48, 32)} | ({"memory_size": 16} if kind is rlcore.R2D2 else {})
    with pool(env) as envs:
        data = batches(build(kind, envs.spec, wide), envs, 3)
    learners = [build(kind, envs.spec, wide | {"bf16": on}) for on in (False, True)]
    exact, rough = ([each.update(batch).metrics for batch in data] for each in learners)
    torch.testing.assert_close(rough, exact, rtol=0.03, atol=0.01)
    assert any(a[name] != b[name] for a, b in zip(exact, rough, strict=True) for name in a)
    assert all(weight.dtype is torch.float32 for weight in learners[1].parameters())
    assert is_captured(learners[1])


@needs_bf16
@pytest.mark.parametrize("count", [1, 4, 100])
def test_with_bf16_ppos_ratios_start_at_one(count, make):
    envs = make("Acrobot-v1", count, seed=0)
    config = rlcore.PPO.Config(bf16=True, epochs=1, batch_size=9999)
    learner = rlcore.PPO(envs.spec, config, seed=0)
    learner.policy.network.head.layers[-1].weight.data *= 300
    rollout = rlcore.Collector(learner.policy, envs).rollout(50)
    in_float32 = rlcore.PPO(envs.spec, dataclasses.replace(config, bf16=False))
    in_float32.load_state_dict(learner.state_dict())
    assert learner.update(rollout).metrics["approx_kl"] < 2e-8
    assert in_float32.update(rollout).metrics["approx_kl"] > 2e-7


def test_every_other_instruction_set_passes_these_tests(start_script):
    source = f"""
        import sys, pytest
        sys.exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", {str(FOLDER)!r}, "-k",
            "test_operators or test_random_programs or test_many_updates"]))
    """
    others = [isa for isa in _core.supported_isas if isa != _core.isa]
    if not others:
        pytest.skip("this CPU has only one")
    for process in [
        start_script(source, RLCORE_ISA=isa, RLCORE_TEST_PROGRAMS="40") for isa in others
    ]:
        out, _ = process.communicate()
        assert process.returncode == 0, out

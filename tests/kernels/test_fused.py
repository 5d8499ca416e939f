"""Fused updates and collection against the torch forms that they stand in for."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlcore
from rlcore import _core, kernels, ops
from rlcore.nets.normalizer import Normalizer
from tests.toys import Echo, Match


@pytest.fixture
def both_ways(monkeypatch):
    """Calls a function with the kernels on and off, and sees that the named one ran only first."""

    def run(function, owner, name):
        results, calls, original = [], [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(setting) or original(*args))
        for setting in ("on", "off"):
            monkeypatch.setenv("RLCORE_KERNELS", setting)
            results.append(function())
        assert set(calls) == {"on"}
        return results

    return run


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {"entropy_weight": 0.1, "batch_size": 200, "max_grad_norm": 100}),
        ("Pendulum-v1", {"entropy_weight": 0.1, "hidden": (9,), "clip": 0.02}),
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

    torch.testing.assert_close(*both_ways(updated, _core, "PpoSteps"), rtol=1e-3, atol=2e-5)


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

    torch.testing.assert_close(*both_ways(updated, _core, "DqnSteps"), rtol=1e-3, atol=2e-5)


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

    torch.testing.assert_close(*both_ways(updated, _core, "SacSteps"), rtol=1e-3, atol=2e-5)


def test_normalising(both_ways):
    values = 9 * torch.randn(999, 2, 3) ** 3

    def prepared():
        normalizer = Normalizer((2, 3))
        normalizer.shift += torch.arange(3)
        normalizer.scale *= 0.7
        return normalizer.clipped(values)

    torch.testing.assert_close(*both_ways(prepared, _core, "Scaler"), rtol=0, atol=0)


def test_gae(vectors, both_ways):
    inputs = {name: torch.tensor(values) for name, values in vectors("gae")["inputs"].items()}
    torch.testing.assert_close(
        *both_ways(lambda: ops.gae(**inputs, gamma=0.9, lam=0.8), _core, "gae")
    )


@pytest.mark.parametrize("explore", [True, False])
@pytest.mark.parametrize(
    ("kind", "env", "settings"),
    [
        (rlcore.PPO, "Acrobot-v1", {}),
        (rlcore.PPO, "Pendulum-v1", {}),
        (rlcore.PPO, lambda: Match(3.0), {}),
        (rlcore.DQN, "CartPole-v1", {"hold": 3, "epsilon_end": 0.5}),
        (rlcore.SAC, "Pendulum-v1", {"hidden": (9,)}),
    ],
)
def test_acting(kind, env, settings, explore, make, both_ways):
    def rollouts():
        envs = make(env, 70, seed=0, workers=0)
        policy = kind(envs.spec, kind.Config(**settings), seed=0).policy
        policy.inputs.update(torch.from_numpy(envs.reset().obs))
        policy.network.head.layers[-1].weight.data *= (
            50 if kind is rlcore.PPO and "Pend" not in str(env) else 1
        )
        collector = rlcore.Collector(policy, envs, explore=explore)
        return [dict(collector.rollout(12).items()) for _ in range(2)]

    torch.testing.assert_close(*both_ways(rollouts, _core, "NativePolicy"), rtol=1e-3, atol=1e-3)


def test_fused_collection_gives_the_bits_of_the_step_by_step_loop_on_any_threads(make):
    def collect(threads, **pacing):
        envs = make("CartPole-v1", 333, seed=0, env_kwargs={"max_episode_steps": 25})
        buffer = rlcore.ReplayBuffer(99_999, envs.spec, n_step=3)
        collector = rlcore.Collector(rlcore.PPO(envs.spec, seed=0).policy, envs, buffer, **pacing)
        with kernels.threads(threads):
            rollout, stats = collector.rollout(110), collector.collect(steps=333 * 105)
        episodes = sorted(
            e.obs.tobytes() + e.next_obs.tobytes() + e.action.tobytes() for e in buffer.episodes()
        )
        return dict(rollout.items()), sorted(stats.lengths), episodes, buffer.interruptions

    expected = collect(1, overlap=True)
    for threads in (1, 3):
        np.testing.assert_equal(collect(threads), expected)


@pytest.mark.parametrize(
    ("name", "env"), [("ppo", "CartPole-v1"), ("dqn", "CartPole-v1"), ("sac", "Pendulum-v1")]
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

import copy

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import rlcore
from examples.actor_critic import ActorCritic
from rlcore.learners.adam import Adam
from rlcore.nets import MLP
from rlcore.nets.normalizer import Normalizer
from tests.learners.helpers import CASES, batches, build, pool


class Capturable(TorchDispatchMode):
    """Lists each op with its output shapes, and refuses those that a CUDA graph cannot hold."""

    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        reads_host = torch.Tag.data_dependent_output in op.tags
        by_mask = op is not torch.ops.aten.index.Tensor or any(
            i is not None and i.dtype == torch.bool for i in args[1]
        )
        assert not reads_host, f"{op} reads a tensor on the host"
        assert not (torch.Tag.dynamic_output_shape in op.tags and by_mask), (
            f"{op} has a dynamic shape"
        )
        result = op(*args, **(kwargs or {}))
        constants = [arg for arg in args if isinstance(arg, float)]
        self.ops.append((op, getattr(result, "shape", None), constants))
        return result


@pytest.fixture
def no_numpy(monkeypatch):
    """These two read a tensor without going through the dispatcher."""

    def forbid():
        for name in ("numpy", "tolist"):
            monkeypatch.setattr(torch.Tensor, name, lambda *a, **k: pytest.fail("a host read"))

    return forbid


def traces_of(kind, env, settings, no_numpy):
    """The ops of four updates, which between them are each phase twice."""
    with pool(env) as envs:
        learner = build(kind, envs.spec, settings)
        traces, data = [], batches(learner, envs, 4)
    no_numpy()
    for batch in data:
        learner.scale_lr(0.5 ** len(traces))
        with Capturable() as mode:
            update = learner.update(batch)
        traces.append(mode.ops)
    assert all(isinstance(value, torch.Tensor) for value in update.metrics.values())
    return traces


def test_the_cases_cover_every_learner():
    assert {case.values[0] for case in CASES} >= set(rlcore.learners.LEARNERS.values())


@pytest.mark.parametrize(("kind", "env", "settings"), CASES)
def test_each_phase_is_always_the_same_graph_and_never_reads_the_host(
    kind, env, settings, no_numpy
):
    traces = traces_of(kind, env, settings, no_numpy)
    assert traces[:2] == traces[2:]


@pytest.mark.parametrize(
    "planted", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: bool(x[0]), torch.nonzero]
)
def test_the_check_catches_a_host_read_or_a_dynamic_shape_in_a_learner(planted, no_numpy):
    class Careless(rlcore.DQN):
        def step(self, batch):
            update = super().step(batch)
            planted(update.priorities)
            return update

    with pytest.raises(AssertionError, match=r"on the host|dynamic shape"):
        traces_of(Careless, "CartPole-v1", {}, no_numpy)


@pytest.mark.parametrize(("kind", "env", "settings"), CASES)
def test_a_state_dict_carries_on_the_same_updates(kind, env, settings):
    with pool(env) as envs:
        first, second = (build(kind, envs.spec, settings, seed) for seed in (0, 1))
        earlier, later = batches(first, envs, 2)
    first.update(earlier)
    second.load_state_dict(first.state_dict())
    first.update(later)
    second.update(later)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("env", ["Acrobot-v1", "Pendulum-v1"])
def test_ppo_draws_from_the_distribution_whose_log_prob_it_trains(env, make):
    envs = make(env, 2000, seed=0)
    policy = rlcore.PPO(
        envs.spec, rlcore.PPO.Config(initial_std=0.6), seed=0
    ).policy.requires_grad_(False)
    last = policy.network.head.layers[-1]
    last.weight.zero_()
    last.bias.copy_(torch.tensor([0.5, -1, 0])[: len(last.bias)])
    steps = rlcore.Collector(policy, envs).rollout(10).flatten()
    draw, output = torch.from_numpy(steps.draw), last.bias.expand(len(steps), -1)
    if env == "Acrobot-v1":
        exact = torch.distributions.Categorical(logits=last.bias)
        np.testing.assert_allclose(np.bincount(steps.action) / len(steps), exact.probs, atol=0.015)
    else:
        exact = torch.distributions.Independent(torch.distributions.Normal(last.bias, 0.6), 1)
        assert (draw.mean(), draw.std()) == pytest.approx((0.5, 0.6), abs=0.015)
        np.testing.assert_array_equal(steps.action, np.clip(2 * steps.draw, -2, 2))
    log_prob, entropy = policy.log_prob_and_entropy(output, draw)
    for ours in (log_prob, torch.from_numpy(steps.log_prob)):
        torch.testing.assert_close(ours, exact.log_prob(draw))
    torch.testing.assert_close(entropy, exact.entropy())


@pytest.mark.parametrize(
    ("kind", "env", "settings"),
    [c for c in CASES if c.values[0] not in (rlcore.PPO, rlcore.BC, ActorCritic)],
)
def test_rows_count_by_their_importance_weight_and_each_gets_a_priority(kind, env, settings):
    def step(reward):
        learner = build(kind, envs.spec, settings)
        batch.reward[:8] = reward
        return learner.update(batch).priorities, dict(learner.named_parameters())

    with pool(env) as envs:
        (batch,) = batches(build(kind, envs.spec, settings), envs, 1)
    batch.weight[:8] = 0
    (low, weights), (high, other_weights) = step(0), step(7)
    assert low.shape == (16,)
    assert (low >= 0).all()
    assert not torch.equal(low[:8], high[:8])
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)


def test_dqn_copies_its_target_at_exactly_the_period(make):
    envs = make("CartPole-v1", 4, seed=0)
    learner = rlcore.DQN(envs.spec, rlcore.DQN.Config(target_period=3), seed=0)
    in_sync = []
    for batch in batches(learner, envs, 7):
        learner.update(batch)
        in_sync.append(
            all(map(torch.equal, learner.target.parameters(), learner.policy.network.parameters()))
        )
    assert in_sync == [False, False, True, False, False, True, False]


@pytest.mark.parametrize(("double", "bootstrap"), [(True, 10), (False, 20)])
def test_dqn_priorities_are_the_td_errors(double, bootstrap, make):
    config = rlcore.DQN.Config(hidden=(), dueling=False, double=double, normalize_reward=False)
    learner = rlcore.DQN(make("CartPole-v1").spec, config)
    for network, values in ((learner.policy.network, [2.0, 1.0]), (learner.target, [10.0, 20.0])):
        network.head.layers[0].load_state_dict(
            {"weight": torch.zeros(2, 4), "bias": torch.tensor(values)}
        )
    obs = np.zeros((2, 4), np.float32)
    batch = rlcore.Batch(
        obs=obs,
        next_obs=obs,
        action=[1, 0],
        reward=np.float32([3, 3]),
        discount=np.float32([0.5, 0]),
        weight=np.float32([0, 1]),
    )
    update = learner.update(batch)
    assert update.priorities.tolist() == [3 + 0.5 * bootstrap - 1, 1]
    assert update.metrics["loss"] == 0.25


def test_a_buffer_with_another_gamma_is_an_error(make):
    envs = make("CartPole-v1", 4)
    learner = rlcore.DQN(envs.spec, rlcore.DQN.Config(gamma=0.9))
    with pytest.raises(ValueError, match=r"buffer's gamma is 0\.99, but the learner's is 0\.9"):
        learner.update(batches(rlcore.DQN(envs.spec), envs, 1)[0])


def test_adam_equals_torchs_with_clipping():
    ours = MLP((3, 5, 2))
    theirs = copy.deepcopy(ours)
    optimizer, reference = (
        Adam(ours.parameters(), 0.01, 0.5, 1e-5),
        torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5),
    )
    for scale in (0.01, 100, 1) * 5:
        x = torch.randn(4, 3)
        optimizer.minimize(scale * ours(x).square().mean())
        reference.zero_grad()
        (scale * theirs(x).square().mean()).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_normalizer_holds_the_moments_of_all_it_has_seen():
    normalizer, values = Normalizer((2,)), 1000 + torch.randn(131, 2, dtype=torch.float64)
    for part in values.split(64):
        normalizer.update(part)
    torch.testing.assert_close(
        (normalizer.variance, normalizer.mean), torch.var_mean(values, 0, correction=0)
    )


@pytest.mark.parametrize(
    ("kind", "steady"), [(rlcore.DQN, "target"), (rlcore.PPO, "policy.network")]
)
def test_targets_and_ppos_actor_are_never_run_with_dropout(kind, steady, make):
    envs, modes = make("CartPole-v1", 4), []
    learner = kind(envs.spec, net=lambda: torch.nn.Dropout())
    learner.get_submodule(steady).register_forward_hook(
        lambda m, *_: modes.append(m.encoder.training)
    )
    learner.update(batches(learner, envs, 1)[0])
    assert set(modes) == {False}


def test_a_shared_encoder_takes_one_step(make, monkeypatch):
    monkeypatch.setenv("RLCORE_KERNELS", "off")
    envs, shared = make("CartPole-v1", 4), torch.nn.Linear(4, 4)
    learner, before = (
        rlcore.PPO(envs.spec, rlcore.PPO.Config(epochs=1, lr=0.01), net=lambda: shared),
        shared.weight.clone(),
    )
    learner.update(batches(learner, envs, 1)[0])
    assert (shared.weight - before).abs().max().item() == pytest.approx(0.01, rel=0.01)

"""Learners whose modules are frozen, replaced or converted."""

import copy

import pytest
import torch
from torch import nn

import rlcore
from rlcore.learners.targets import targets_in
from tests.learners.helpers import SEQUENCES, batches, pool
from tests.toys import Spot

EVERY_LEARNER = pytest.mark.parametrize(
    ("kind", "env", "settings"),
    [
        pytest.param(kind, env, settings, id=f"{kind.__name__}{'-memory' * ('memory' in settings)}")
        for kind, env, settings in [
            (rlcore.PPO, "Pendulum-v1", {"epochs": 1}),
            (rlcore.PPO, "CartPole-v1", {"epochs": 1, "memory": "gru", "memory_size": 8}),
            (rlcore.DQN, "CartPole-v1", {"target_period": 2}),
            (rlcore.R2D2, "CartPole-v1", SEQUENCES),
            (rlcore.R2D3, "CartPole-v1", SEQUENCES | {"tau": 0.1}),
            (rlcore.SAC, "Pendulum-v1", {}),
            (rlcore.TD3, "Pendulum-v1", {}),
            (rlcore.TD3VAE, "Pendulum-v1", {}),
            (rlcore.BC, "CartPole-v1", {}),
            (rlcore.IQL, "Pendulum-v1", {}),
        ]
    ],
)


def prepared(kind, env, settings, net=None):
    """A function that builds the learner, and a batch. `net` takes the size of an observation."""
    with pool(env) as envs:
        config = kind.Config(**{"batch_size": 16, "hidden": (8,)} | settings)
        factory = net and (lambda: net(envs.spec.observation_space.shape[0]))

        def build(seed=0):
            return kind(envs.spec, config, net=factory, seed=seed)

        return build, batches(build(), envs, 1)[0]


def update(learner, batch, times=2):
    for _ in range(times):
        learner.update(batch)
    assert all(status.startswith("captured") for status in learner.updater.statuses.values())


def unmoved(learner, batch):
    """The names of the parameters that two updates leave as they were."""
    learner.state_dict()
    before = {name: value.clone() for name, value in learner.named_parameters()}
    update(learner, batch)
    return [name for name, value in learner.named_parameters() if torch.equal(value, before[name])]


def pretrained(size):
    net = nn.Sequential(nn.Linear(size, 6), nn.BatchNorm1d(6), nn.Dropout(0.5), nn.Tanh())
    net(torch.randn(9, size))
    return net


def encoders(learner):
    return nn.ModuleList(each for each in learner.modules() if isinstance(each, nn.Sequential))


def replace_last_layers(learner):
    for name, mlp in list(learner.named_modules()):
        if isinstance(mlp, rlcore.nets.MLP) and "target" not in name:
            outputs, inputs = mlp.layers[-1].weight.shape
            mlp.layers[-1] = nn.Sequential(nn.Linear(inputs, 5), nn.Linear(5, outputs))


@EVERY_LEARNER
def test_assigned_weights_and_copies_train_as_loaded_weights_do(kind, env, settings):
    build, batch = prepared(kind, env, settings)
    first, assigned = build(), build(seed=1)
    for learner in (first, assigned):
        update(learner, batch, 1)
    assigned.load_state_dict(copy.deepcopy(first.state_dict()), assign=True)
    copied = copy.deepcopy(assigned)
    for learner in (first, assigned, copied):
        update(learner, batch)
    for learner in (assigned, copied):
        torch.testing.assert_close(learner.state_dict(), first.state_dict(), rtol=0, atol=0)


@EVERY_LEARNER
def test_replaced_layers_are_trained_followed_by_targets_and_restored(kind, env, settings):
    build, batch = prepared(kind, env, settings)
    learner, again = build(), build(seed=1)
    update(learner, batch)
    for each in (learner, again):
        replace_last_layers(each)
    assert unmoved(learner, batch) == []
    again.load_state_dict(learner.state_dict())
    for each in (learner, again):
        update(each, batch)
    torch.testing.assert_close(again.state_dict(), learner.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kernels", ["on", "off"])
def test_a_target_gets_a_copy_of_a_replaced_layer_and_keeps_its_others(kernels, monkeypatch):
    monkeypatch.setenv("RLCORE_KERNELS", kernels)
    build, batch = prepared(rlcore.DQN, "CartPole-v1", {"target_period": 99})
    learner = build()
    learner.update(batch)
    layer = learner.policy.network.head.layers[1] = nn.Linear(8, 3)
    expected = copy.deepcopy(nn.ModuleList([learner.target.head.layers[0], layer]).state_dict())
    learner.update(batch)
    torch.testing.assert_close(learner.target.head.layers.state_dict(), expected, rtol=0, atol=0)
    assert not torch.equal(layer.weight, expected["1.weight"])


def test_a_whole_network_a_head_a_parameter_and_a_stock_encoders_part_can_be_replaced():
    build, batch = prepared(rlcore.SAC, "Pendulum-v1", {})
    learner = build()
    learner.critics, learner.policy.network.head = build(seed=1).critics, nn.Linear(3, 2)
    learner.log_temperature = nn.Parameter(torch.tensor(0.5))
    assert unmoved(learner, batch) == []
    build, batch = prepared(rlcore.DQN, lambda: Spot((12, 12, 1)), {"tau": 0.1})
    learner = build()
    learner.policy.network.encoder.coders[0] = build(seed=1).policy.network.encoder.coders[0]
    assert unmoved(learner, batch) == []


def test_torchs_optimisers_follow_too():
    class Own(rlcore.DQN):
        def build(self, net, seed):
            super().build(net, seed)
            self.optimizer = self.target = None
            self.adamw = torch.optim.AdamW(self.policy.parameters())

        def step(self, batch):
            self.adamw.zero_grad()
            self.policy.network(batch.obs).square().mean().backward()
            self.adamw.step()
            return rlcore.learners.Update({})

    build, batch = prepared(Own, "CartPole-v1", {})
    first, assigned = build(), build(seed=1)
    first.update(batch)
    assigned.load_state_dict(copy.deepcopy(first.state_dict()), assign=True)
    for learner in (first, assigned):
        learner.update(batch)
    torch.testing.assert_close(assigned.policy.state_dict(), first.policy.state_dict())
    layer = first.policy.network.head = nn.Linear(4, 3)
    before = layer.weight.clone()
    first.update(batch)
    assert not torch.equal(layer.weight, before)


def test_a_new_module_that_no_single_optimiser_would_train_is_refused():
    build, batch = prepared(rlcore.TD3VAE, "Pendulum-v1", {})
    learner = build()
    learner.policy.context = nn.Linear(3, 3)
    with pytest.raises(ValueError, match=r"policy\.context\.weight is new"):
        learner.update(batch)
    learner.policy.context.requires_grad_(False)
    update(learner, batch)
    assert learner.updates == 2


@EVERY_LEARNER
def test_a_net_that_is_unfrozen_later_is_trained_and_restored(kind, env, settings):
    build, batch = prepared(kind, env, settings, lambda n: nn.Linear(n, 6).requires_grad_(False))
    learner, again = build(), build(seed=1)

    def unfreeze(each):
        for name, parameter in each.named_parameters():
            parameter.requires_grad_("target" not in name)

    assert "policy.network.encoder.weight" in unmoved(learner, batch)
    unfreeze(learner)
    assert unmoved(learner, batch) == []
    again.load_state_dict(learner.state_dict())
    unfreeze(again)
    for each in (learner, again):
        update(each, batch)
    torch.testing.assert_close(again.state_dict(), learner.state_dict(), rtol=0, atol=0)


def test_unfreezing_before_a_load_is_the_same_as_after_it():
    build, batch = prepared(
        rlcore.DQN, "CartPole-v1", {}, lambda size: nn.Linear(size, 6).requires_grad_(False)
    )
    first, second = build(), build(seed=1)
    update(first, batch)
    second.policy.requires_grad_(True)
    second.load_state_dict(first.state_dict())
    first.policy.requires_grad_(True)
    for each in (first, second):
        update(each, batch)
    torch.testing.assert_close(second.state_dict(), first.state_dict(), rtol=0, atol=0)


@EVERY_LEARNER
def test_a_learner_trains_in_float64_and_refuses_half_precision(kind, env, settings):
    build, batch = prepared(kind, env, settings, lambda size: nn.Linear(size, 6))
    learner = build()
    update(learner, batch)
    assert unmoved(learner.double(), batch) == []
    with pytest.raises(ValueError, match=r"converted to torch\.bfloat16.*bf16=True"):
        learner.bfloat16().update(batch)


@EVERY_LEARNER
@pytest.mark.parametrize("when", ["by its factory", "later"])
def test_a_frozen_net_stays_as_it_is(kind, env, settings, when):
    def net(size):
        return (
            pretrained(size) if when == "later" else pretrained(size).requires_grad_(False).eval()
        )

    build, batch = prepared(kind, env, settings, net)
    learner = build()
    before = copy.deepcopy(encoders(learner).requires_grad_(False).state_dict())
    generator = torch.get_rng_state()
    update(learner, batch, 4)
    torch.testing.assert_close(encoders(learner).state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)


def test_only_the_parts_that_came_in_eval_mode_stay_in_it():
    def net(size):
        return nn.Sequential(nn.BatchNorm1d(size).eval(), nn.BatchNorm1d(size))

    build, batch = prepared(rlcore.DQN, "CartPole-v1", {"double": False}, net)
    learner = build()
    update(learner, batch)
    assert [norm.num_batches_tracked for norm in learner.policy.network.encoder] == [0, 2]
    assert not any(part.training for target in targets_in(learner) for part in target.modules())


def test_a_net_in_train_mode_keeps_its_statistics_moving_when_shared_or_used_again():
    shared = nn.BatchNorm1d(3)
    build, batch = prepared(rlcore.SAC, "Pendulum-v1", {}, lambda size: shared)
    for learner in (build(), build()):
        before = shared.running_mean.clone()
        update(learner, batch)
        assert not torch.equal(shared.running_mean, before)

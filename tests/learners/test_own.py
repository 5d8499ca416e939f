"""Learners that a user writes on `Learner` itself."""

import dataclasses

import pytest
import torch
from torch import optim

import rlcore
from examples.pqn import PQN
from rlcore.learners import Learner, ReplayConfig, Update
from tests.learners.helpers import batches, build, pool

OPTIMIZERS = {
    "AdamW": lambda weights: optim.AdamW(weights, 1e-2, weight_decay=0.1, amsgrad=True),
    "Adam": lambda weights: optim.Adam(weights, 1e-2, foreach=True),
    "SGD": lambda weights: optim.SGD(weights, 1e-2, momentum=0.9, nesterov=True),
    "RMSprop": lambda weights: optim.RMSprop(weights, 1e-3, momentum=0.5, centered=True),
    "Adagrad": lambda weights: optim.Adagrad(weights, 1e-2),
    "NAdam": lambda weights: optim.NAdam(weights, 1e-2),
    "RAdam": lambda weights: optim.RAdam(weights, 1e-2),
}


def regression(make_optimizer):
    class Regression(Learner):
        """Predicts each action's reward."""

        Config = ReplayConfig

        def build(self, net, seed):
            self.policy = rlcore.policies.EpsilonGreedyPolicy(self.spec, self.network(2), seed=seed)
            self.optimizers = [make_optimizer(self.policy.parameters())]

        def step(self, batch):
            values = self.policy.network(self.policy.inputs(batch.obs))
            error = values[torch.arange(len(batch)), batch.action] - batch.reward
            self.optimizers[0].zero_grad()
            error.square().mean().backward()
            self.optimizers[0].step()
            return Update({"loss": error.square().mean(), "rows": len(batch)}, error.abs())

    return Regression


@pytest.fixture(scope="module")
def data():
    with pool("CartPole-v1") as envs:
        return envs.spec, batches(build(rlcore.DQN, envs.spec, {}), envs, 12)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_torch_optimiser_is_captured_and_scheduled(name, data, monkeypatch):
    def updated():
        learner, results = build(regression(OPTIMIZERS[name]), data[0], {}), []
        for batch in data[1]:
            learner.scale_lr(0.8**learner.updates)
            results.append(vars(learner.update(batch)))
        return learner, (results, learner.state_dict(), [p.grad for p in learner.parameters()])

    learner, ours = updated()
    monkeypatch.setenv("RLCORE_KERNELS", "off")
    torch.testing.assert_close(ours, updated()[1], rtol=1e-3, atol=1e-5)
    assert learner.updater.statuses == {"update": "captured"}
    (group,) = learner.optimizers[0].param_groups
    assert group["lr"] == pytest.approx(learner.optimizers[0].defaults["lr"] * 0.8**11)
    assert learner.policy.inputs.normalizers[0].count == 12 * 16


def accumulate(learner, optimizer, loss):
    loss.backward()
    if learner.every(3):
        optimizer.step()
        optimizer.zero_grad()


def skip_a_layer(learner, optimizer, loss):
    optimizer.zero_grad()
    (loss if learner.every(2) else next(learner.parameters()).square().sum()).backward()
    optimizer.step()


def decay(learner, optimizer, loss):
    optimizer.param_groups[0]["lr"] *= 0.8
    accumulate(learner, optimizer, loss)


def read_the_rate(learner, optimizer, loss):
    rate = optimizer.param_groups[0]["lr"]
    rate *= 50
    accumulate(learner, optimizer, loss * rate)


@pytest.mark.parametrize(
    ("descend", "status"),
    [
        (accumulate, "captured"),
        (skip_a_layer, "captured"),
        (read_the_rate, "captured"),
        (decay, "in torch, since it changes a learning rate as it runs"),
    ],
)
def test_gradients_and_rates_carry_over_between_steps(descend, status, data, monkeypatch):
    class Own(regression(OPTIMIZERS["SGD"])):
        def step(self, batch):
            descend(self, self.optimizers[0], self.policy.network(batch.obs).square().mean())
            return Update({})

    def updated():
        learner = build(Own, data[0], {})
        for batch in data[1][:11]:
            learner.update(batch)
        return learner, (learner.state_dict(), [p.grad for p in learner.parameters()])

    learner, ours = updated()
    monkeypatch.setenv("RLCORE_KERNELS", "off")
    torch.testing.assert_close(ours, updated()[1], rtol=1e-4, atol=1e-6)
    assert learner.updater.statuses == {"update": status}


def test_an_optimiser_that_cannot_be_captured_still_trains(data):
    class Searching(regression(optim.LBFGS)):
        def step(self, batch):
            def loss():
                self.zero_grad()
                error = (self.policy.network(batch.obs)[:, 0] - 3).square().mean()
                error.backward()
                return error

            return Update({"loss": self.optimizers[0].step(loss)})

    learner = build(Searching, data[0], {})
    losses = [learner.update(batch).metrics["loss"] for batch in data[1][:3]]
    assert losses[2] < 0.01 < losses[0]
    assert learner.updater.statuses["update"].startswith("in torch")


@pytest.mark.parametrize("kind", [PQN, regression(OPTIMIZERS["AdamW"])])
def test_a_run_with_a_torch_optimiser_resumes_exactly(kind, tmp_path):
    def train(name, steps):
        options = {"resume": True, "quiet": True, "seed": 0, "eval_every": 0, "lr_steps": 9999}
        return rlcore.train(kind, "CartPole-v1", steps=steps, run_dir=tmp_path / name, **options)

    train("stopped", 2000)
    both = (train(name, 6000).policy.state_dict() for name in ("stopped", "straight"))
    torch.testing.assert_close(*both, rtol=0, atol=0)


def test_a_schedulers_state_is_kept_and_its_rate_left_to_it(data):
    class Scheduled(regression(OPTIMIZERS["SGD"])):
        def build(self, net, seed):
            super().build(net, seed)
            self.scheduler = optim.lr_scheduler.StepLR(self.optimizers[0], 2, 0.5)

        def update(self, batch):
            result = super().update(batch)
            self.scheduler.step()
            return result

    first, second = (build(Scheduled, data[0], {}) for _ in range(2))
    for batch in data[1][:5]:
        first.update(batch)
    second.load_state_dict(first.state_dict())
    second.scale_lr(0)
    second.update(data[1][5])
    assert second.optimizers[0].param_groups[0]["lr"] == 1e-2 / 8
    assert first.updater.statuses == {"update": "captured"}


def test_reading_the_count_of_updates_is_followed_and_every_is_suggested(data):
    class Counting(regression(OPTIMIZERS["SGD"])):
        def step(self, batch):
            return Update({"count": self.updates, "third": self.every(3)})

    learner = build(Counting, data[0], {})
    metrics = [learner.update(batch).metrics for batch in data[1][:4]]
    assert [[int(x) for x in each.values()] for each in metrics] == [[1, 0], [2, 0], [3, 1], [4, 0]]
    assert "every(n)" in learner.updater.statuses["update"]


def test_train_goes_by_what_a_learner_says_it_learns_from():
    class OnRollouts(PQN):
        @dataclasses.dataclass(frozen=True, kw_only=True)
        class Config(PQN.Config, ReplayConfig):
            pass

        @classmethod
        def learns_from(cls):
            return ("rollouts",)

    run = rlcore.train(OnRollouts, "CartPole-v1", steps=1, quiet=True, eval_every=0)
    assert (run.steps, run.history[-1]["updates"]) == (32 * 64, 1)
    with pool("CartPole-v1") as envs, pytest.raises(ValueError, match="from its own rollouts"):
        rlcore.train(OnRollouts, rlcore.ReplayBuffer(9, envs.spec))


def test_a_step_must_return_an_update(data):
    class Forgetful(regression(OPTIMIZERS["SGD"])):
        def step(self, batch):
            pass

    with pytest.raises(TypeError, match=r"Forgetful\.step returned None, expected an Update"):
        build(Forgetful, data[0], {}).update(data[1][0])


@pytest.mark.parametrize(
    ("env", "goal", "score"), [("CartPole-v1", 475, 450), ("Acrobot-v1", -90, -100)]
)
def test_pqn_solves_it(env, goal, score):
    assert (
        rlcore.train(PQN, env, seed=0, stop_at=goal, eval_episodes=100, quiet=True).score >= score
    )

import numpy as np
import pytest
import torch

import rlcore
from examples.actor_critic import ActorCritic
from rlcore.compose import Apply, Loss, Plan, Run, Take, Trainee, Updater
from rlcore.learners import Composed
from rlcore.policies import CategoricalPolicy


def learner(plan, make, **settings):
    class Mine(Composed):
        def compose(self, net, seed):
            self.policy = CategoricalPolicy(self.spec, self.network(2))
            self.a, self.b = (torch.nn.Linear(1, 1, bias=False) for _ in range(2))
            return plan

    return Mine(make("CartPole-v1").spec, Mine.Config(**settings), seed=0)


def test_a_name_that_nothing_earlier_provides_is_an_error_when_the_chain_is_built():
    fragment = Run("a", "x", to="y") + Apply(torch.neg, "y", to="z")
    with pytest.raises(ValueError, match="unknown input 'x'"):
        Take("obs") + fragment
    with pytest.raises(ValueError, match="unknown input 'x'"):
        Trainee(fragment, Loss("z"), Updater("a"))
    with pytest.raises(ValueError, match="unknown loss 'w'"):
        Trainee(Take("x") + fragment, Loss("w"), Updater("a"))


def test_an_unknown_module_is_an_error_when_the_learner_is_built(make):
    with pytest.raises(ValueError, match="unknown module 'polcy'; did you mean 'policy'"):
        learner(Plan([Trainee(Take("x"), Loss("x"), Updater("polcy"))]), make)


def test_weighted_losses_add_and_each_updater_moves_only_its_modules(make):
    def distance(name, target):
        return Apply(lambda y: (y - target) ** 2, "ya", to=name)

    outputs = Take("x") + Run("a", "x", to="ya") + Run("b", "x", to="yb")
    first = Trainee(
        outputs + distance("to_0", 0) + distance("to_4", 4),
        Loss("to_0") + 3 * Loss("to_4"),
        Updater("a"),
    )
    second = Trainee(
        outputs + Apply(lambda a, b: (b + a) ** 2, "ya", "yb", to="follow"),
        Loss("follow"),
        Updater("b"),
    )
    model = learner(Plan([first, second]), make, lr=0.05, epochs=400, max_grad_norm=100)
    update = model.update(rlcore.Batch(x=np.ones((3, 1), np.float32)))
    assert (model.a.weight.item(), model.b.weight.item()) == pytest.approx((3, -3), abs=0.01)
    assert list(update.metrics) == ["to_0", "to_4", "follow"]


def test_trainees_take_turns_over_shuffled_epochs_of_the_prepared_rows(make):
    seen = []

    def trainee(name):
        note = Apply(lambda x: seen.append((name, x[:, 0].tolist())) or x, "double", to="x")
        return Trainee(Take("double") + note + Run(name, "x", to="y"), Loss("y"), Updater(name))

    plan = Plan(
        [trainee("a"), trainee("b")], prepare=Take("x") + Apply(lambda x: 2 * x, "x", to="double")
    )
    learner(plan, make, epochs=2, batch_size=4).update(
        rlcore.Batch(x=np.arange(6, dtype=np.float32).reshape(2, 3, 1), shape=(2, 3))
    )
    assert [name for name, _ in seen] == ["a", "b"] * 4
    epochs = [seen[at][1] + seen[at + 2][1] for at in (0, 4)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == [0, 2, 4, 6, 8, 10]
    assert epochs[0] != epochs[1]


def test_the_example_solves_cartpole():
    assert (
        rlcore.train(
            ActorCritic, "CartPole-v1", seed=0, stop_at=475, eval_episodes=100, quiet=True
        ).score
        >= 475
    )

"""Each learner on each kind of action space that it takes."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlcore
from rlcore.data.nest import leaves, map_leaves, take
from tests.learners.helpers import build
from tests.learners.toys import SPACES, Mimic, learners_for
from tests.toys import Echo

QUICK = {"seed": 0, "quiet": True, "workers": 0, "hidden": (32,), "lr": 5e-3, "eval_every": 0}
OWN = {
    "ppo": {"num_envs": 8, "horizon": 16, "batch_size": 64, "lr": 2e-3},
    "r2d2": {"length": 2, "burn_in": 0, "memory_size": 16, "warm_up": 200, "epsilon_steps": 1000},
    "dqn": {"warm_up": 200, "epsilon_steps": 1000},
}


def train(learner, steps=2500, **env_kwargs):
    settings = QUICK | OWN.get(learner, {"warm_up": 200, "batch_size": 32})
    settings |= {} if learner == "ppo" else {"steps_per_update": 6}
    return rlcore.train(learner, Mimic, env_kwargs=env_kwargs, steps=steps, **settings)


@pytest.mark.parametrize(
    ("space", "learner"), [(name, each) for name in SPACES for each in learners_for(name)]
)
def test_a_learner_solves_a_space_that_it_takes(space, learner):
    assert train(learner, space=space).score > 0.9


@pytest.mark.parametrize(
    ("learner", "space", "masked"),
    [
        ("ppo", "Dict", "info"),
        ("ppo", "MultiBinary", "obs"),
        ("dqn", "MultiDiscrete", "method"),
        ("r2d2", "Tuple", "obs"),
        ("sac", "Discrete", "info"),
    ],
)
def test_no_masked_choice_is_taken_on_any_axis(learner, space, masked):
    assert train(learner, space=space, masked=masked).score > 0.9


@pytest.mark.parametrize("space", SPACES)
def test_bc_imitates_any_space_and_its_actions_are_in_it(space):
    env = Mimic(space)
    with rlcore.make(Mimic, 1, env_kwargs={"space": space}, workers=0, seed=0) as envs:

        def expert(obs):
            return map_leaves(lambda x: np.asarray(x)[None], env.wanted[obs[0]])

        with rlcore.Collector(expert, envs) as collector:
            data = rlcore.datasets.from_episodes(collector.episodes(60), envs.spec)
        options = {"steps": 8000, "batch_size": 32, "lr": 0.01, "seed": 0, "quiet": True}
        run = rlcore.train("bc", data, eval_env=envs, eval_every=0, hidden=(32,), **options)
    assert run.score > 0.97
    assert env.action_space.contains(run.policy(0))
    assert env.action_space.contains(take(run.policy(np.arange(3), deterministic=False), 2))


def test_a_nested_mask_means_what_it_does_to_gymnasium():
    space = spaces.Dict(a=spaces.MultiDiscrete([2, 3]), b=spaces.MultiBinary(2), c=SPACES["Box"])
    policy = build(rlcore.PPO, rlcore.Spec(spaces.Discrete(2), space), {}).policy
    mask = {"a": (np.int8([0, 1]), np.int8([0, 0, 1])), "b": np.int8([1, 0]), "c": None}
    for action in (space.sample(mask), policy(0, mask), policy(0, mask, deterministic=False)):
        assert (action["a"].tolist(), action["b"].tolist()) == ([1, 2], [1, 0])


@pytest.mark.parametrize(
    ("kind", "space"),
    [
        *((rlcore.PPO, name) for name in ("Discrete", "MultiDiscrete", "Tuple")),
        (rlcore.DQN, "MultiDiscrete"),
        (rlcore.SAC, "Discrete"),
    ],
)
def test_the_distribution_has_the_frequencies_of_sampled_actions(kind, space):
    policy = build(kind, rlcore.Spec(spaces.Discrete(2), SPACES[space]), {}).policy
    with torch.no_grad():
        policy.network.head.layers[-1].bias.normal_(generator=torch.Generator().manual_seed(0))
    drawn, best = policy(np.zeros(20_000, int), deterministic=False), policy(0)
    same = [(x == y).reshape(20_000, -1) for x, y in zip(leaves(drawn), leaves(best), strict=True)]
    chance = float(policy.distribution(0).log_prob(best).exp())
    assert np.concatenate(same, 1).all(1).mean() == pytest.approx(chance, abs=0.015)


@pytest.mark.parametrize("kind", [rlcore.PPO, rlcore.SAC, rlcore.TD3])
def test_a_density_is_per_unit_of_the_envs_actions(kind):
    policy = build(kind, rlcore.Spec(spaces.Discrete(2), spaces.Box(0, 10, (1,))), {}).policy
    grid = np.linspace(*((0.001, 9.999) if kind is rlcore.SAC else (-20, 30)), 5000)
    density = policy.distribution(np.zeros(5000, int)).log_prob(grid[:, None]).exp()
    assert float(density.sum()) * (grid[1] - grid[0]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("learner", "space", "able"),
    [
        ("td3", "Discrete", "BC, DQN, .*PPO, R2D2, R2D3, SAC$"),
        ("sac", "MultiBinary", "BC, DQN, PPO, R2D2, R2D3$"),
        ("dqn", "Dict", "BC, PPO$"),
    ],
)
def test_a_space_is_refused_before_any_step_naming_the_learners_that_take_it(learner, space, able):
    steps = []

    class Watched(Echo):
        def step(self, action):
            steps.append(action)
            return super().step(action)

    with pytest.raises(ValueError, match=able):
        rlcore.train(learner, lambda: Watched(SPACES[space]), workers=0)
    assert not steps

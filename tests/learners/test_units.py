"""Learning does not depend on the units or sizes of rewards, observations and actions."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformReward

import rlcore
from rlcore.data.batch import Batch
from rlcore.learners.scales import ReturnScale
from rlcore.nets.encoders import StockEncoder
from rlcore.nets.images import ImageSettings
from tests.learners.helpers import batches, build, pool, trained
from tests.toys import Treadmill

LARGEST = np.finfo(np.float32).max
SHORT = {"warm_up": 100, "steps_per_update": 8, "batch_size": 16, "hidden": (16,)}
SEQUENCES = SHORT | {"length": 4, "burn_in": 1, "memory_size": 8}
QUICK = {
    "ppo": {"steps": 3000, "horizon": 16, "epochs": 4, "batch_size": 64},
    "dqn": {"steps": 1500, "warm_up": 100, "epsilon_steps": 500, "steps_per_update": 8},
}


class Cue(gymnasium.Env):
    """One-step episodes that pay 1 for naming which of two observations is shown."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, *shown):
        self.observation_space, self.shown = space, [np.array(x, space.dtype) for x in shown]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return self.shown[self.cue], {}

    def step(self, action):
        return self.shown[self.cue], float(action == self.cue), True, False, {}


class Aim(gymnasium.Env):
    """One-step episodes that pay for an action near `best`."""

    observation_space = spaces.Discrete(1)

    def __init__(self, low, high, best):
        self.action_space, self.best = spaces.Box(low, high, (1,), np.float32), best

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return 0, -abs(float(action[0]) - self.best), True, False, {}


def numbers(dtype):
    return spaces.Box(-np.inf, np.inf, (2,), dtype)


def lit(shape, value):
    picture = np.zeros(shape)
    picture[-1, -1] = value
    return picture


def scaled(env, factor):
    return lambda: TransformReward(gymnasium.make(env), lambda reward: reward * factor)


def recorded(env, factor):
    with pool(scaled(env, factor)) as envs:
        episodes = rlcore.Collector(None, envs).episodes(4)
        return rlcore.datasets.from_episodes(episodes, envs.spec)


def first_outputs(policy):
    obs = torch.linspace(-1, 1, 8 * policy.spec.observation_space.shape[0]).reshape(8, -1)
    state = [torch.from_numpy(policy.initial_state(8))] if policy.recurrent else []
    return policy.read(obs, *state)[0].detach()


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("ppo", "CartPole-v1", lambda unit: {"horizon": 16}),
        ("ppo", "Pendulum-v1", lambda unit: {"horizon": 16, "memory": "gru", "vtrace": True}),
        ("dqn", "CartPole-v1", lambda unit: SHORT),
        ("dqn", "CartPole-v1", lambda unit: SHORT | {"atoms": 9, "v_min": 0, "v_max": 50 * unit}),
        ("r2d2", "CartPole-v1", lambda unit: SEQUENCES),
        (
            "r2d3",
            "CartPole-v1",
            lambda unit: SEQUENCES | {"margin": unit / 2, "demos": recorded("CartPole-v1", unit)},
        ),
        ("sac", "Pendulum-v1", lambda unit: SHORT | {"priority_exponent": 0.6}),
        ("sac", "Pendulum-v1", lambda unit: SHORT | {"critic": "plain", "temperature": unit / 4}),
        ("sac", "CartPole-v1", lambda unit: SHORT),
        ("td3", "Pendulum-v1", lambda unit: SHORT),
        ("td3vae", "Pendulum-v1", lambda unit: SHORT | {"pretrain_updates": 5, "alpha": 0.5}),
        ("iql", "Pendulum-v1", lambda unit: {"batch_size": 16}),
        ("iql", "CartPole-v1", lambda unit: {"batch_size": 16, "advantage_weight": 2 / unit}),
    ],
)
def test_scaling_the_reward_by_a_power_of_two_changes_no_action(name, env, settings):
    def outputs(unit):
        source = recorded(env, unit) if name == "iql" else scaled(env, unit)
        policy = trained(name, source, steps=500, **settings(unit))[0].last_policy
        found = first_outputs(policy)
        return found / unit if getattr(policy, "support", None) is not None else found

    expected = outputs(1)
    for unit in (2.0**13, 2.0**-20):
        torch.testing.assert_close(outputs(unit), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("factor", [1e4, 1e-6])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ppo", {}),
        ("dqn", {"target_period": 10}),
        ("sac", {"temperature": 0, "tau": 0.2, "warm_up": 100, "steps_per_update": 8}),
    ],
)
def test_values_are_in_the_envs_units(name, settings, factor):
    def env():
        return TransformReward(Treadmill(), lambda reward: reward * factor)

    options = QUICK.get(name, {}) | settings | {"steps": 5000, "gamma": 0.8}
    learner, obs = trained(name, env, **options)[1], torch.zeros(1)
    given = (obs, obs.long()) if name == "sac" else (obs,)
    values = (learner.value if name == "ppo" else learner.action_values)(*given)
    np.testing.assert_allclose(values.detach(), 5 * factor, rtol=0.03)


def test_the_priorities_of_an_update_are_in_the_envs_units():
    with pool("CartPole-v1") as envs:
        learner = build(rlcore.DQN, envs.spec, {})
        (batch,) = batches(learner, envs, 1)
    larger = Batch(dict(batch.items()) | {"reward": 1024 * batch.reward})
    priorities = copy.deepcopy(learner).update(larger).priorities
    torch.testing.assert_close(priorities, 1024 * learner.update(batch).priorities)


def test_a_change_in_the_scale_of_returns_leaves_the_critics_values_as_they_were():
    critic, scale, x = torch.nn.Linear(3, 1), ReturnScale(), torch.randn(5, 3)
    assert not scale.restore(critic(x)).any()
    scale.follow(torch.tensor([1.0, 3.0]), critic)
    before = scale.restore(critic(x))
    scale.follow(torch.tensor([100.0, 300.0]), critic)
    assert scale.scale > 50
    torch.testing.assert_close(scale.restore(critic(x)), before, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize(
    "cue",
    [
        (numbers(np.float64), [1.7e9, 0.1], [1.7e9 + 1, 0.1]),
        (numbers(np.int64), [1_700_000_000_000, 0], [1_700_000_000_001, 0]),
        (numbers(np.float32), [1e-9, 7e5], [2e-9, 7e5]),
        (spaces.Box(0, 2, (5, 5), np.uint8), lit((5, 5), 1), lit((5, 5), 2)),
        (spaces.Box(0, 255, (5, 5), np.uint8), lit((5, 5), 0) + 99, lit((5, 5), 1) + 99),
        (spaces.Discrete(10**6), 7, 7 + 4096),
    ],
    ids=["timestamp", "milliseconds", "tiny", "small range", "dim", "a million values"],
)
def test_a_cue_is_learned_in_any_units(name, cue):
    assert trained(name, lambda: Cue(*cue), **QUICK[name])[0].score == 1


def test_a_cue_in_the_last_rows_of_a_large_image_is_learned():
    pictures = np.zeros((2, 64, 64))
    pictures[1, -4:] = 255
    space, settings = spaces.Box(0, 255, (64, 64), np.uint8), {"steps": 400, "batch_size": 8}
    run, _ = trained("dqn", lambda: Cue(space, *pictures), **QUICK["dqn"] | settings, lr=1e-3)
    assert run.score == 1


@pytest.mark.parametrize("height", [*range(12, 20), *range(36, 53), 64, 84, 96])
def test_the_stock_encoder_reads_every_pixel(height):
    encoder = StockEncoder(spaces.Box(0, 255, (height, height + 5), np.uint8), ImageSettings())
    for weight in encoder.parameters():
        torch.nn.init.ones_(weight)
    picture = torch.ones(1, 1, height, height + 5, requires_grad=True)
    encoder(picture).sum().backward()
    assert picture.grad.all()


def test_a_network_does_not_grow_with_the_number_of_values_of_an_observation():
    def weights(values):
        spec = rlcore.Spec(spaces.Discrete(values), spaces.Discrete(2))
        return sum(each.numel() for each in rlcore.PPO(spec).policy.parameters())

    assert weights(10**6) < 1.1 * weights(4096)
    assert weights(10**12) < 4 * weights(4096)


def test_without_normalize_obs_observations_stay_raw():
    cue = numbers(np.float64), [1000, 0], [1001, 0]
    policy = trained("ppo", lambda: Cue(*cue), steps=200, horizon=16, normalize_obs=False)[0].policy
    assert policy.inputs(torch.tensor([[1001.0, 3.0]])).tolist() == [[1001, 3]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_policy_in_half_precision_takes_the_same_actions(dtype):
    cue = numbers(np.float32), [2e5, 0], [2e5 + 1, 0]
    policy = trained("ppo", lambda: Cue(*cue), **QUICK["ppo"])[0].policy.to(dtype)
    assert policy(np.float32(cue[1:])).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("low", "high", "best"),
    [(-LARGEST, LARGEST, 0.5), (1000, np.inf, 1001.5), (-LARGEST, -50, -50.5), (0, 1e20, 0.5)],
)
def test_ppo_finds_an_action_within_bounds_that_are_huge_or_one_sided(low, high, best):
    run, _ = trained("ppo", lambda: Aim(low, high, best), **QUICK["ppo"] | {"steps": 8000})
    assert run.last_policy(0) == pytest.approx(best, abs=0.1)


def test_huge_bounds_count_as_infinite_in_random_actions_and_in_refusals():
    with pool(lambda: Aim(-LARGEST, LARGEST, 0)) as envs:
        assert 0.5 < rlcore.Collector(None, envs).rollout(100).action.std() < 2
        with pytest.raises(ValueError, match=r"too large.*SAC takes.*PPO"):
            rlcore.SAC(envs.spec)


@pytest.mark.parametrize("name", ["bc", "iql"])
@pytest.mark.parametrize("bounds", [None, (-200, 200)])
def test_each_axis_of_a_datasets_actions_is_imitated_on_its_own_scale(name, bounds):
    obs = np.random.default_rng(0).uniform(-1, 1, (1000, 2)).astype(np.float32)
    actions = obs * np.float32([50, 0.1]) + np.float32([50, 0])
    arrays = {"observations": obs, "actions": actions, "rewards": np.zeros(1000)}
    spec = bounds and rlcore.Spec(numbers(np.float32), spaces.Box(*bounds, (2,)))
    data = rlcore.datasets.from_arrays(arrays | {"terminals": np.ones(1000, bool)}, spec)
    policy = trained(name, data, steps=30_000, batch_size=64)[0].policy
    assert (np.abs(policy(obs) - actions).mean(0) < 0.1 * actions.std(0)).all()

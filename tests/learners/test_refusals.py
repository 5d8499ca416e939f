"""Batches that a learner refuses, and observations that a policy does."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlcore
from rlcore.data.nest import map_leaves
from tests.learners.helpers import CASES, batches, build, pool


def altered(batch, **fields):
    """A field given as None is left out."""
    other = copy.copy(batch)
    other.__dict__ = {name: x for name, x in (vars(batch) | fields).items() if x is not None}
    return other


def assert_same(learner, twin):
    torch.testing.assert_close(learner.state_dict(), twin.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("kind", "env", "settings"), CASES)
def test_a_refused_batch_changes_nothing(kind, env, settings):
    with pool(env) as envs:
        learner, twin = (build(kind, envs.spec, settings) for _ in range(2))
        (batch,) = batches(build(kind, envs.spec, settings), envs, 1)
    for _ in range(2):
        for name in learner.needs or ["draw"]:
            with pytest.raises(ValueError, match=f"needs the batch fields {name}"):
                learner.update(altered(batch, **{name: None}))
        for name in learner.needs:
            for change in (lambda x: x[..., None], lambda x: x[1:]):
                with pytest.raises(ValueError, match=f"{name} has shape|needs sequences"):
                    learner.update(altered(batch, **{name: map_leaves(change, batch[name])}))
        if hasattr(batch, "gamma"):
            other = altered(batch)
            other.gamma = 0.5
            with pytest.raises(ValueError, match=r"gamma is 0\.5"):
                learner.update(other)
        assert_same(learner, twin)
        for each in (learner, twin):
            each.update(batch)
    assert_same(learner, twin)


@pytest.mark.parametrize("kernels", ["on", "off"])
def test_a_batch_that_fails_in_the_middle_of_a_step_changes_nothing(kernels, monkeypatch):
    class Own(rlcore.DQN):
        def step(self, batch):
            self.normal(3)
            update = super().step(batch)
            return rlcore.learners.Update({"bonus": batch.bonus.mean()}, update.priorities)

    monkeypatch.setenv("RLCORE_KERNELS", kernels)
    with pool("CartPole-v1") as envs:
        learner, twin = (build(Own, envs.spec, {}) for _ in range(2))
        (batch,) = batches(build(Own, envs.spec, {}), envs, 1)
    mask = np.ones((16, 2), np.int8)
    for _ in range(6):
        with pytest.raises(AttributeError, match="no field 'bonus'"):
            learner.update(altered(batch, action_mask=mask, next_action_mask=mask))
    assert not learner.policy.needs_mask
    for each in (learner, twin):
        each.update(altered(batch, bonus=batch.reward))
    assert_same(learner, twin)
    assert learner.updater.statuses == twin.updater.statuses


def test_an_empty_batch_is_refused():
    with pool("CartPole-v1") as envs:
        learner = build(rlcore.DQN, envs.spec, {})
        (batch,) = batches(learner, envs, 1)
    with pytest.raises(ValueError, match="at least one row"):
        learner.update(batch[:0])


BAD_OBSERVATIONS = [
    (spaces.Box(-1, 1, (2,)), [np.inf, 5], [0, np.nan], "obs is nan at element 1, expected a"),
    (spaces.Discrete(3, start=-1), -1, 2, "obs is 2, expected an integer from -1 to 1"),
    (spaces.Discrete(3), 2, 0.5, "obs is 0.5, expected a value that int64 can hold"),
    (spaces.MultiDiscrete([2, 3]), [1, 2], [2, 0], "2 at element 0, expected an integer from 0"),
    (spaces.MultiBinary(2), [1, 0], [0, 2], "2 at element 1, expected an integer from 0 to 1"),
]


@pytest.mark.parametrize("convert", [lambda x: x, np.array, torch.tensor])
@pytest.mark.parametrize(("space", "good", "bad", "message"), BAD_OBSERVATIONS)
def test_a_policy_refuses_the_observations_that_a_pool_does(space, good, bad, message, convert):
    policy = rlcore.DQN(rlcore.Spec(space, spaces.Discrete(2))).policy
    assert policy(convert([good, good])).shape == (2,)
    for obs in (bad, [good, bad], [[good], [bad]]):
        with pytest.raises(ValueError, match=message):
            policy(convert(obs))


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_the_error_names_the_key_and_unread_keys_are_ignored(convert):
    space = spaces.Dict(cell=spaces.Discrete(3), x=spaces.Box(-1, 1, ()))
    policy = rlcore.DQN(rlcore.Spec(space, spaces.Discrete(2))).policy
    obs = {"x": convert(0.0), "cell": convert(2), "other": convert(np.nan)}
    assert policy(obs) in (0, 1)
    with pytest.raises(ValueError, match=r"obs\['x'\] is nan"):
        policy(obs | {"x": convert(np.nan)})


def test_act_refuses_them_before_it_draws(make):
    envs = make("CartPole-v1", 2, seed=0)
    policy, step = rlcore.R2D2(envs.spec).policy, envs.reset()
    step.obs[1, 3], noise = np.nan, policy.noise.state()
    with pytest.raises(ValueError, match="obs is nan at element 3"):
        policy.act(step, policy.initial_state(2), explore=True)
    np.testing.assert_array_equal(policy.noise.state(), noise)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_call_of_a_policy_can_still_be_traced(make):
    policy, obs = rlcore.PPO(make("Pendulum-v1").spec).policy, torch.randn(5, 3)
    for traced in (
        torch.export.export(policy, (obs,), strict=False).module(),
        torch.vmap(policy),
        torch.compile(policy, backend="eager"),
    ):
        torch.testing.assert_close(traced(2 * obs), policy(2 * obs))

import numpy as np
import pytest
import torch

import rlcore
from rlcore.compute.devices import to_tensors
from tests.learners.helpers import SEQUENCES, batches, build, pool, trained
from tests.toys import Counter, Lock, Match, Recall, Treadmill

QUICK = SEQUENCES | {
    "steps": 3000,
    "warm_up": 100,
    "epsilon_steps": 1000,
    "steps_per_update": 8,
    "target_period": 10,
    "memory_size": 16,
    "lr": 1e-2,
}


def as_tensors(batch):
    return rlcore.Batch(to_tensors(vars(batch), "cpu"))


@pytest.mark.parametrize(("memory", "burn_in"), [("lstm", 0), ("gru", 4)])
def test_r2d2_remembers_a_cue_and_knows_its_worth(memory, burn_in):
    own = {
        "memory": memory,
        "burn_in": burn_in,
        "n_step": 1,
        "gamma": 0.5,
        "rescale": False,
        "steps": 6000,
        "epsilon_end": 0.3,
        "lr": 3e-3,
    }
    run, learner = trained(rlcore.R2D2, Recall, **QUICK | own)
    assert run.score == 1
    values = learner.action_values(torch.tensor([2, 0, 0])).detach()
    np.testing.assert_allclose(values, [[0.25, 0.25], [0.5, 0.5], [0, 1]], atol=0.05)


@pytest.mark.parametrize(("terminate", "expected"), [(False, 5), (True, 1)])
@pytest.mark.parametrize("kind", [rlcore.R2D2, rlcore.R2D3])
def test_rescaled_values_bootstrap_through_a_time_limit_but_not_a_termination(
    kind, terminate, expected
):
    class Hidden(Treadmill):
        """Cut at random, since a memory could count the steps to a fixed limit."""

        def step(self, action):
            return 0, 1.0, terminate, self.np_random.random() < 0.3, {}

    own = {"gamma": 0.8} | ({"demo_ratio": 0} if kind is rlcore.R2D3 else {})
    _, learner = trained(kind, Hidden, **QUICK | own)
    values = rlcore.ops.value_unscale(learner.action_values(torch.zeros(1)).detach())
    np.testing.assert_allclose(values, expected, rtol=0.04)


def test_a_reward_at_the_end_of_a_long_episode_reaches_its_first_step():
    class Late(Counter):
        def step(self, action):
            obs, _, ended, *rest = super().step(action)
            return obs, 100.0 * ended, ended, *rest

    _, learner = trained(rlcore.R2D2, lambda: Late(7), **QUICK, gamma=0.9)
    values = rlcore.ops.value_unscale(learner.action_values(torch.arange(7.0)).detach())
    np.testing.assert_allclose(values.amax(1), 100 * 0.9 ** np.arange(7)[::-1], rtol=0.06)


@pytest.mark.parametrize("memory", ["lstm", "gru"])
def test_replaying_from_the_stored_state_gives_the_values_of_the_whole_episode(memory):
    with pool(lambda: Counter(11)) as envs:
        own = {"memory": memory, "normalize_obs": False, "burn_in": 4}
        learner = build(rlcore.R2D2, envs.spec, SEQUENCES | own)
        (batch,) = batches(learner, envs, 1)
    assert set(batch.burn_in) == {0, 3, 4}
    whole, found = learner.action_values(torch.arange(12.0)), learner._trained(as_tensors(batch))
    for row, (burn_in, length) in enumerate(zip(batch.burn_in, batch.length, strict=True)):
        expected = whole[batch.obs[row, burn_in : length + 1].astype(int)]
        torch.testing.assert_close(found.values[: len(expected), row], expected)
        torch.testing.assert_close(found.target_values[: len(expected), row], expected)


def test_no_gradient_goes_through_the_burn_in_or_comes_from_padding():
    with pool(lambda: Counter(8)) as envs:
        learner = build(rlcore.R2D2, envs.spec, SEQUENCES | {"normalize_obs": False})
        (batch,) = batches(learner, envs, 1)
    batch.obs = torch.tensor(batch.obs, requires_grad=True)
    learner._errors(learner._trained(as_tensors(batch)), 2).square().sum().backward()
    time = np.arange(6)
    trained_steps = (time >= batch.burn_in[:, None]) & (time < batch.length[:, None])
    np.testing.assert_array_equal(batch.obs.grad != 0, trained_steps)


def constant_values(learner, online, target):
    for network, values in ((learner.policy.network, online), (learner.target, target)):
        network.head.layers[-1].weight.data.zero_()
        network.head.layers[-1].bias.data.copy_(torch.tensor(values))


def test_r2d3s_terms_and_priority_have_their_literal_values():
    own = {"dueling": False, "rescale": False, "gamma": 0.5, "burn_in": 1, "weight_decay": 0.01}
    own |= {"normalize_reward": False}
    weights = {"n_step_weight": 2, "one_step_weight": 3, "margin_weight": 5}
    learner = build(
        rlcore.R2D3,
        rlcore.Spec(Recall.observation_space, Recall.action_space),
        SEQUENCES | own | weights,
    )
    constant_values(learner, [1.0, 0.0], [8.0, 100.0])
    squares = sum(p.square().sum().item() for p in learner.policy.parameters())
    # One step of burn-in, two real ones, and one of padding.
    batch = rlcore.Batch(
        obs=[[0] * 5],
        action=[[0, 1, 0, 1]],
        reward=np.float32([[50, 2, 4, 50]]),
        burn_in=[1],
        length=[3],
        terminated=[False],
        weight=np.float32([0.6]),
        is_expert=[[True, True, False, True]],
    )
    update = learner.update(batch)
    n_step, one_step = [2 + 2 + 2 - 0, 4 + 4 - 1], [2 + 4 - 0, 4 + 4 - 1]
    terms = [0.2 * np.square(n_step).sum(), 0.2 * np.square(one_step).sum(), 0.2 * 1.8, squares]
    names = "n_step_loss", "one_step_loss", "margin_loss", "decay_loss"
    assert [update.metrics[name].item() for name in names] == pytest.approx(terms)
    assert update.metrics["loss"].item() == pytest.approx(np.dot([2, 3, 5, 0.01], terms))
    assert update.priorities.item() == pytest.approx(0.9 * 7 + 0.1 * 6.5)


@pytest.mark.parametrize(
    "wrong", [{"n_step": 3}, {"sequences": None}, {"sequences": rlcore.Sequences(4, 1)}]
)
def test_a_buffer_that_is_cut_otherwise_is_refused(wrong, make):
    envs = make("CartPole-v1", 2)
    learner = build(rlcore.R2D2, envs.spec, SEQUENCES)
    buffer = rlcore.ReplayBuffer(99, envs.spec, **learner.replay_settings() | wrong)
    rlcore.Collector(None, envs, buffer).collect(steps=40)
    with pytest.raises(ValueError, match="replay_settings"):
        learner.update(buffer.sample(4))
    assert learner.updates == 0


@pytest.fixture
def expert(make):
    envs = make(Lock, workers=0)
    episodes = rlcore.Collector(lambda obs: np.take(Lock.CODE, obs), envs).episodes(2)
    return rlcore.datasets.from_episodes(episodes, envs.spec)


def test_demonstrations_open_a_lock_that_exploring_does_not(expert):
    quick = QUICK | {"steps": 1500}
    run, _ = trained(rlcore.R2D3, Lock, **quick, demos=expert)
    assert (run.score, trained(rlcore.R2D2, Lock, **quick)[0].score) == (1, 0)
    assert np.mean(
        [r["expert_share"] for r in run.history if "expert_share" in r]
    ) == pytest.approx(0.25, abs=0.1)


def test_pretraining_alone_imitates_the_expert(expert):
    run, _ = trained(
        rlcore.R2D3, Lock, **QUICK | {"steps": 1, "lr_steps": 0}, demos=expert, pretrain_updates=150
    )
    assert run.score == 1


@pytest.mark.parametrize("rescale", [True, False])
def test_r2d3_trains_on_minigrid_at_the_usual_settings(rescale):
    from bench.doorkey_expert import demonstrations

    run, learner = trained(
        rlcore.R2D3,
        lambda: rlcore.tasks.minigrid("DoorKey-5x5"),
        demos=demonstrations(5, "DoorKey-5x5"),
        steps=500,
        warm_up=250,
        gamma=0.99,
        burn_in=2,
        length=20,
        n_step=5,
        batch_size=64,
        lr=5e-4,
        tau=0.001,
        alpha=0.6,
        beta=0.4,
        demo_ratio=0.25,
        margin=0.8,
        weight_decay=1e-5,
        hidden=(128, 128, 512),
        categories=(11, 6, 3),
        rescale=rescale,
    )
    assert learner.updates == 8
    assert 0 < run.history[-1]["margin_loss"] < 0.8


def test_learning_waits_for_the_first_whole_sequence():
    own = {"warm_up": 0, "length": 20, "steps": 320}
    _, learner = trained(rlcore.R2D2, lambda: Counter(50), **QUICK | own)
    assert learner.updates == 40


def test_each_env_can_have_an_epsilon_of_its_own(make):
    envs = make("CartPole-v1", 3, seed=0)
    learner = build(
        rlcore.R2D2, envs.spec, {"epsilon_end": 0.5, "epsilon_spread": 2, "dueling": False}
    )
    constant_values(learner, [1.0, 0.0], [0.0, 0.0])
    actions = rlcore.Collector(learner.policy, envs).rollout(3000).action
    np.testing.assert_allclose(2 * actions.mean(0), [0.5, 0.25, 0.125], atol=0.04)


@pytest.mark.parametrize("memory", ["lstm", "gru"])
def test_recurrent_ppo_remembers_a_cue_across_rollouts(memory):
    own = {"horizon": 8, "epochs": 4, "batch_size": 32, "memory_size": 16, "gamma": 0.5}
    run, learner = trained(rlcore.PPO, Recall, steps=3000, memory=memory, **own)
    assert run.score == 1
    value = learner.value(torch.tensor([1]), torch.from_numpy(run.policy.initial_state(1)))
    assert value.item() == pytest.approx(0.25, abs=0.05)


def test_recurrent_ppo_bootstraps_through_a_time_limit():
    class Hidden(Treadmill):
        def step(self, action):
            return 0, 1.0, False, self.np_random.random() < 0.3, {}

    own = {"horizon": 8, "epochs": 2, "memory_size": 8, "gamma": 0.8}
    _, learner = trained(rlcore.PPO, Hidden, steps=5000, memory="gru", **own)
    assert learner.value(torch.zeros(1), torch.zeros(1, 8)).item() == pytest.approx(5, rel=0.03)


def test_recurrent_ppo_replays_what_it_acted_on(make):
    envs = make([lambda: Counter(3), lambda: Counter(5)], workers=0)
    learner = build(
        rlcore.PPO,
        envs.spec,
        {"memory": "lstm", "epochs": 1, "batch_size": 7, "lr": 1e-30, "normalize_obs": False},
    )
    learner.policy.network.head.layers[-1].weight.data *= 300
    collector = rlcore.Collector(learner.policy, envs)
    for _ in range(2):
        assert learner.update(collector.rollout(7)).metrics["approx_kl"].abs() < 1e-7


def test_a_recurrent_policy_is_saved_exported_and_never_run_without_its_state(tmp_path, make):
    policy = rlcore.train("r2d2", Match, steps=50, warm_up=0, run_dir=tmp_path, quiet=True).policy
    step, loaded = make(Match, 5, workers=0).reset(), rlcore.load(tmp_path)
    state = np.random.default_rng(0).random((5, 128), np.float32)
    action, after, _ = policy.act(step, state, explore=False)
    exported = loaded.export().module()(torch.from_numpy(step.obs), torch.from_numpy(state))
    torch.testing.assert_close(exported, (torch.from_numpy(action), torch.from_numpy(after)))
    with pytest.raises(TypeError, match="needs its state"):
        loaded(step.obs)
    assert loaded.network.core.training, "cuDNN has no backward pass in eval mode"

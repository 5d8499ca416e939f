import copy
import signal

import gymnasium
import numpy as np
import pytest
import torch

import rlcore
from tests.learners.helpers import batches, build, pool, trained
from tests.toys import Match, Treadmill

QUICK = {
    "steps": 2400,
    "warm_up": 400,
    "steps_per_update": 3,
    "batch_size": 64,
    "lr": 5e-3,
    "hidden": (32, 32),
}
OWN = {rlcore.SAC: {}, rlcore.TD3: {}, rlcore.TD3VAE: {"pretrain_updates": 300, "vae_lr": 5e-3}}


@pytest.mark.parametrize("kind", OWN)
def test_actions_are_learned_in_the_envs_units(kind):
    run, _ = trained(kind, lambda: Match(continuous=True), **QUICK | OWN[kind])
    np.testing.assert_allclose(
        run.policy(np.array([[-1], [0], [1]])), [[9.5], [10], [10.5]], atol=0.1
    )


@pytest.mark.parametrize(("terminate", "expected"), [(False, 5), (True, 1)])
@pytest.mark.parametrize("kind", OWN)
def test_values_bootstrap_through_a_time_limit_but_not_a_termination(kind, terminate, expected):
    def factory():
        env = Treadmill(terminate)
        env.action_space = gymnasium.spaces.Box(-1, 1, (1,))
        return env

    own = OWN[kind] | ({"initial_temperature": 1e-4} if kind is rlcore.SAC else {})
    _, learner = trained(kind, factory, **QUICK | own, gamma=0.8, tau=0.2)
    values = learner.action_values(torch.zeros(1), torch.zeros(1, 1))
    np.testing.assert_allclose(values.detach(), expected, rtol=0.03)


def changed_by(learner, batch):
    before = copy.deepcopy(learner)
    learner.update(batch)
    pairs = zip(learner.named_parameters(), before.parameters(), strict=True)
    return {
        name.removeprefix("policy.").partition(".")[0]
        for (name, new), old in pairs
        if not torch.equal(new, old)
    }


def test_td3s_actor_and_targets_move_every_second_update():
    with pool("Pendulum-v1") as envs:
        learner = build(rlcore.TD3, envs.spec, {})
        data = batches(learner, envs, 2)
    assert [changed_by(learner, batch) for batch in data] == [
        {"critics"},
        {"critics", "network", "targets", "actor_target"},
    ]


@pytest.fixture
def latent():
    with pool("Pendulum-v1") as envs:
        learner = build(
            rlcore.TD3VAE, envs.spec, {"policy_delay": 1, "hidden": (32, 32), "vae_lr": 1e-2}
        )
        buffer = rlcore.ReplayBuffer(999, envs.spec, **learner.replay_settings(), seed=0)
        with rlcore.Collector(None, envs, buffer) as collector:
            collector.collect(steps=900, tags={"warm_up": True})
        yield learner, envs, buffer


def test_warm_up_rows_train_the_vae_alone(latent):
    learner, _, buffer = latent
    batch = buffer.sample(16)
    assert changed_by(learner, batch) == {"encoder", "decoder"}

    learner.reward_scale.on = False
    batch.warm_up[:8], twin = False, copy.deepcopy(learner)
    learner.update(batch)
    batch.reward[8:] += 100
    twin.update(batch)
    torch.testing.assert_close(list(learner.parameters()), list(twin.parameters()), rtol=0, atol=0)


def test_latents_keep_to_the_datas_percentiles_and_a_stale_one_is_encoded_again(latent):
    learner, envs, buffer = latent
    for _ in range(500):
        learner.scale_lr(1 if learner.updates < 300 else 0.01)
        learner.update(buffer.sample(200))
    policy, data = learner.policy, buffer.sample(5000)
    context = policy.context(policy.inputs(torch.from_numpy(data.obs)))
    encoded = learner._encode(context, policy.unit_action(torch.from_numpy(data.action)))[
        0
    ].detach()
    np.testing.assert_allclose(policy.latent_range, np.percentile(encoded, [2, 98], 0), atol=0.1)

    policy.deviation = 10
    steps = rlcore.Collector(policy, envs).rollout(20).flatten()
    np.testing.assert_allclose(
        [steps.latent.min(0), steps.latent.max(0)], policy.latent_range, atol=1e-6
    )

    data.warm_up[:], data.latent[:] = False, encoded.numpy()
    assert learner.update(data).metrics["reencoded_share"] < 0.05
    data.latent[:] += 5
    assert learner.update(data).metrics["reencoded_share"] > 0.8


def test_a_signal_during_pretraining_changes_nothing_that_follows(tmp_path):
    class Interrupted(rlcore.TD3VAE):
        def update(self, batch):
            if self.updates == at:
                signal.raise_signal(signal.SIGINT)
            return super().update(batch)

    def train(name):
        own = {"warm_up": 40, "pretrain_updates": 9, "steps": 60, "hidden": (8,), "eval_every": 0}
        run = rlcore.train(
            Interrupted, "Pendulum-v1", seed=0, run_dir=tmp_path / name, resume=True, **own
        )
        return run.policy.state_dict()

    at = 1
    with pytest.raises(KeyboardInterrupt):
        train("stopped")
    at = None
    torch.testing.assert_close(train("stopped"), train("straight"), rtol=0, atol=0)

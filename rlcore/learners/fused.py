"""Native kernels that stand in for whole steps of the stock learners. Their torch forms are the
oracles in the tests."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlcore import _core, kernels, ranks
from rlcore.batch import Batch
from rlcore.learners.base import Learner, Update
from rlcore.nest import Nest, leaves, map_leaves
from rlcore.nets.inputs import to_tensors
from rlcore.nets.networks import Network
from rlcore.policies import GaussianPolicy

if TYPE_CHECKING:
    from rlcore.learners.dqn import DQN
    from rlcore.learners.ppo import PPO
    from rlcore.learners.sac import SAC

_T = TypeVar("_T")

_REPLAY_FIELDS = ("obs", "action", "reward", "next_obs", "discount", "weight")


def ppo_epochs(learner: "PPO", rows: Nest, orders: Tensor) -> Tensor | None:
    """Every gradient step on a rollout, and each one's metrics; or None if torch has to do it."""
    config, policy = learner.config, learner.policy

    def build() -> _core.PpoSteps:
        assert isinstance(policy.network, Network)
        log_std = kernels.view(policy.log_std) if isinstance(policy, GaussianPolicy) else None
        optimizer = learner.optimizer.native(learner.parameters())
        return _core.PpoSteps(
            policy.network.native(),
            learner.critic.native(),
            log_std,
            optimizer,
            config.clip,
            config.value_weight,
            config.entropy_weight,
        )

    steps = None if "mask" in rows else _kernel(learner, build)
    if steps is None:
        return None
    columns = (rows[name] for name in ("draw", "log_prob", "advantage", "target"))
    arrays = [kernels.array(each) for each in (policy.network.encoder(rows["inputs"]), *columns)]
    metrics = [steps.epoch(*arrays, order, config.batch_size) for order in orders.numpy()]
    learner.optimizer.mark_changed()
    return torch.from_numpy(np.concatenate(metrics))


def successor_values(learner: "PPO", rollout: Batch, value: Tensor) -> Tensor | None:
    """V(next_obs) of every step, reusing V(obs) of the next step where that is the same."""
    arrays = all(type(leaf) is np.ndarray for leaf in leaves((rollout.obs, rollout.next_obs)))
    if not (arrays and isinstance(learner.critic, Network) and learner.critic.head.is_native()):
        return None
    differs = np.zeros(rollout.shape, np.bool_)
    differs[-1] = True
    for obs, next_obs in zip(leaves(rollout.obs), leaves(rollout.next_obs), strict=True):
        unequal = np.flatnonzero(obs[1:] != next_obs[:-1])
        differs.flat[unequal // max(obs[0, 0].size, 1)] = True
    rows, next_value = np.flatnonzero(differs), np.roll(value.numpy(), -1, 0)
    next_obs = map_leaves(lambda x: x.reshape(-1, *x.shape[2:]).take(rows, 0), rollout.next_obs)
    next_value.flat[rows] = learner.value(to_tensors(next_obs, value.device)).numpy()
    return torch.from_numpy(next_value)


def dqn_update(learner: "DQN", batch: Batch) -> Update | None:
    """One update but for the copy into the target, or None if torch has to do it."""
    config, policy = learner.config, learner.policy

    def build() -> _core.DqnSteps:
        optimizer = learner.optimizer.native(policy.parameters())
        assert isinstance(policy.network, Network)
        nets = policy.network.native(), learner.target.native()
        return _core.DqnSteps(
            *nets, policy.inputs.native(), optimizer, policy.start, policy.count, config.double
        )

    fields = _replay_arrays(batch, ("obs", "next_obs"))
    steps = _kernel(learner, build) if fields and not (config.atoms or policy.needs_mask) else None
    if steps is None:
        return None
    result = steps.step(*fields)
    learner.optimizer.mark_changed()
    return _as_update(result, ("loss", "value"))


def sac_update(learner: "SAC", batch: Batch, noise: Tensor) -> Update | None:
    """One update, or None if torch has to do it."""
    policy = learner.policy

    def build() -> _core.SacSteps:
        acting = learner.actor_optimizer.native([*policy.parameters(), learner.log_temperature])
        judging = learner.critic_optimizer.native(learner.critics.parameters())
        assert isinstance(policy.network, Network)
        nets = policy.network.native(), *learner.critics.native(), *learner.targets.native()
        arrays = tuple(map(kernels.view, (policy.centre, policy.radius, learner.log_temperature)))
        return _core.SacSteps(
            nets, policy.inputs.native(), arrays, (acting, judging), learner.config.tau
        )

    fields = _replay_arrays(batch, ("obs", "next_obs", "action"))
    steps = _kernel(learner, build) if fields else None
    if steps is None:
        return None
    result = steps.step(*fields, noise.numpy())
    learner.actor_optimizer.mark_changed()
    learner.critic_optimizer.mark_changed()
    return _as_update(result, ("critic_loss", "actor_loss", "entropy", "temperature"))


def _kernel(learner: Learner, build: Callable[[], _T]) -> _T | None:
    """A whole step leaves no moment for ranks to share gradients, and has no place for a memory."""
    if ranks.count() > 1 or learner.policy.recurrent:
        return None
    return kernels.kernel_for(learner, build, learner.config)


def _replay_arrays(batch: Batch, vectors: tuple[str, ...]) -> list[Any]:
    """A sample's fields, with the `vectors` flattened; or nothing unless all are plain arrays."""
    fields = {name: vars(batch).get(name) for name in _REPLAY_FIELDS}
    if (
        not all(type(field) is np.ndarray for field in fields.values())
        or batch.obs.dtype != np.float32
    ):
        return []
    return [
        batch[name].reshape(len(batch), -1) if name in vectors else field
        for name, field in fields.items()
    ]


def _as_update(result: Any, metrics: tuple[str, ...]) -> Update:
    """From an array of the metrics and then the priorities."""
    named = {name: torch.from_numpy(result[at, ...]) for at, name in enumerate(metrics)}
    return Update(named, torch.from_numpy(result[len(metrics) :]))

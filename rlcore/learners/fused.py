"""Native kernels that stand in for whole steps of the stock learners. Their torch forms are the
oracles in the tests."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from rlcore import _core, kernels
from rlcore.batch import Batch, Rollout
from rlcore.learners.base import Update
from rlcore.nest import Nest, take
from rlcore.nets.inputs import to_tensors
from rlcore.policies import GaussianPolicy

if TYPE_CHECKING:
    from rlcore.learners.dqn import DQN
    from rlcore.learners.ppo import PPO

_DQN_FIELDS = ("obs", "action", "reward", "next_obs", "discount", "weight")


def ppo_epochs(learner: "PPO", inputs: Nest, columns: tuple[Tensor, ...]) -> Tensor | None:
    """Every gradient step on a rollout, and each one's metrics; or None if torch has to do it."""
    config, policy = learner.config, learner.policy

    def build() -> _core.PpoSteps:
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

    steps = kernels.kernel_for(learner, build, config)
    if steps is None:
        return None
    arrays = [kernels.array(each) for each in (policy.network.encoder(inputs), *columns)]
    orders = (learner._shuffled(len(arrays[0])).numpy() for _ in range(config.epochs))
    metrics = [steps.epoch(*arrays, order, config.batch_size) for order in orders]
    learner.optimizer.mark_changed()
    return torch.from_numpy(np.concatenate(metrics))


def successor_values(learner: "PPO", rollout: Batch, value: Tensor) -> Tensor | None:
    """V(next_obs) wherever it matters, reusing V(obs) of the next step where that is the same."""
    if not (isinstance(rollout, Rollout) and value.is_cpu and learner.critic.head.is_native()):
        return None
    cut = np.array(rollout.truncated)
    cut[-1] = True
    next_value = value.roll(-1, 0)
    next_value[torch.from_numpy(cut)] = learner.value(
        to_tensors(take(rollout.next_obs, cut), value.device)
    )
    return next_value


def dqn_update(learner: "DQN", batch: Batch) -> Update | None:
    """One update but for the copy into the target, or None if torch has to do it."""
    config, policy = learner.config, learner.policy

    def build() -> _core.DqnSteps:
        optimizer = learner.optimizer.native(policy.parameters())
        nets = policy.network.native(), learner.target.native()
        return _core.DqnSteps(
            *nets, policy.inputs.native(), optimizer, policy.start, policy.count, config.double
        )

    fields: list[Any] = [vars(batch).get(name) for name in _DQN_FIELDS]
    if not all(type(field) is np.ndarray for field in fields) or fields[0].dtype != np.float32:
        return None
    steps = kernels.kernel_for(learner, build, config)
    if steps is None:
        return None
    for index in (0, 3):
        fields[index] = fields[index].reshape(len(fields[index]), -1)
    result = steps.step(*fields)
    learner.optimizer.mark_changed()
    loss, value = (torch.from_numpy(result[at, ...]) for at in (0, 1))
    return Update({"loss": loss, "value": value}, torch.from_numpy(result[2:]))

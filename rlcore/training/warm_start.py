"""Starts a learner from the weights of an earlier policy."""

from typing import Any

import torch

from rlcore.base import fingerprints
from rlcore.checkpoints import policies, serialization
from rlcore.learners import Learner
from rlcore.learners.targets import source_of, targets_in
from rlcore.policies import NetworkPolicy
from rlcore.training.run import Run


def start_from(init: Any, learner: Learner) -> str:
    """Give the learner's policy those weights and normalisers, and return a hash of them."""
    given = init.policy if isinstance(init, Run) else init
    if isinstance(given, NetworkPolicy):
        weights = dict(given.state_dict())
    else:
        weights = serialization.read(policies.file_of(given), "policy")["weights"]
    own = learner.policy.state_dict()
    tensors = {name: value for name, value in weights.items() if isinstance(value, torch.Tensor)}
    wanted = {name: value for name, value in own.items() if isinstance(value, torch.Tensor)}
    for name in wanted | tensors:
        theirs, ours = (
            tuple(each[name].shape) if name in each else None for each in (tensors, wanted)
        )
        if theirs != ours:
            raise ValueError(
                f"init has {theirs or 'nothing'} for {name}, but this policy has "
                f"{ours or 'nothing'}; pass the learner and the sizes that it was trained with"
            )
    learner.policy.load_state_dict(own | tensors)
    for target in targets_in(learner):
        if (source := source_of(target)) is not None:
            target.load_state_dict(source.state_dict())
    return fingerprints.digest(tensors)

"""What the learners that imitate a dataset's actions share."""

from torch import Tensor

from rlcore.data.batch import Batch
from rlcore.nets.action_scale import ActionScale
from rlcore.nets.networks import Network
from rlcore.policies import DeterministicPolicy, NetworkPolicy


def add_action_scale(policy: NetworkPolicy) -> None:
    """Have each Box axis of the policy work on the scale of the data's own actions."""
    network = policy.network
    assert isinstance(network, Network)
    if (size := policy.codec.continuous) and not network.spec.plain_spaces:
        network.action_scale = ActionScale(size, isinstance(policy, DeterministicPolicy))


def action_scale(policy: NetworkPolicy) -> ActionScale | None:
    return getattr(policy.network, "action_scale", None)


def observe_actions(policy: NetworkPolicy, batch: Batch) -> None:
    if (scale := action_scale(policy)) is not None:
        flat: Tensor = policy.codec.from_env(batch.flatten().action)
        scale.update(flat[:, len(policy.codec.choices) :])

"""The learners of agents that do not all share a policy."""

from collections.abc import Mapping

from torch import nn

from rlcore.learners.base import Learner
from rlcore.policies.per_agent import AgentPolicies


class AgentLearners(nn.Module):
    """One learner for each policy, all of one kind and config. `learners[name]` is one of them."""

    def __init__(self, learners: Mapping[str, Learner], names: Mapping[str, str]) -> None:
        super().__init__()
        self.by_name = dict(learners)
        self.parts = nn.ModuleList(learners.values())
        self.policy = AgentPolicies({name: each.policy for name, each in learners.items()}, names)
        first, *_ = learners.values()
        self.config, self.device = first.config, first.device

    def __getitem__(self, name: str) -> Learner:
        return self.by_name[self.policy.names.get(name, name)]

    def scale_lr(self, factor: float) -> None:
        for learner in self.by_name.values():
            learner.scale_lr(factor)


def each_learner(learner: Learner | AgentLearners) -> list[Learner]:
    return list(learner.by_name.values()) if isinstance(learner, AgentLearners) else [learner]

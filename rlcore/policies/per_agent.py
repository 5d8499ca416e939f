"""The policies of agents that do not all share one."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from rlcore.base import checks
from rlcore.data.nest import Nest
from rlcore.policies.base import NetworkPolicy


class AgentPolicies(nn.Module):
    """`policies[name]` is one of them, by its own name or by that of an agent which it plays."""

    def __init__(self, policies: Mapping[str, NetworkPolicy], names: Mapping[str, str]) -> None:
        super().__init__()
        # By position, since a module's name may not have a dot, as an agent's may.
        self.parts = nn.ModuleList(policies.values())
        self._order, self.names = list(policies), dict(names)
        """The name of each agent's policy."""

    @property
    def by_name(self) -> dict[str, NetworkPolicy]:
        return dict(zip(self._order, self.parts, strict=True))  # type: ignore[arg-type]

    @property
    def by_agent(self) -> dict[str, NetworkPolicy]:
        return {agent: self.by_name[name] for agent, name in self.names.items()}

    @property
    def settings(self) -> dict[str, Any]:
        return self[self._order[0]].settings

    def __getitem__(self, name: Any) -> NetworkPolicy:
        known = self.by_name | self.by_agent
        checks.one_of("agent or policy", str(name), known)
        return known[str(name)]

    def forward(
        self, obs: Mapping[Any, Nest], mask: Mapping[Any, Any] = {}, *, deterministic: bool = True
    ) -> dict[Any, Nest]:
        """Actions by agent, for observations by agent, as a PettingZoo parallel env has both."""
        if not isinstance(obs, Mapping):
            raise TypeError("these agents have policies of their own; call policy[agent](obs)")
        return {
            agent: self[agent](own, mask.get(agent), deterministic=deterministic)
            for agent, own in obs.items()
        }

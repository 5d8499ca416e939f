"""What policies over a Box share."""

from torch import Tensor

from rlcore.policies.base import NetworkPolicy


class BoxPolicy(NetworkPolicy):
    """Works on a scale where the Box is [-1, 1]. An axis without both bounds keeps its unit."""

    def draws_per_step(self) -> tuple[int, int]:
        return 0, self.codec.continuous

    def env_action(self, unit: Tensor) -> Tensor:
        """Actions in the env's units, shape and bounds, from [B, A] on the scale of -1 to 1."""
        return self.codec.to_env(unit)  # type: ignore[no-any-return]

    def unit_action(self, action: Tensor) -> Tensor:
        """Actions as [B, A] on the scale of -1 to 1. An axis whose bounds are equal gives 0."""
        return self.codec.from_env(action)

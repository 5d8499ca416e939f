"""What policies over a Box share."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlcore.data.spec import Spec
from rlcore.nets.networks import Network
from rlcore.nets.recurrent import RecurrentNetwork
from rlcore.policies.base import NetworkPolicy


class BoxPolicy(NetworkPolicy):
    """Works on a scale where the Box is [-1, 1]. An axis without both bounds keeps its own."""

    centre: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor

    def __init__(
        self,
        spec: Spec,
        network: Network | RecurrentNetwork,
        *,
        normalize: bool = True,
        seed: int | None = None,
    ) -> None:
        super().__init__(spec, network, normalize=normalize, seed=seed)
        box = spec.action_space
        assert isinstance(box, spaces.Box)
        bounded = box.bounded_below & box.bounded_above
        low, high = np.where(bounded, box.low, -1.0), np.where(bounded, box.high, 1.0)
        scaling = {
            "centre": low / 2 + high / 2,
            "radius": high / 2 - low / 2,
            "low": box.low,
            "high": box.high,
        }
        for name, values in scaling.items():
            self.register_buffer(
                name, torch.tensor(np.asarray(values, box.dtype)), persistent=False
            )

    def draws_per_step(self) -> tuple[int, int]:
        return 0, self.centre.numel()

    def env_action(self, unit: Tensor) -> Tensor:
        """Actions in the env's units, shape and bounds, from [B, A] on the scale of -1 to 1."""
        scaled = unit.reshape(-1, *self.centre.shape).to(self.centre.dtype)
        return torch.addcmul(self.centre, scaled, self.radius).clamp(self.low, self.high)

    def unit_action(self, action: Tensor) -> Tensor:
        """The reverse. An axis whose bounds are equal gives 0."""
        unit = (action - self.centre) / torch.where(self.radius > 0, self.radius, 1)
        return unit.reshape(action.shape[0], -1).float()

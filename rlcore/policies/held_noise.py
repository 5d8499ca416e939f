"""Noise that is correlated in time, for a policy whose probabilities have to stay exact.

Simply repeating a draw makes an action depend on the ones before it, which biases a policy
gradient. So a share of the noise's variance is drawn apart and held for some steps. It is part of
the situation, like the wind: given it, each action is drawn afresh from a known distribution. Over
all its values, that is the policy's own distribution again.
"""

import math

import torch
from torch import Tensor, nn

from rlcore.policies.action_codec import ActionCodec

_FIRST_SHARE, _FADING, _LEAST_SHARE = 0.4, 0.75, 1e-4
# Holds under this part of the longest add little to what the fresh noise does.
_SHORTEST = 1 / 4
_LEAST_SINE = 1e-12


class HeldNoise(nn.Module):
    """The held part of each step's noise: a number for each logit, and then for each Box axis."""

    share: Tensor
    """The share of the noise's variance that is held."""

    def __init__(self, codec: ActionCodec, longest: int) -> None:
        super().__init__()
        self.lengths = math.ceil(longest * _SHORTEST), longest
        self._sizes = len(codec.choices), codec.width, codec.width, *[codec.continuous] * 2
        # A Box's deviation soon shrinks under any cost of acting, so it has to explore at once.
        # Choices stay random while there is nothing to learn, and can wait to see if that is so.
        self.register_buffer("share", torch.tensor(_FIRST_SHARE if codec.continuous else 0.0))
        self._has_box = self.in_use = bool(codec.continuous)
        """Held noise costs several logarithms for each logit, so choices draw none of no share."""

    def follow_share(self) -> None:
        """Bring `in_use` up to date. A trace cannot, since it may not branch on a tensor."""
        if (in_use := self._has_box or bool(self.share > _LEAST_SHARE)) != self.in_use:
            self.in_use = in_use

    def draws_per_step(self) -> tuple[int, int]:
        return sum(self._sizes[:3]), sum(self._sizes[3:])

    def columns(self) -> list[bool]:
        """Which of a step's draws are held."""
        held = False, True, True, True, False
        return [flag for flag, size in zip(held, self._sizes, strict=True) for _ in range(size)]

    def split(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        """From a step's draws: those for a distribution's `sample`, and the held noise."""
        uniform, angle, depth, held, normal = draws.split(self._sizes, 1)
        if not self._sizes[0]:
            return normal, held.clone()
        offsets = _log_stable((1 - self.share).sqrt(), math.pi * angle, -depth.log())
        if not self._sizes[3]:
            return uniform, offsets
        return torch.cat([uniform, normal], 1), torch.cat([offsets, held], 1)

    def adapt(self, informative: Tensor) -> None:
        """Follow a rollout: held noise finds rewards, but hinders learning from those found."""
        kept = torch.where(self.share > 0, self.share, _FIRST_SHARE)
        faded = (self.share * _FADING).clamp(min=_LEAST_SHARE)
        self.share.copy_(torch.where(informative, faded, kept))


def _log_stable(index: Tensor, angle: Tensor, exponential: Tensor) -> Tensor:
    """The log of a positive stable number S, by Kanter's formula.

    For a Gumbel G, index (G + log S) is Gumbel too, and G has the share index^2 of its variance.
    """

    def log_sine(share: Tensor | float) -> Tensor:
        return (share * angle).sin().clamp(min=_LEAST_SINE).log()

    rest = 1 - index
    return log_sine(index) + (rest * (log_sine(rest) - exponential.log()) - log_sine(1)) / index

"""Distributions over a batch of actions, for acting and for learning alike.

None has a generator of its own: `sample` takes the random numbers that a draw stands for.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rlcore.data import masks
from rlcore.ops import tanh_gaussian_log_prob

MASKED_LOGIT = -1e30
"""The score of a masked action. Unlike infinity, its product with a probability of 0 is 0."""

_LOG_STD_RANGE = (-10.0, 2.0)
_HALF_LOG_TAU = 0.5 * math.log(math.tau)


def mask_logits(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Scores [..., actions], with those that the mask does not allow far below the rest."""
    return logits if mask is None else logits.masked_fill(~masks.allowed(mask), MASKED_LOGIT)


class Categorical:
    """One of the actions that `mask` allows, counted from 0, from `logits` [..., actions]."""

    def __init__(self, logits: Tensor, mask: Tensor | None = None) -> None:
        self.log_probs = mask_logits(logits, mask).log_softmax(-1)

    def sample(self, uniform: Tensor) -> Tensor:
        """The actions that numbers [...] within (0, 1) stand for."""
        totals = self.log_probs.exp().cumsum(-1)
        # Scaled by the sum, so that rounding leaves no chance over for a masked last action.
        return (totals[..., :-1] <= uniform[..., None] * totals[..., -1:]).sum(-1)

    def given(self, held: Tensor, share: Tensor) -> "Categorical":
        """The distribution once a `HeldNoise`'s part is known."""
        return Categorical(torch.addcmul(held, self.log_probs, (1 - share).rsqrt()))

    def mode(self) -> Tensor:
        return self.log_probs.argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(-1, action[..., None])[..., 0]

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)


class Gaussian:
    """Independent normal axes, from `mean` [B, A] and a `log_std` that broadcasts against it."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def sample(self, normal: Tensor) -> Tensor:
        """The actions that standard normal numbers [B, A] stand for."""
        return torch.addcmul(self.mean, self.log_std.exp(), normal)

    def given(self, held: Tensor, share: Tensor) -> "Gaussian":
        """The distribution once a `HeldNoise`'s part is known."""
        mean = torch.addcmul(self.mean, self.log_std.exp() * share.sqrt(), held)
        return Gaussian(mean, self.log_std + 0.5 * (1 - share).log())

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, action: Tensor) -> Tensor:
        distance = ((action - self.mean) * (-self.log_std).exp()).square().sum(1)
        return -0.5 * distance - (self.log_std + _HALF_LOG_TAU).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + (_HALF_LOG_TAU + 0.5)).sum(-1).expand(len(self.mean))


class SquashedGaussian:
    """tanh of a Gaussian, whose log-deviations are kept from -10 to 2. All are [B, A].

    Its entropy has no closed form: the negated `log_prob` of a sample estimates it.
    """

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.unsquashed = Gaussian(mean, log_std.clamp(*_LOG_STD_RANGE))

    def sample(self, normal: Tensor) -> Tensor:
        return self.unsquashed.sample(normal).tanh()

    def mode(self) -> Tensor:
        return self.unsquashed.mean.tanh()

    def log_prob(self, action: Tensor) -> Tensor:
        limit = 1 - torch.finfo(action.dtype).eps
        return self._log_prob(action.clamp(-limit, limit).atanh())

    def sample_with_log_prob(self, normal: Tensor) -> tuple[Tensor, Tensor]:
        """Exact even where tanh saturates, which `log_prob` of the sample cannot be."""
        pre_tanh = self.unsquashed.sample(normal)
        return pre_tanh.tanh(), self._log_prob(pre_tanh)

    def _log_prob(self, pre_tanh: Tensor) -> Tensor:
        return tanh_gaussian_log_prob(self.unsquashed.mean, self.unsquashed.log_std, pre_tanh)


class Product:
    """Independent parts: a Categorical for each run of axes of one size, and perhaps a Gaussian.

    An action is one row of floats, with the choice on each discrete axis and then the other axes.
    """

    def __init__(self, logits: Sequence[Tensor], gaussian: Gaussian | None) -> None:
        """`logits` are each [B, axes, choices]."""
        self._discrete, self._gaussian = [Categorical(each) for each in logits], gaussian
        self._widths = [each.shape[1] for each in logits]
        self._widths += [gaussian.mean.shape[1]] if gaussian else []

    def sample(self, draws: Tensor) -> Tensor:
        """The actions for a uniform number per discrete axis, and then a normal one per other."""
        pairs = zip(self._parts, draws.split(self._widths, 1), strict=True)
        return torch.cat([part.sample(own).to(draws.dtype) for part, own in pairs], 1)

    def given(self, held: Tensor, share: Tensor) -> "Product":
        """The distribution once a `HeldNoise`'s part is known."""
        shapes = [part.log_probs.shape[1:] for part in self._discrete]
        own = held.split([*map(math.prod, shapes), *self._widths[len(shapes) :]], 1)
        logits = [
            part.given(x.unflatten(1, shape), share).log_probs
            for part, x, shape in zip(self._discrete, own, shapes, strict=False)
        ]
        return Product(logits, self._gaussian and self._gaussian.given(own[-1], share))

    def mode(self) -> Tensor:
        dtype = self._gaussian.mean.dtype if self._gaussian else torch.float32
        return torch.cat([part.mode().to(dtype) for part in self._parts], 1)

    def log_prob(self, action: Tensor) -> Tensor:
        own = action.split(self._widths, 1)
        terms = [
            part.log_prob(x.long()).sum(1) for part, x in zip(self._discrete, own, strict=False)
        ]
        return _total(terms + ([self._gaussian.log_prob(own[-1])] if self._gaussian else []))

    def entropy(self) -> Tensor:
        terms = [part.entropy().sum(1) for part in self._discrete]
        return _total(terms + ([self._gaussian.entropy()] if self._gaussian else []))

    @property
    def _parts(self) -> list[Categorical | Gaussian]:
        return [*self._discrete, *([self._gaussian] if self._gaussian else [])]


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])

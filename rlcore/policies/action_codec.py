"""Between an env's actions and the flat numbers that networks work in."""

import itertools
import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlcore.data import actions, masks
from rlcore.data.nest import Nest, leaves, map_leaves
from rlcore.data.spec import Space, integer_bounds, leaf_spaces
from rlcore.nets.normalizer import Precise
from rlcore.policies.distributions import MASKED_LOGIT, mask_logits


class BoxScale(Precise):
    """A scale on which a Box is [-1, 1]. An axis without both bounds keeps its own unit, and is
    centred on 0 or, if that is not a unit inside its one bound, on the nearest point that is."""

    centre: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, box: spaces.Box, plain: bool) -> None:
        super().__init__()
        box = actions.without_huge_bounds(box, plain)
        self._is_whole, self._dtype = box.low.dtype.kind != "f", _torch_dtype(box)
        bounded = box.bounded_below & box.bounded_above
        least = np.where(box.bounded_below & ~bounded, box.low + 1.0, -np.inf)
        most = np.where(box.bounded_above & ~bounded, box.high - 1.0, np.inf)
        middle = 0.0 if plain else np.clip(0, least.astype(np.float64), most)
        low, high = np.where(bounded, box.low, middle - 1), np.where(bounded, box.high, middle + 1)
        # So that after rounding, the two ends get as much of the scale as each other value.
        radius = high / 2 - low / 2 + self._is_whole / 2
        scaling = {"centre": low / 2 + high / 2, "radius": radius, "low": box.low, "high": box.high}
        for name, values in scaling.items():
            array = np.asarray(values, np.float64 if self._is_whole else box.dtype)
            self.register_buffer(name, torch.tensor(array), persistent=False)

    def to_env(self, unit: Tensor) -> Tensor:
        """Actions in the env's units, shape and bounds, from [B, A] on the scale."""
        scaled = unit.reshape(-1, *self.centre.shape).to(self.centre.dtype)
        action = torch.addcmul(self.centre, scaled, self.radius).clamp(self.low, self.high)
        return action.round().to(self._dtype) if self._is_whole else action

    def from_env(self, action: Tensor) -> Tensor:
        """Actions as [B, A] on the scale. An axis whose bounds are equal gives 0."""
        numbers = action.to(self.centre.dtype) if self._is_whole else action
        unit = (numbers - self.centre) / torch.where(self.radius > 0, self.radius, 1)
        return unit.reshape(action.shape[0], -1).float()


class _Choices(nn.Module):
    """The axes of one discrete leaf, counted from 0."""

    start: Tensor

    def __init__(self, leaf: Space) -> None:
        super().__init__()
        low, _ = integer_bounds(leaf) or (0, 0)
        self._dtype, self._shifts = _torch_dtype(leaf), bool(np.any(low))
        start = torch.tensor(np.broadcast_to(low, leaf.shape or ()))
        self.register_buffer("start", start, persistent=False)

    def to_env(self, index: Tensor) -> Tensor:
        chosen = index.reshape(-1, *self.start.shape).long()
        return (chosen + self.start if self._shifts else chosen).to(self._dtype)

    def from_env(self, action: Tensor) -> Tensor:
        index = action.long() - self.start if self._shifts else action.long()
        return index.reshape(action.shape[0], -1)


class ActionCodec(nn.Module):
    """A flat action is the choice on each discrete axis, from 0, and then the Box axes, -1 to 1."""

    offsets: Tensor
    """The place of each discrete axis's first choice among all the choices."""
    padded: Tensor
    is_padding: Tensor

    def __init__(self, space: Space, plain: bool = False) -> None:
        """`plain` is the config's `plain_spaces`."""
        super().__init__()
        self.space, self._spaces = space, leaf_spaces(space)
        self.choices, self.continuous = actions.choices(space), actions.continuous_size(space)
        self.width = sum(self.choices)
        """The number of logits, or of flags in a mask."""
        self.is_discrete = isinstance(space, spaces.Discrete)
        """The space is one Discrete, whose actions and values have no axis for the axes."""
        parts = list(leaves(self._spaces))
        self.leaves = nn.ModuleList(
            BoxScale(leaf, plain) if isinstance(leaf, spaces.Box) else _Choices(leaf)
            for leaf in parts
        )
        self._order = sorted(range(len(parts)), key=lambda at: isinstance(parts[at], spaces.Box))
        self._sizes = [math.prod(parts[at].shape) for at in self._order]
        self._runs = [(len(list(run)), size) for size, run in itertools.groupby(self.choices)]
        sizes = np.array(self.choices, np.int64)[:, None]
        within = np.arange(max(self.choices, default=0) if len(self._runs) > 1 else 0)
        offsets = sizes.cumsum(0) - sizes
        places = offsets + np.minimum(within, sizes - 1)
        self.register_buffer("offsets", torch.tensor(offsets[:, 0]), persistent=False)
        self.register_buffer("padded", torch.tensor(places.ravel()), persistent=False)
        self.register_buffer("is_padding", torch.tensor(within >= sizes), persistent=False)

    def to_env(self, flat: Tensor) -> Nest:
        """Actions as the space has them, from flat ones [B, axes]."""
        own = flat.split(self._sizes, 1) if len(self._sizes) > 1 else [flat]
        made = {at: self.leaves[at].to_env(x) for at, x in zip(self._order, own, strict=True)}  # type: ignore[operator]
        places = itertools.count()
        return map_leaves(lambda _: made[next(places)], self._spaces)

    def from_env(self, action: Nest) -> Tensor:
        """Flat actions [B, axes], or [B] for a Discrete: integers unless some axis is a Box's."""
        given = list(leaves(map_leaves(lambda _, leaf: leaf, self._spaces, action)))
        own = [self.leaves[at].from_env(given[at]) for at in self._order]  # type: ignore[operator]
        flat = own[0] if len(own) == 1 else torch.cat(own, 1)
        return flat[:, 0] if self.is_discrete else flat

    def flat_mask(self, mask: Nest, leading: int = 1) -> Tensor:
        """A mask as [..., width], from any form that an observation may have it in."""
        return mask if self.is_discrete else masks.flat(self.space, mask, leading, torch)  # type: ignore[no-any-return]

    def runs(self, scores: Tensor) -> list[Tensor]:
        """Scores [B, width] as [B, axes, choices], for each run of axes that are of one size."""
        parts = scores.split([count * size for count, size in self._runs], -1)
        return [part.unflatten(-1, run) for part, run in zip(parts, self._runs, strict=True)]

    def by_axis(self, scores: Tensor, padding: float = MASKED_LOGIT) -> Tensor:
        """Scores [..., width] as [..., axes, the most choices], or for a Discrete as they are."""
        if self.is_discrete or len(self._runs) == 1:
            return scores if self.is_discrete else scores.unflatten(-1, self._runs[0])
        spread = scores.index_select(-1, self.padded).unflatten(-1, self.is_padding.shape)
        return spread.masked_fill(self.is_padding, padding)  # type: ignore[no-any-return]

    def masked(self, output: Tensor, mask: Tensor | None) -> Tensor:
        """A network's output, whose first columns are scores, with the masked ones struck out."""
        if mask is None or self.is_discrete or not self.width:
            return mask_logits(output, mask) if self.width else output
        pairs = zip(self.runs(output[..., : self.width]), self.runs(mask), strict=True)
        parts = [mask_logits(scores, flags).flatten(-2) for scores, flags in pairs]
        return torch.cat(parts + [output[..., self.width :]] * bool(self.continuous), -1)

    def log_scale(self) -> Tensor | float:
        """The log of the volume in the env's units of a unit volume of flat actions."""
        boxes = [leaf.radius for leaf in self.leaves if isinstance(leaf, BoxScale)]
        return sum(torch.where(radius > 0, radius, 1).log().sum().float() for radius in boxes)


def _torch_dtype(leaf: Space) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, leaf.dtype)).dtype

"""Adam with gradient clipping, whose state is part of its owner's state dict."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlcore.compute import ranks

_BETA1, _BETA2 = 0.9, 0.999
_NEGLIGIBLE = 1e-30


class Adam(nn.Module):
    """Equals clip_grad_norm_ followed by torch.optim.Adam, with gradients averaged over any ranks.

    The step count and `lr` are tensors on every device, so that a step never reads the host.
    """

    lr: Tensor
    steps: Tensor
    first_moment: Tensor
    second_moment: Tensor

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, max_grad_norm: float, eps: float = 1e-8
    ) -> None:
        super().__init__()
        self.given = list(dict.fromkeys(parameters))
        """The optimiser's parameters, frozen ones included."""
        # The frozen ones get moments only once one of them is unfrozen, and then after the others.
        self._trained = [p for p in self.given if p.requires_grad]
        self._sizes = [parameter.numel() for parameter in self._trained]
        self._first_size = sum(self._sizes)
        self.lr_factors: list[tuple[nn.Module, float]] = []
        """Modules whose parameters have that multiple of the learning rate."""
        self.first_lr, self._max_grad_norm, self._eps = lr, max_grad_norm, eps
        self.register_buffer("lr", torch.tensor(lr))
        self.register_buffer("steps", torch.zeros((), dtype=torch.float64))
        self.register_buffer("first_moment", torch.zeros(sum(self._sizes)))
        self.register_buffer("second_moment", torch.zeros(sum(self._sizes)))

    def retarget(self, origins: Mapping[Tensor, Tensor | None]) -> None:
        """Train the keys from now on. Each value is the parameter that its key takes over from.

        The moments carry on if they all still fit. Otherwise it starts afresh, since one count of
        steps corrects the bias of all.
        """
        heirs = {old: new for new, old in origins.items()}
        self.given = list(origins)
        self._trained = [heirs[old] for old in self._trained if old in heirs]
        had_moments = set(self._trained)
        self._trained += [new for new in origins if new not in had_moments and origins[new] is None]
        if any(p.requires_grad for p in origins.keys() - set(self._trained)):
            self._include_frozen()
        self._fit_moments()

    def _include_frozen(self) -> None:
        self._trained = list(dict.fromkeys([*self._trained, *self.given]))

    def _fit_moments(self) -> None:
        if (sizes := [parameter.numel() for parameter in self._trained]) != self._sizes:
            self._sizes, self.steps = sizes, torch.zeros_like(self.steps)
            self.first_moment = self.first_moment.new_zeros(sum(sizes))
            self.second_moment = self.second_moment.new_zeros(sum(sizes))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        saved = len(state.get(f"{prefix}first_moment", self.first_moment))
        if saved == sum(parameter.numel() for parameter in self.given):
            # It may have been saved after a parameter was unfrozen.
            self._include_frozen()
            self._fit_moments()
        elif saved == self._first_size != len(self.first_moment):
            # It was saved before that, and so starts afresh as it would have then.
            for name in ("steps", "first_moment", "second_moment"):
                state[prefix + name] = torch.zeros_like(self.get_buffer(name))
        super()._load_from_state_dict(state, prefix, *more)

    def minimize(self, loss: Tensor, only_if: Tensor | None = None) -> None:
        """Take one step down the gradient of `loss`, or none if the flag `only_if` is false."""
        # A parameter may have been frozen since this was built.
        live = [at for at, parameter in enumerate(self._trained) if parameter.requires_grad]
        trained = [self._trained[at] for at in live]
        if not trained:
            return
        with torch.autocast(loss.device.type, enabled=False):
            found = torch.autograd.grad(loss, trained, materialize_grads=True)
        with torch.no_grad():
            first, second = (
                [parts[at].view_as(self._trained[at]) for at in live]
                for parts in (x.split(self._sizes) for x in (self.first_moment, self.second_moment))
            )
            gradients = tuple(each.to(first[0].dtype) for each in ranks.mean_of_each(found))
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            scale = (self._max_grad_norm / (norm + 1e-6)).clamp(max=1)
            gradients = torch._foreach_mul(gradients, scale)
            squares = torch._foreach_mul(gradients, gradients)
            if only_if is not None:
                gradients, squares = (
                    tuple(torch.where(only_if, *pair) for pair in zip(new, old, strict=True))
                    for new, old in ((gradients, first), (squares, second))
                )
            torch._foreach_lerp_(first, gradients, 1 - _BETA1)
            torch._foreach_lerp_(second, squares, 1 - _BETA2)
            for moment in (*first, *second) if loss.is_cpu else ():
                # A dead unit's would decay into subnormal floats, which take some CPUs 100 times
                # as long.
                moment.copy_(moment.hardshrink(_NEGLIGIBLE))

            steps = self.steps.add_(1) if only_if is None else self.steps.add_(only_if).clamp(min=1)
            correction = (1 - _BETA2**steps).rsqrt().to(norm.dtype)
            step_size = (self.lr / (_BETA1**steps - 1)).to(norm.dtype)
            step_size = step_size if only_if is None else step_size * only_if
            spreads = torch._foreach_mul(torch._foreach_sqrt(second), correction)
            changes = torch._foreach_div(first, torch._foreach_add(spreads, self._eps))
            if self.lr_factors:
                own: dict[Tensor, float] = {
                    p: factor for part, factor in self.lr_factors for p in part.parameters()
                }
                factors: list[Any] = [own.get(p, 1.0) for p in trained]
                changes = torch._foreach_mul(changes, factors)
            torch._foreach_add_(trained, torch._foreach_mul(changes, step_size))

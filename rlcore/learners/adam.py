"""Adam with gradient clipping, in a few tensor operations however many parameters there are."""

import itertools
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rlcore import _core, kernels, ranks

_BETA1, _BETA2 = 0.9, 0.999


class Adam(nn.Module):
    """Equals clip_grad_norm_ followed by torch.optim.Adam.

    The step count and `lr` are tensors on every device, so that a step never reads the host, and
    as buffers they are part of the learner's state dict.
    """

    lr: Tensor
    steps: Tensor
    first_moment: Tensor
    second_moment: Tensor

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, max_grad_norm: float, eps: float
    ) -> None:
        super().__init__()
        self._trained = [p for p in dict.fromkeys(parameters) if p.requires_grad]
        self._sizes = [parameter.numel() for parameter in self._trained]
        self.first_lr, self._max_grad_norm, self._eps = lr, max_grad_norm, eps
        self.register_buffer("lr", torch.tensor(lr))
        self.register_buffer("steps", torch.zeros((), dtype=torch.float64))
        self.register_buffer("first_moment", torch.zeros(sum(self._sizes)))
        self.register_buffer("second_moment", torch.zeros(sum(self._sizes)))

    def native(self, expected: Iterable[Tensor] | None = None) -> _core.Optimizer:
        """The kernels' view of it. They need it to train exactly the `expected` parameters."""
        wanted = self._trained if expected is None else list(expected)
        if set(map(id, wanted)) != set(map(id, self._trained)) or not all(
            p.requires_grad for p in wanted
        ):
            raise kernels.UnsuitedError
        moments = map(kernels.view, (self.first_moment, self.second_moment, self.lr))
        state = (*moments, kernels.view(self.steps, torch.float64))
        return _core.Optimizer(
            tuple(map(kernels.view, self._trained)), state, self._max_grad_norm, self._eps
        )

    def mark_changed(self) -> None:
        """Tell autograd that a kernel has written to the parameters."""
        torch.autograd.graph.increment_version(self._trained)

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
        # A parameter may have been frozen since this was built.
        live = [p.requires_grad for p in self._trained]
        trained = list(itertools.compress(self._trained, live))
        if not trained:
            return
        with torch.autocast(loss.device.type, enabled=False):
            found = iter(torch.autograd.grad(loss, trained, materialize_grads=True))
        gradients = [next(found) if p.requires_grad else torch.zeros_like(p) for p in self._trained]
        if ranks.count() > 1:
            shared = ranks.mean(torch.cat([each.reshape(-1) for each in gradients]))
            gradients = list(shared.split(self._sizes))
        native = kernels.kernel_for(self, self.native, live, *(p.data_ptr() for p in self._trained))
        if native is not None:
            native.step([kernels.array(each) for each in gradients])
            self.mark_changed()
            return
        with torch.no_grad():
            gradient = torch.cat([each.reshape(-1) for each in gradients])
            norm = torch.linalg.vector_norm(gradient)
            gradient *= (self._max_grad_norm / (norm + 1e-6)).clamp_(max=1)
            self.first_moment.lerp_(gradient, 1 - _BETA1)
            self.second_moment.lerp_(gradient.square_(), 1 - _BETA2)
            steps = self.steps.add_(1)
            spread = (self.second_moment / (1 - _BETA2**steps)).sqrt_().add_(self._eps)
            change = (self.first_moment / spread).mul_(self.lr / (1 - _BETA1**steps))
            parts = [
                part.view_as(p)
                for part, p in zip(change.split(self._sizes), self._trained, strict=True)
            ]
            torch._foreach_sub_(trained, list(itertools.compress(parts, live)))

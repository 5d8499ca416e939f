"""Adam with gradient clipping, whose state is part of its owner's state dict."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rlcore import ranks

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
        self._trained = [p for p in dict.fromkeys(parameters) if p.requires_grad]
        self._sizes = [parameter.numel() for parameter in self._trained]
        self.first_lr, self._max_grad_norm, self._eps = lr, max_grad_norm, eps
        self.register_buffer("lr", torch.tensor(lr))
        self.register_buffer("steps", torch.zeros((), dtype=torch.float64))
        self.register_buffer("first_moment", torch.zeros(sum(self._sizes)))
        self.register_buffer("second_moment", torch.zeros(sum(self._sizes)))

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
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
            torch._foreach_lerp_(first, gradients, 1 - _BETA1)
            torch._foreach_lerp_(second, torch._foreach_mul(gradients, gradients), 1 - _BETA2)
            for moment in (*first, *second) if loss.is_cpu else ():
                # A dead unit's would decay into subnormal floats, which take some CPUs 100 times
                # as long.
                moment.copy_(moment.hardshrink(_NEGLIGIBLE))

            steps = self.steps.add_(1)
            correction = (1 - _BETA2**steps).rsqrt().to(norm.dtype)
            step_size = (self.lr / (_BETA1**steps - 1)).to(norm.dtype)
            spreads = torch._foreach_mul(torch._foreach_sqrt(second), correction)
            changes = torch._foreach_div(first, torch._foreach_add(spreads, self._eps))
            torch._foreach_add_(trained, torch._foreach_mul(changes, step_size))

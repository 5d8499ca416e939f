"""The optimisers that a learner holds, rlcore's and torch's alike: their rates and their state."""

import copy
from collections.abc import Iterator
from typing import Any

from torch import nn, optim

from rlcore.learners.adam import Adam


class Optimizers:
    """The optimisers among the attributes of a module and its parts, or in containers there."""

    def __init__(self, module: nn.Module) -> None:
        self._own = [part for part in module.modules() if isinstance(part, Adam)]
        self._stateful: dict[str, Any] = {
            name: value
            for name, value in _attributes(module)
            if isinstance(value, optim.Optimizer | optim.lr_scheduler.LRScheduler)
        }
        scheduled = [getattr(each, "optimizer", None) for each in self._stateful.values()]
        # One that has a scheduler of its own is left to that.
        self._annealed = [
            each
            for each in self._stateful.values()
            if isinstance(each, optim.Optimizer) and each not in scheduled
        ]
        for group in self._groups():
            group.setdefault("first_lr", float(group["lr"]))

    def __iter__(self) -> Iterator[Adam | optim.Optimizer]:
        torchs = (each for each in self._stateful.values() if isinstance(each, optim.Optimizer))
        return iter(dict.fromkeys([*self._own, *torchs]))

    def scale_lr(self, factor: float) -> None:
        for adam in self._own:
            adam.lr.fill_(adam.first_lr * factor)
        for group in self._groups() if self._annealed else ():
            group["lr"] = group.setdefault("first_lr", float(group["lr"])) * factor

    def state_dict(self) -> dict[str, Any]:
        """The state of torch's optimisers. rlcore's keep theirs in buffers."""
        return {name: _plain(each.state_dict()) for name, each in self._stateful.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in state.keys() & self._stateful.keys():
            # torch would otherwise share the tensors with whoever they came from.
            self._stateful[name].load_state_dict(copy.deepcopy(state[name]))

    def _groups(self) -> Iterator[dict[str, Any]]:
        return (group for each in self._annealed for group in each.param_groups if "lr" in group)


def _attributes(module: nn.Module) -> Iterator[tuple[str, Any]]:
    for prefix, part in module.named_modules():
        for name, value in vars(part).items():
            if isinstance(value, list | tuple | dict):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                yield from ((f"{prefix}.{name}.{key}", item) for key, item in items)
            else:
                yield f"{prefix}.{name}", value


def _plain(state: dict[str, Any]) -> dict[str, Any]:
    """MultiStepLR keeps a Counter, which a checkpoint does not hold."""
    return {key: dict(value) if isinstance(value, dict) else value for key, value in state.items()}

"""Keeps a learner's optimisers and targets on the modules and parameters that it has now."""

from typing import Any

import torch
from torch import Tensor, nn, optim

from rlcore.learners.adam import Adam
from rlcore.learners.optimizers import Optimizers
from rlcore.learners.targets import mirror, source_of, targets_in
from rlcore.nets.modes import kept_in_eval, note_chosen_mode

_Group = tuple[Adam | optim.Optimizer, int]
"""An optimiser, and the number of one of its groups of parameters."""


class ModuleTracker:
    """Rebinds optimisers and targets. A new parameter takes the place of the one that had its
    name, or else joins the optimiser that trains the nearest module around it."""

    def __init__(self, learner: nn.Module) -> None:
        self.in_eval: list[nn.Module] = []
        """The modules that an update leaves in eval mode."""
        self._modules: dict[str, nn.Module] = {}
        self._parameters: dict[str, Tensor] = {}
        self._forms: list[tuple[Any, ...]] = []
        self._sources: dict[str, str] = {}
        self._unplaced: dict[Tensor, str] = {}
        self.refresh(learner)

    def refresh(self, learner: nn.Module) -> None:
        """Follow whatever has been replaced, converted, frozen or unfrozen since the last call."""
        modules, parameters, forms = _survey(learner)
        if forms == self._forms:
            return
        known = set(self._modules.values())
        for module in dict.fromkeys(modules.values()).keys() - known:
            note_chosen_mode(module)
        if self._forms:
            # What is made here has to outlive a caller's inference mode.
            with torch.inference_mode(False):
                self._mirror_targets(modules)
                self._retarget_optimizers(learner, parameters)
            for module in dict.fromkeys(modules.values()).keys() - known:
                module.train(learner.training)
        self._modules, self._parameters, self._forms = _survey(learner)
        names = {module: name for name, module in reversed(self._modules.items())}
        for target in targets_in(learner):
            if (source := source_of(target)) in names:
                self._sources.setdefault(names[target], names[source])
        self.in_eval = kept_in_eval(learner)

    def require_trainable(self, learner: nn.Module) -> None:
        """Raise ValueError if an update would leave a parameter untrained, or spoil it."""
        for adam in self._modules.values():
            if isinstance(adam, Adam) and adam.first_moment.itemsize < 4:
                raise ValueError(
                    f"the learner has been converted to {adam.first_moment.dtype}, in which its "
                    "optimiser's steps are lost; keep it in float32, and set bf16=True for speed"
                )
        if not self._unplaced:
            return
        held = {parameter for group in _groups(learner) for parameter in _members(group)}
        for parameter, name in self._unplaced.items():
            present = self._parameters.get(name) is parameter
            if present and parameter.requires_grad and parameter not in held:
                raise ValueError(
                    f"{name} is new, and in a module that no single optimiser trains; "
                    "give it to an optimiser, or freeze it"
                )

    def _mirror_targets(self, modules: dict[str, nn.Module]) -> None:
        def replaced(root: str) -> set[str]:
            return {
                name[len(root) + 1 :]
                for name, module in modules.items()
                if f"{name}.".startswith(f"{root}.") and self._modules.get(name) is not module
            }

        for target, source in self._sources.items():
            if target in modules and source in modules:
                mirror(modules[""], target, source, replaced(source) - replaced(target))

    def _retarget_optimizers(self, learner: nn.Module, now: dict[str, Tensor]) -> None:
        before, groups = self._parameters, _groups(learner)
        members = {group: set(_members(group)) for group in groups}
        owners = {
            name: frozenset(group for group in groups if parameter in members[group])
            for name, parameter in before.items()
        }
        held = set[Tensor]().union(*members.values())
        added: dict[_Group, list[Tensor]] = {group: [] for group in groups}
        for name, parameter in now.items():
            if name in before or parameter in held:
                continue
            around = _owners_around(name, owners)
            if len(around) > 1:
                self._unplaced[parameter] = name
            for group in around.pop() if len(around) == 1 else ():
                added[group].append(parameter)

        successors: dict[Tensor, list[Tensor]] = {parameter: [] for parameter in before.values()}
        for name in (name for name in before if name in now):
            successors[before[name]].append(now[name])
        for group in groups:
            origins = {new: old for old in _members(group) for new in successors.get(old, [old])}
            _retarget(group, {new: origins.get(new) for new in (*origins, *added[group])})


def _survey(
    learner: nn.Module,
) -> tuple[dict[str, nn.Module], dict[str, Tensor], list[tuple[Any, ...]]]:
    """The modules and parameters by name, and a list that differs after any change to them."""
    modules = dict(learner.named_modules(remove_duplicate=False))
    parameters: dict[str, Tensor] = dict(learner.named_parameters(remove_duplicate=False))
    forms: list[tuple[Any, ...]] = [*modules.items()]
    forms += [(name, {x}, x.shape, x.dtype, x.requires_grad) for name, x in parameters.items()]
    return modules, parameters, forms


def _owners_around(name: str, owners: dict[str, frozenset[_Group]]) -> set[frozenset[_Group]]:
    """Who trains each parameter of the nearest module around this name that has any."""
    while name := name.rpartition(".")[0]:
        if found := {each for other, each in owners.items() if other.startswith(f"{name}.")}:
            return found - {frozenset()}
    return set()


def _groups(learner: nn.Module) -> list[_Group]:
    return [
        (optimizer, number)
        for optimizer in Optimizers(learner)
        for number in range(1 if isinstance(optimizer, Adam) else len(optimizer.param_groups))
    ]


def _members(group: _Group) -> list[Tensor]:
    optimizer, number = group
    if isinstance(optimizer, Adam):
        return optimizer.given
    return list(optimizer.param_groups[number]["params"])


def _retarget(group: _Group, origins: dict[Tensor, Tensor | None]) -> None:
    """Make the keys the group's parameters. Each value is the one that it takes over from."""
    optimizer, number = group
    if isinstance(optimizer, Adam):
        return optimizer.retarget(origins)
    states = {old: optimizer.state.pop(old) for old in _members(group) if old in optimizer.state}
    optimizer.param_groups[number]["params"][:] = origins
    for new, old in origins.items():
        state = states.pop(old, {}) if old is not None else {}
        moments = [x for x in state.values() if isinstance(x, Tensor) and x.dim()]
        fits = new is old or all(x.shape == new.shape for x in moments)
        if state and fits:
            optimizer.state[new] = state

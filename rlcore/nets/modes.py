"""Which modules stay in eval mode while their network is trained."""

from torch import nn

# On the module itself, so that it outlives a copy: once a learner has had a module, it is in eval
# mode whatever its author chose.
_CHOSEN = "rlcore_chosen_mode"


def note_chosen_mode(module: nn.Module) -> None:
    """Call it on each module as it is handed over, before its mode is first changed."""
    marks = vars(module)
    if module.training:
        marks[_CHOSEN] = "train" if _is_frozen(module) else "train unless frozen"
    elif marks.setdefault(_CHOSEN, "eval") == "train":
        marks[_CHOSEN] = "train unless frozen"


def kept_in_eval(module: nn.Module, within_frozen: bool = False) -> list[nn.Module]:
    """The parts that were handed over in eval mode, or that have been frozen since."""
    chosen, frozen = vars(module).get(_CHOSEN), _is_frozen(module)
    frozen = chosen != "train" and (within_frozen if frozen is None else frozen)
    # cuDNN gives gradients only in training mode, which without dropout changes nothing else.
    indifferent = isinstance(module, nn.RNNBase) and not module.dropout
    found = [module] if (frozen or chosen == "eval") and not indifferent else []
    return found + [each for part in module.children() for each in kept_in_eval(part, frozen)]


def _is_frozen(module: nn.Module) -> bool | None:
    """Whether all of a module's parameters are frozen, or None if it has none."""
    flags = [parameter.requires_grad for parameter in module.parameters()]
    return not any(flags) if flags else None

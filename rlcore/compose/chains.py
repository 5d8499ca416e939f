"""Computations over named tensors, joined with +."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from rlcore.base import checks
from rlcore.data.nest import Nest


@dataclass(frozen=True)
class _Node:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    field: str | None = None
    module: str | None = None
    function: Callable[..., Any] | None = None


class Chain:
    """Nodes that run in order, each reading names that earlier ones gave.

    One that starts with `Take` is checked at each +. Any other is a fragment, checked once it has
    been put after one that does.
    """

    def __init__(self, *nodes: _Node) -> None:
        self._nodes = nodes
        if nodes and nodes[0].field is not None:
            self.check()

    def __add__(self, later: "Chain") -> "Chain":
        if not isinstance(later, Chain):
            return NotImplemented
        return Chain(*self._nodes, *later._nodes)

    @property
    def fields(self) -> list[str]:
        return [node.field for node in self._nodes if node.field is not None]

    @property
    def modules(self) -> list[str]:
        return [node.module for node in self._nodes if node.module is not None]

    def check(self) -> Collection[str]:
        """Raise ValueError for a name that nothing earlier provides. Returns all that are."""
        provided: set[str] = set()
        for node in self._nodes:
            for name in node.inputs:
                checks.one_of("input", name, provided or ["what an earlier Take gives"])
            provided.update(node.outputs)
        return provided

    def __call__(self, fields: Mapping[str, Nest], owner: nn.Module) -> dict[str, Nest]:
        """Every name's value, given the batch's tensors and the module that holds those to run."""
        values: dict[str, Nest] = {}
        for node in self._nodes:
            if node.field is not None:
                result = fields[node.field]
            else:
                compute = node.function or owner.get_submodule(node.module or "")
                result = compute(*(values[name] for name in node.inputs))
            if len(node.outputs) > 1 and not (
                isinstance(result, tuple) and len(result) == len(node.outputs)
            ):
                raise ValueError(f"expected a tuple of values for {', '.join(node.outputs)}")
            values.update(
                zip(node.outputs, result if len(node.outputs) > 1 else (result,), strict=True)
            )
        return values


class Take(Chain):
    """Gives these fields of the batch, as tensors, under their own names."""

    def __init__(self, *fields: str) -> None:
        super().__init__(*(_Node((), (name,), field=name) for name in fields))


class Run(Chain):
    """Calls the learner's module of this name, such as "critic" or "policy.network"."""

    def __init__(self, module: str, *inputs: str, to: str | tuple[str, ...]) -> None:
        super().__init__(_Node(inputs, _names(to), module=module))


class Apply(Chain):
    """Calls a function on named tensors. With several names in `to`, it returns a tuple."""

    def __init__(
        self, function: Callable[..., Any], *inputs: str, to: str | tuple[str, ...]
    ) -> None:
        if not callable(function):
            raise TypeError(f"function is {function!r}, expected something to call")
        super().__init__(_Node(inputs, _names(to), function=function))


def _names(to: str | tuple[str, ...]) -> tuple[str, ...]:
    return (to,) if isinstance(to, str) else tuple(to)

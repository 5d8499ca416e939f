"""The table of rules, and what each is told of the call that it stands for."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from rlcore.compute.cpu.graph import F32, F64, I64, Graph, UnsupportedError, View
from rlcore.compute.tracing import Ref

_RuleT = TypeVar("_RuleT", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
"""Each operator's rule by its name, which also serves its in-place, out= and foreach forms."""

DTYPES = (F32, F64, I64, "bool", "uint8", "int8", "int16", "uint16", "int32", "uint32", "uint64")
"""The dtypes that the executor has, in the order of its own list."""


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise UnsupportedError(f"a tensor of {name}")
    return name


def arithmetic(dtype: str) -> str:
    """The dtype in which values of this one are worked on."""
    if dtype == "uint64":
        raise NotImplementedError
    return dtype if dtype in (F32, F64) else F32 if dtype == "bool" else I64


class Call(NamedTuple):
    graph: Graph
    results: list[Ref]
    args: Sequence[Any]
    """The operator's arguments, with each tensor as it was traced."""
    pieces: dict[View, View]
    """A rule that joins views notes here where each went."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.results[0].shape

    @property
    def stored(self) -> str:
        return dtype_name(self.results[0].storage.dtype)

    @property
    def dtype(self) -> str:
        """The one to compute the first result in."""
        return arithmetic(self.stored)

    def view(self, operand: Any) -> View:
        """A view or a number, as a view in that dtype."""
        if isinstance(operand, View):
            return operand.cast(self.dtype)
        return self.graph.scalar(bool(operand) if self.stored == "bool" else operand, self.dtype)


def rule(*names: str) -> Callable[[_RuleT], _RuleT]:
    """Registers a function of the Call and the operator's arguments, with views for tensors."""

    def register(function: _RuleT) -> _RuleT:
        RULES.update(dict.fromkeys(names or (function.__name__,), function))
        return function

    return register


def in_result_dtype(*names: str) -> Callable[[_RuleT], _RuleT]:
    """Registers a function of the arguments alone, cast to the result's dtype.

    Its first argument is a view even where the operator was given a number.
    """

    def register(function: _RuleT) -> _RuleT:
        def lower(call: Call, first: Any, *args: Any, **kwargs: Any) -> Any:
            others = [call.view(each) if isinstance(each, View) else each for each in args]
            return function(call.view(first), *others, **kwargs)

        RULES.update(dict.fromkeys(names or (function.__name__,), lower))
        return function

    return register

"""Values nested in dicts and tuples, as those of Dict and Tuple spaces are."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Nest: TypeAlias = Any
"""A leaf, or a dict or tuple of nests."""


def map_leaves(function: Callable[..., Any], nest: Nest, *others: Nest) -> Nest:
    """Apply `function` to each leaf, with the leaves at the same place in `others`."""
    if isinstance(nest, dict):
        return {key: map_leaves(function, nest[key], *(o[key] for o in others)) for key in nest}
    if isinstance(nest, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(nest, *others, strict=True))
    return function(nest, *others)


def leaves(nest: Nest) -> Iterator[Any]:
    """The leaves, depth first."""
    if isinstance(nest, dict | tuple):
        for part in nest.values() if isinstance(nest, dict) else nest:
            yield from leaves(part)
    else:
        yield nest


def take(nest: Nest, index: Any) -> Nest:
    """Index every leaf."""
    return map_leaves(lambda leaf: leaf[index], nest)


def put(nest: Nest, index: Any, values: Nest) -> None:
    """Assign to that index of every leaf."""
    map_leaves(lambda leaf, value: leaf.__setitem__(index, value), nest, values)

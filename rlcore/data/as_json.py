"""Spaces, small arrays and other data as plain JSON values, so that files need no pickle."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore.data.nest import Nest
from rlcore.data.spec import Space, Spec

_LARGEST_ARRAY, _DEEPEST = 100_000, 32


def from_nest(nest: Nest) -> Any:
    """Dicts and tuples of arrays. An array whose elements are all alike stores one."""
    if isinstance(nest, dict):
        return {"dict": [[key, from_nest(part)] for key, part in nest.items()]}
    if isinstance(nest, tuple):
        return {"tuple": [from_nest(part) for part in nest]}
    array = np.asarray(nest)
    flat = array.ravel()
    # JSON has no infinity or NaN, which NumPy reads back from their names.
    values = [
        v if np.isfinite(v) else str(v)
        for v in (flat[:1] if (flat == flat[:1]).all() else flat).tolist()
    ]
    return {"dtype": array.dtype.name, "shape": array.shape, "values": values}


def to_nest(plain: Any) -> Nest:
    if "dict" in plain:
        return {key: to_nest(part) for key, part in plain["dict"]}
    if "tuple" in plain:
        return tuple(map(to_nest, plain["tuple"]))
    dtype, shape = np.dtype(plain["dtype"]), tuple(plain["shape"])
    if dtype.kind not in "biuf" or np.prod(shape, dtype=float) > 2**28:
        raise ValueError(f"an array of {dtype} and shape {shape} is not one that rlcore stores")
    values = np.array([float(v) if isinstance(v, str) else v for v in plain["values"]], dtype)
    return np.full(shape, values[0], dtype) if len(values) == 1 else values.reshape(shape)


def from_value(value: Any, depth: int = 0) -> Any:
    """Numbers, strings and small arrays, in lists, tuples and dicts. Raises TypeError otherwise."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"__float__": str(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.size <= _LARGEST_ARRAY:
        return {"__array__": from_nest(value)}
    if type(value) in (list, tuple) and depth < _DEEPEST:
        items = [from_value(item, depth + 1) for item in value]
        return items if isinstance(value, list) else {"__tuple__": items}
    if type(value) is dict and depth < _DEEPEST:
        if all(isinstance(key, str) and not key.startswith("__") for key in value):
            return {key: from_value(item, depth + 1) for key, item in value.items()}
        return {"__dict__": from_value(list(value.items()), depth + 1)}
    raise TypeError(f"a {type(value).__name__} cannot be stored as JSON")


def to_value(plain: Any) -> Any:
    if isinstance(plain, list):
        return [to_value(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    if "__array__" in plain:
        return to_nest(plain["__array__"])
    for tag, kind in (("__float__", float), ("__tuple__", tuple), ("__dict__", dict)):
        if tag in plain:
            return kind(to_value(plain[tag]))
    return {key: to_value(item) for key, item in plain.items()}


def from_spec(spec: Spec) -> dict[str, Any]:
    return {
        "observation_space": from_space(spec.observation_space),
        "action_space": from_space(spec.action_space),
        "num_envs": int(spec.num_envs),
    }


def to_spec(plain: dict[str, Any]) -> Spec:
    return Spec(
        to_space(plain["observation_space"]), to_space(plain["action_space"]), plain["num_envs"]
    )


def from_space(space: Any) -> list[Any]:
    if isinstance(space, spaces.Dict):
        return ["Dict", [[key, from_space(part)] for key, part in space.items()]]
    if isinstance(space, spaces.Tuple):
        return ["Tuple", [from_space(part) for part in space]]
    if isinstance(space, spaces.Box):
        return ["Box", from_nest((space.low, space.high))]
    if isinstance(space, spaces.MultiBinary):
        return ["MultiBinary", np.asarray(space.n).tolist()]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", from_nest((space.dtype.type(space.n), space.start))]
    return ["MultiDiscrete", from_nest((space.nvec, space.start))]


def to_space(plain: list[Any]) -> Space:
    kind, content = plain
    if kind == "Dict":
        # As pairs, since Gymnasium sorts the keys of a dict.
        return spaces.Dict([(key, to_space(part)) for key, part in content])
    if kind == "Tuple":
        return spaces.Tuple(map(to_space, content))
    if kind == "MultiBinary":
        return spaces.MultiBinary(content)
    first, second = to_nest(content)
    if kind == "Box":
        return spaces.Box(first, second, first.shape, first.dtype)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(first, first.dtype, start=second)
    if kind != "Discrete":
        raise ValueError(f"{kind!r} is not a kind of space that rlcore stores")
    narrow = {} if first.dtype == np.int64 else {"dtype": first.dtype}
    return spaces.Discrete(int(first), start=int(second), **narrow)

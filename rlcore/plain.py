"""Spaces and small arrays as plain JSON values, so that files need no pickle."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore.nest import Nest
from rlcore.spec import Space, Spec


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


def from_spec(spec: Spec) -> dict[str, Any]:
    return {
        "observation_space": _from_space(spec.observation_space),
        "action_space": _from_space(spec.action_space),
        "num_envs": int(spec.num_envs),
    }


def to_spec(plain: dict[str, Any]) -> Spec:
    return Spec(
        _to_space(plain["observation_space"]), _to_space(plain["action_space"]), plain["num_envs"]
    )


def _from_space(space: Any) -> list[Any]:
    if isinstance(space, spaces.Dict):
        return ["Dict", [[key, _from_space(part)] for key, part in space.items()]]
    if isinstance(space, spaces.Tuple):
        return ["Tuple", [_from_space(part) for part in space]]
    if isinstance(space, spaces.Box):
        return ["Box", from_nest((space.low, space.high))]
    if isinstance(space, spaces.MultiBinary):
        return ["MultiBinary", np.asarray(space.n).tolist()]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", from_nest((space.dtype.type(space.n), space.start))]
    return ["MultiDiscrete", from_nest((space.nvec, space.start))]


def _to_space(plain: list[Any]) -> Space:
    kind, content = plain
    if kind == "Dict":
        # As pairs, since Gymnasium sorts the keys of a dict.
        return spaces.Dict([(key, _to_space(part)) for key, part in content])
    if kind == "Tuple":
        return spaces.Tuple(map(_to_space, content))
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

"""`jit`, and what it returns."""

import functools
from typing import Any

from gymnasium.wrappers import TimeLimit

from rlcore.base import checks
from rlcore.envs.access import Env
from rlcore.envs.jitting.definition import Definition
from rlcore.envs.jitting.plain import PlainEnv


class JitEnv:
    """An env that `make` compiles. Calling it gives the same env in plain Python.

    It has its class's attributes too, so that `jit` can be a decorator.
    """

    def __init__(self, kind: type, compiles: bool) -> None:
        self.__wrapped__, self.compiles = kind, compiles
        self.__name__, self.__qualname__ = kind.__name__, kind.__qualname__
        self.__module__ = kind.__module__

    @functools.cached_property
    def definition(self) -> Definition:
        return Definition(self.__wrapped__)

    def __call__(self, **kwargs: Any) -> Env:
        definition = self.definition
        limit = definition.time_limit_under(kwargs)
        parameters = {name: kwargs[name] for name in kwargs.keys() & definition.parameters.keys()}
        env = PlainEnv(definition, kwargs.get("render_mode"), **parameters)
        return env if limit is None else TimeLimit(env, limit)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        """So that a decorated class can have subclasses."""
        return (self.__wrapped__,)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "definition"}

    def __repr__(self) -> str:
        return f"jit({self.__name__}{'' if self.compiles else ', compile=False'})"


def jit(kind: Any, *, compile: bool = True) -> JitEnv:
    """Turn a class with `reset`, `step` and `observe` over a NumPy record into a native env.

    Numba compiles it when the first pool is made, and the result is cached. With `compile=False`
    the same source runs as plain Python, with the same random numbers, and by default in the
    caller's process, where a debugger can stop it.
    """
    kind = kind.__wrapped__ if isinstance(kind, JitEnv) else kind
    Definition(kind)
    return JitEnv(kind, checks.flag("compile", compile))

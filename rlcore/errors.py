"""rlcore's exceptions. A wrong argument is a plain ValueError or TypeError."""

import importlib
from typing import Any


class Error(Exception):
    """The base of rlcore's own errors."""


class EnvError(Error):
    """The env at `env_index` raised, crashed, hung or returned something outside its spaces."""

    def __init__(self, message: str, env_index: int) -> None:
        super().__init__(message)
        self.env_index = env_index

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.env_index), self.__dict__


def missing_extra(package: str | None, extra: str) -> Error:
    return Error(
        f"{package} is not installed; it comes with rlcore's {extra} extra: "
        f"pip install 'rlcore[{extra}]'"
    )


def require_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(error.name, extra) from error

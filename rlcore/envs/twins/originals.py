"""Twins that take their tables from the Python envs themselves, and so honour any keyword."""

import collections
import contextlib
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from types import ModuleType
from typing import Any, ClassVar

import gymnasium

from rlcore.base import fingerprints
from rlcore.data.spec import Space
from rlcore.envs import access, inspection
from rlcore.envs.factory import EnvFactory, common_spec
from rlcore.envs.native.backend import LONGEST_TIME_LIMIT, NativeBackend
from rlcore.envs.native.description import NativeEnv

CHECKED_GYMNASIUM = ("1.3", "1.4")


class NoTwinError(ValueError):
    """Says what a twin cannot honour."""


def require_checked(package: ModuleType, versions: Collection[str]) -> None:
    """A twin copies what its original does, which another release may have changed."""
    if ".".join(package.__version__.split(".")[:2]) not in versions:
        raise NoTwinError(
            f"it was checked against {package.__name__} {', '.join(versions)}, "
            f"and this is {package.__version__}"
        )


def refuse_wrappers_state(name: str) -> None:
    if name in ("_elapsed_steps", "_max_episode_steps"):
        raise AttributeError(f"a native env does not show {name!r}; pass native=False")


class TwinOfOriginals(NativeBackend):
    """Builds one original for each set of keywords. Given an env's settings and state, that also
    draws it and answers for it."""

    entry_points: ClassVar[Collection[str]]

    def __init__(
        self, factories: Sequence[EnvFactory], info: Mapping[str, Space], workers: int
    ) -> None:
        require_checked(gymnasium, CHECKED_GYMNASIUM)
        distinct = {id(factory): factory for factory in factories}
        keys = {
            at: fingerprints.digest(each.kwargs, identity=True) for at, each in distinct.items()
        }
        groups = collections.defaultdict(list)
        for index, factory in enumerate(factories):
            groups[keys[id(factory)]].append(index)
        with contextlib.ExitStack() as closing:
            self._closing = closing
            built = {key: self._build(factories[ids[0]], ids[0]) for key, ids in groups.items()}
            self._originals = [built[keys[id(factory)]] for factory in factories]
            if len(built) > 1:
                common_spec([(env.observation_space, env.action_space) for env in self._originals])
            kind = self._describe([env.unwrapped for env in built.values()])
            if lacking := info.keys() - set(kind.info_record.names or ()):
                raise NoTwinError(f"info_keys has {min(lacking)!r}, which needs the Python env")
            limits = {key: inspection.time_limit(env, "its limit") for key, env in built.items()}
            if any((limit or 0) > LONGEST_TIME_LIMIT for limit in limits.values()):
                raise NoTwinError("its time limit is too long")
            super().__init__(kind, [limits[keys[id(each)]] for each in factories], info, workers)
            self._settings: list[dict[str, Any]] = [{}] * len(factories)
            for key, ids in groups.items():
                original = built[key].unwrapped
                settings = {name: getattr(original, name) for name in self._settable(original)}
                self._adopt(ids, settings)()
            self._closing = closing.pop_all()

    def check_options(self, options: dict[str, Any]) -> None:
        """The originals ignore them."""

    def set_attr(self, ids: list[int], name: str, value: Any) -> None:
        sharing = collections.defaultdict(list)
        for index in ids:
            if name not in self._settings[index]:
                known = access.has_attr(self._originals[index], name)
                raise (AttributeError if known else access.UnknownAttributeError)(
                    f"the native {self._type.name} cannot set {name!r}, only "
                    f"{', '.join(self._settings[index])}; for others pass native=False"
                )
            sharing[id(self._settings[index])].append(index)
        change = {name: access.detached(value)}
        try:
            ready = [self._adopt(own, self._settings[own[0]] | change) for own in sharing.values()]
        except NoTwinError as error:
            raise ValueError(
                f"the native {self._type.name} cannot take that {name}: {error}; pass native=False"
            ) from None
        for finish in ready:
            finish()

    def close(self) -> None:
        self._closing.close()

    @abstractmethod
    def _describe(self, originals: list[Any]) -> NativeEnv: ...

    @abstractmethod
    def _settable(self, original: Any) -> list[str]:
        """The attributes from which the tables are made."""

    @abstractmethod
    def _tables_of(self, original: Any) -> tuple[list[Any], list[float]]:
        """An env's tables and parameters. Raises for an attribute that they cannot stand for."""

    @abstractmethod
    def _load_state(self, original: Any, index: int, name: str) -> None:
        """Give the original that env's state, so that it can answer for this attribute."""

    def _build(self, factory: EnvFactory, index: int) -> access.Env:
        mode = factory.kwargs.get("render_mode", factory.source.kwargs.get("render_mode"))  # type: ignore[union-attr]
        if mode == "human" or str(mode).endswith("_list"):
            raise NoTwinError(f"the twin lacks render_mode={mode!r}")
        env = factory.build(index)
        self._closing.callback(env.close)
        return env

    def _adopt(self, ids: list[int], settings: dict[str, Any]) -> Callable[[], None]:
        """Make the tables for envs of one original, and return what gives them to those envs."""
        original = self._originals[ids[0]].unwrapped
        vars(original).update(settings)
        try:
            tables, parameters = self._tables_of(original)
        except (TypeError, ValueError, LookupError, OverflowError) as error:
            raise NoTwinError(str(error)) from error

        def finish() -> None:
            for position, table in enumerate(tables):
                self.core.set_table(ids, position, table)
            for name, value in zip(self._parameters, parameters, strict=True):
                self._set_parameter(ids, name, value)
            for index in ids:
                self._settings[index] = settings

        return finish

    def _apply_to(self, index: int, function: Callable[..., Any], *args: Any) -> Any:
        env, name = self._originals[index], args[0]
        if function is access.is_wrapped:
            return access.is_wrapped(env, name)
        refuse_wrappers_state(name)
        original = env.unwrapped
        vars(original).update(self._settings[index])
        self._load_state(original, index, name)
        if name != "render" or function is access.get_attr:
            return access.apply(env, index, function, args)
        mode = original.render_mode
        original.render_mode = mode or "rgb_array"
        try:
            return access.apply(original, index, function, args)
        finally:
            original.render_mode = mode

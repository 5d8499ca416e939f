"""A pool of compiled jit envs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlcore.data.spec import Space
from rlcore.envs import access
from rlcore.envs.factory import EnvFactory
from rlcore.envs.jitting import plain
from rlcore.envs.jitting.env import JitEnv
from rlcore.envs.native.description import NativeEnv
from rlcore.envs.native.own_envs import OwnBackend
from rlcore.errors import missing_extra


class JitBackend(OwnBackend):
    """Beside its parameters, an env has its `state` as an attribute."""

    def __init__(
        self, factories: Sequence[EnvFactory], info: Mapping[str, Space], workers: int
    ) -> None:
        try:
            from rlcore.envs.jitting import kernels
        except ModuleNotFoundError as error:
            raise missing_extra("numba", "jit") from error
        source = factories[0].source
        assert isinstance(source, JitEnv)
        self._definition = definition = source.definition
        built, tables = kernels.build(definition), definition.tables
        self.build = built.fingerprint
        kind = NativeEnv(
            name=definition.name,
            observation_space=definition.spec.observation_space,
            action_space=definition.spec.action_space,
            time_limit=definition.time_limit,
            step=built.step.address,
            reset=built.reset.address,
            step_nanoseconds=definition.step_nanoseconds,
            object_bytes=definition.state.itemsize,
            info_record=definition.info,
            parameters={k: v for k, v in definition.parameters.items() if k not in tables},
            tables=tuple(tables),
        )
        draws = "render" in definition.functions
        super().__init__(kind, factories, info, workers, draws=draws, defaults=tables)

    def set_attr(self, ids: list[int], name: str, value: Any) -> None:
        if name != "state":
            return super().set_attr(ids, name, value)
        content = plain.as_state(self._definition, value).tobytes()
        for index in ids:
            self.core.set_object(index, content)

    def _checked(self, name: str, value: Any) -> Any:
        return self._definition.checked(name, value)

    def _read(self, index: int, name: str) -> Any:
        if name == "state":
            return np.ndarray(1, (np.record, self._definition.state), self.core.object(index))[0]
        value = super()._read(index, name)
        return type(self._type.parameters[name])(value) if name in self._parameters else value

    def _render(self, index: int) -> Any:
        definition = self._definition
        if "render" not in definition.functions:
            raise self._lacks("render")
        params = definition.Params(*(self._read(index, name) for name in definition.parameters))
        with access.blaming(index, "render"):
            return plain.call(definition, "render", params, self._read(index, "state"))

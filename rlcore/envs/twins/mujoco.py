"""Twins of the MuJoCo tasks, on the library and the models of the user's own packages."""

import ctypes
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlcore import _core
from rlcore.data.spec import Space
from rlcore.envs import access
from rlcore.envs.factory import EnvFactory
from rlcore.envs.native.description import NativeEnv
from rlcore.envs.twins import mujoco_tasks
from rlcore.envs.twins.originals import NoTwinError, TwinOfOriginals, require_checked

# Before 3.10 an error cannot be caught in the same way.
CHECKED_MUJOCO = (*(f"3.{minor}" for minor in range(10, 18)), "4.0", "4.1", "4.2")
_STEP_NANOSECONDS = 30_000
# What says nothing of the simulation, beside the settings.
_READABLE = {
    *("render", "render_mode", "metadata", "spec", "observation_space", "action_space", "dt"),
    *("observation_structure", "fullpath", "width", "height", "camera_id", "camera_name"),
}


class MujocoTwin(TwinOfOriginals):
    """The task's weights and ranges, `frame_skip`, `init_qpos` and `init_qvel` can be set."""

    entry_points = mujoco_tasks.TASKS.keys()

    def __init__(
        self, factories: Sequence[EnvFactory], info: Mapping[str, Space], workers: int
    ) -> None:
        try:
            import mujoco
        except ImportError as error:
            raise NoTwinError(f"MuJoCo cannot be imported: {error}") from error
        require_checked(mujoco, CHECKED_MUJOCO)
        self._mujoco, self._threads = mujoco, max(workers, 1)
        self._state_parts = int(mujoco.mjtState.mjSTATE_INTEGRATION)
        self._workspaces: dict[int, _core.MujocoWorkspaces] = {}
        self._object_doubles = 0
        super().__init__(factories, info, workers)
        self.build = f"MuJoCo {mujoco.__version__}, {self._object_doubles} numbers"

    def _describe(self, originals: list[Any]) -> NativeEnv:
        mujoco, first = self._mujoco, originals[0]
        for model in (original.model for original in originals):
            sleeps = model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_SLEEP)
            if sleeps or model.nplugin or model.nflex:
                raise NoTwinError("sleep, plugins and flexes keep state that MuJoCo does not save")
            datas = [mujoco.MjData(model) for _ in range(self._threads)]
            addresses = [(data._address, data.qpos.ctypes.data) for data in datas]
            self._workspaces[id(model)] = _core.MujocoWorkspaces(addresses, (model, datas))
        sizes = (mujoco.mj_stateSize(each.model, self._state_parts) for each in originals)
        self._object_doubles = 1 + max(sizes)
        step, reset = self._load_library()
        return NativeEnv(
            name=first.spec.id,
            observation_space=first.observation_space,
            action_space=first.action_space,
            time_limit=None,
            step=step,
            reset=reset,
            step_nanoseconds=_STEP_NANOSECONDS,
            object_bytes=self._object_doubles * np.float64().itemsize,
            tables=("task",),
        )

    def _load_library(self) -> tuple[int, int]:
        folder = Path(self._mujoco.__file__).parent
        try:
            library = ctypes.CDLL(str(folder / f"libmujoco.so.{self._mujoco.__version__}"))
            return _core.load_mujoco(
                lambda name: ctypes.addressof(ctypes.c_char.in_dll(library, name))
            )
        except (OSError, ValueError) as error:
            raise NoTwinError(f"MuJoCo's library cannot be used: {error}") from error

    def _settable(self, original: Any) -> list[str]:
        own = (
            name
            for name, value in vars(original).items()
            if name.startswith("_") and not name.startswith(("_ezpickle", "_np_random"))
            if isinstance(value, numbers.Number | np.bool_ | str | tuple | list | np.ndarray)
        )
        return [*own, "frame_skip", "init_qpos", "init_qvel"]

    def _tables_of(self, original: Any) -> tuple[list[Any], list[float]]:
        task, model = mujoco_tasks.describe(original), original.model
        try:
            native = _core.MujocoTask(
                task,
                model._address,
                self._workspaces[id(model)],
                self._state_parts,
                self._object_doubles,
            )
        except RuntimeError as error:
            raise TypeError("a weight of the task is not one number") from error
        return [native], []

    def _load_state(self, original: Any, index: int, name: str) -> None:
        if name == "render":
            model, data, mujoco = original.model, original.data, self._mujoco
            state = self.core.object(index).view(np.float64)[1:]
            size = mujoco.mj_stateSize(model, self._state_parts)
            mujoco.mj_setState(model, data, state[:size], self._state_parts)
            mujoco.mj_forward(model, data)
        elif not (name in _READABLE or name in self._settings[index]):
            known = access.has_attr(self._originals[index], name)
            raise (AttributeError if known else access.UnknownAttributeError)(
                f"the native {self._type.name} has no {name!r}; "
                "for the Python env's attributes pass native=False"
            )

"""Native twins of Gymnasium's envs."""

from collections.abc import Mapping, Sequence

from gymnasium.envs.registration import EnvSpec

from rlcore.data.spec import Space
from rlcore.envs.factory import EnvFactory
from rlcore.envs.native.backend import NativeBackend
from rlcore.envs.twins import classic, mujoco, tabular
from rlcore.envs.twins.originals import NoTwinError

__all__ = ["NoTwinError", "open_twin"]


def open_twin(
    factories: Sequence[EnvFactory], info: Mapping[str, Space], workers: int, supervised: bool
) -> NativeBackend:
    """Raises NoTwinError, which says what keeps these envs from running natively."""
    spec = factories[0].source
    if not isinstance(spec, EnvSpec):
        raise NoTwinError("only an env that is given by its id can have one")
    for factory in {id(factory): factory for factory in factories}.values():
        if factory.source is not spec:
            raise NoTwinError("the envs differ")
        if factory.wrappers or spec.additional_wrappers:
            raise NoTwinError("it has wrappers")
    if spec.id in classic.IDS:
        return classic.ClassicTwin(factories, info, workers)
    for twin in (mujoco.MujocoTwin, tabular.TabularTwin):
        if isinstance(spec.entry_point, str) and spec.entry_point in twin.entry_points:
            if supervised:
                raise NoTwinError("step_timeout and restarts need the Python env")
            return twin(factories, info, workers)
    raise NoTwinError("only the classic-control, tabular and MuJoCo v5 tasks have one")

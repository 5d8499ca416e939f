"""What a pool needs of whatever runs its envs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from rlcore import _core
from rlcore.data.spec import Spec
from rlcore.envs import access, action_masks


class Backend(ABC):
    """Stepping belongs to `core`. These are the calls that happen too rarely to be worth C++."""

    spec: Spec
    format: _core.StepFormat
    core: _core.Pool
    workers = 0
    is_cheap = False
    reports_episodes = False
    restarts = 0

    @abstractmethod
    def reset(self, seeds: dict[int, int | None], options: dict[str, Any] | None) -> None:
        """Reset the envs that `seeds` names, and put their obs and info in the core's outputs."""

    @abstractmethod
    def apply(self, ids: list[int], function: Callable[..., Any], *args: Any) -> list[Any]:
        """`function(env, *args)` for each of these envs."""

    @abstractmethod
    def close(self) -> None: ...

    def check_options(self, options: dict[str, Any]) -> None:  # noqa: B027
        """Refuse reset options that are known to be wrong, before any episode is given up."""

    def probe_mask(self, seeds: list[int | None]) -> action_masks.Shape:
        """The shape of the envs' action masks, if they give any. They need a reset afterwards."""
        return None

    def snapshot(self) -> dict[str, Any] | None:
        """Arrays from which `restore` carries on exactly, if the envs allow that."""
        return None

    def restore(self, snapshot: dict[str, Any]) -> bool:
        """Carry on from a snapshot. Gives False, with nothing changed, if these envs cannot."""
        return False

    def set_attr(self, ids: list[int], name: str, value: Any) -> None:
        self.apply(ids, access.set_attr, name, value)

    def add_attr(self, ids: list[int], name: str, value: Any) -> None:
        """Set an attribute, which an env that lacks it gains."""
        self.apply(ids, access.add_attr, name, value)

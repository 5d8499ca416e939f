"""The envs' attributes and methods, as both adapters' originals reach them."""

from collections.abc import Callable, Sequence
from typing import Any

from rlcore.envs import Pool, access


class Attributes:
    """Unlike a pool, it creates an attribute that is new, and takes an index more than once."""

    def __init__(self, envs: Pool) -> None:
        self._envs = envs
        self._created: set[str] = set()

    def apply(self, ids: Sequence[int], function: Callable[..., Any], *args: Any) -> list[Any]:
        """One of `access`'s functions on each of these envs."""
        if len(set(ids)) < len(ids):
            return [self._envs.apply([index], function, *args)[0] for index in ids]
        return self._envs.apply(ids, function, *args)

    def call(
        self, ids: Sequence[int], function: Callable[..., Any], name: str, *args: Any
    ) -> list[Any]:
        access.require_no_bypass(name)
        return self.apply(ids, function, name, *args)

    def set(self, ids: Sequence[int], name: str, value: Any) -> None:
        distinct = sorted(set(ids))
        # The pool sets what it has recorded on other envs too, which would refuse a created name.
        if name not in self._created:
            try:
                return self._envs.set_attr(name, value, distinct)
            except access.UnknownAttributeError:
                pass
        backend = self._envs.backend
        backend.core.exclusively(lambda: backend.add_attr(distinct, name, value))
        self._created.add(name)

    def set_each(self, name: str, values: Sequence[Any]) -> None:
        """Give each env its own value."""
        # First on all, since the envs of an AsyncVectorEnv can gain an attribute only together.
        if not self._envs.backend.core.steps_subsets:
            self.set(range(len(values)), name, values[0])
        for index, value in enumerate(values):
            self.set([index], name, value)

    def render_settings(self) -> tuple[str | None, dict[str, Any]]:
        """The first env's render mode and metadata."""
        try:
            mode, metadata = (self._envs.get_attr(n, [0])[0] for n in ("render_mode", "metadata"))
        except access.UnreachableError:
            return None, {}
        return mode, dict(metadata)

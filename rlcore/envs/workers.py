"""Python envs stepped in worker processes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rlcore import _core
from rlcore.base import resources
from rlcore.data.spec import Space
from rlcore.data.step import step_format
from rlcore.envs import access, action_masks
from rlcore.envs.backend import Backend
from rlcore.envs.factory import EnvFactory, common_spec
from rlcore.envs.supervisor import Supervisor


class WorkerBackend(Backend):
    core: _core.ProcessPool

    def __init__(
        self,
        factories: Sequence[EnvFactory],
        info: Mapping[str, Space],
        *,
        workers: int,
        seed: int | None,
        step_timeout: float | None,
        restarts: int,
    ) -> None:
        self.workers = workers
        self._supervisor = supervisor = Supervisor(factories, workers, seed, step_timeout, restarts)
        try:
            spaces, reports = zip(*supervisor.start(), strict=True)
            self.spec, self.reports_episodes = common_spec(spaces), any(reports)
            self.format = step_format(self.spec, info, restarts > 0)
            # The shared rows, and the caller's copy of them.
            resources.require_memory("the pool", 2 * self.format.result_bytes)
            self.core = _core.ProcessPool(
                self.format, supervisor.signals, supervisor.supervise, restarts > 0
            )
            supervisor.join(self.spec, info, self.core.rows_descriptor)
        except BaseException:
            supervisor.close()
            raise

    @property
    def restarts(self) -> int:  # type: ignore[override]
        return self._supervisor.restarts

    def reset(self, seeds: dict[int, int | None], options: dict[str, Any] | None) -> None:
        self._command("reset", seeds, lambda ids: ({index: seeds[index] for index in ids}, options))
        self.core.fetch_reset(list(seeds))

    def apply(self, ids: list[int], function: Callable[..., Any], *args: Any) -> list[Any]:
        replies = self._command("apply", ids, lambda own: (own, function, args))
        results = {index: result for reply in replies for index, result in reply.items()}
        return [results[index] for index in ids]

    def set_attr(self, ids: list[int], name: str, value: Any) -> None:
        super().set_attr(ids, name, value)
        self._keep_for_restarts(ids, name, value)

    def add_attr(self, ids: list[int], name: str, value: Any) -> None:
        super().add_attr(ids, name, value)
        self._keep_for_restarts(ids, name, value)

    def probe_mask(self, seeds: list[int | None]) -> action_masks.Shape:
        return self._command("probe_mask", [0], lambda _: (0, seeds[0]))[0]  # type: ignore[no-any-return]

    def close(self) -> None:
        self._supervisor.close()

    def _keep_for_restarts(self, ids: list[int], name: str, value: Any) -> None:
        self._supervisor.attributes |= dict.fromkeys(
            ((index, name) for index in ids), access.detached(value)
        )

    def _command(
        self, name: str, ids: Iterable[int], arguments: Callable[[list[int]], tuple[Any, ...]]
    ) -> list[Any]:
        """Run a command on the workers of these envs, with `arguments(its share of the ids)`."""
        wanted = set(ids)
        involved = [
            worker for worker in self._supervisor.workers if not wanted.isdisjoint(worker.ids)
        ]
        self.core.settle([index for worker in involved for index in worker.ids])
        shares = {w.index: arguments([i for i in w.ids if i in wanted]) for w in involved}
        try:
            return self._supervisor.command(name, shares)
        finally:
            for index in self._supervisor.take_replaced():
                self.core.restarted(index)

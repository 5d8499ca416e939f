"""Python envs stepped in the caller's own process."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlcore import _core
from rlcore.data.spec import Space
from rlcore.data.step import step_format
from rlcore.envs import access, action_masks
from rlcore.envs.backend import Backend
from rlcore.envs.closing import close_here
from rlcore.envs.factory import EnvFactory, common_spec, spaces_of
from rlcore.envs.space_seeding import seed_spaces


class InProcessBackend(Backend):
    core: _core.InProcessPool

    def __init__(self, factories: Sequence[EnvFactory], info: Mapping[str, Space]) -> None:
        self._envs: list[access.Env] = []
        try:
            for index, factory in enumerate(factories):
                self._envs.append(factory.build(index))
            if len({id(env.unwrapped) for env in self._envs}) < len(self._envs):
                raise ValueError("env returned the same object twice, expected a new env each call")
            self.spec = common_spec([spaces_of(env, i) for i, env in enumerate(self._envs)])
            self.format = step_format(self.spec, info)
            stepped = [action_masks.with_masks(env, info) for env in self._envs]
            self.core = _core.InProcessPool(stepped, self.format)
            self.reports_episodes = any(map(access.reports_episodes, self._envs))
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: dict[int, int | None], options: dict[str, Any] | None) -> None:
        for index, seed in seeds.items():
            seed_spaces(self._envs[index], seed)
            self.core.reset(index, {"seed": seed, "options": copy.deepcopy(options)})

    def apply(self, ids: list[int], function: Callable[..., Any], *args: Any) -> list[Any]:
        return [access.apply(self._envs[index], index, function, args) for index in ids]

    def probe_mask(self, seeds: list[int | None]) -> action_masks.Shape:
        return action_masks.probe(self._envs[0], seeds[0])

    def close(self) -> None:
        envs, self._envs = self._envs, []
        close_here(envs)

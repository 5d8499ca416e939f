"""Gymnasium's vector API over a pool."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, create_empty_array
from numpy.typing import NDArray

from rlcore.compat.attributes import Attributes
from rlcore.data.nest import Nest, map_leaves, put, take
from rlcore.data.spec import leaf_spaces
from rlcore.envs import Pool, Step, access
from rlcore.errors import Error

Info = dict[str, Any]


class GymnasiumVectorEnv(VectorEnv[Any, Any, Any]):
    """Behaves as SyncVectorEnv does, with the pool's `info_keys` as its infos.

    The pool resets an env in the step that ends its episode. In the other two modes, that reset's
    result is held back until Gymnasium would have made it.
    """

    def __init__(self, envs: Pool, autoreset_mode: AutoresetMode) -> None:
        self._envs, self.autoreset_mode = envs, autoreset_mode
        self.num_envs = count = envs.num_envs
        self.single_observation_space = envs.spec.observation_space
        self.single_action_space = envs.spec.action_space
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)
        self._attributes = Attributes(envs)
        self.render_mode, metadata = self._attributes.render_settings()
        self.metadata = metadata | {"autoreset_mode": autoreset_mode}
        self._obs: Nest = create_empty_array(self.single_observation_space, count)
        self._held = np.zeros(count, np.bool_)
        self._held_obs: Nest = create_empty_array(self.single_observation_space, count)
        self._held_info: Info = {}

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.get_attr("np_random_seed")

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        return self.get_attr("np_random")

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Nest, Info]:
        options = dict(options or {})
        mask = options.pop("reset_mask", np.ones(self.num_envs, np.bool_))
        if not isinstance(mask, np.ndarray) or mask.dtype != np.bool_:
            raise TypeError(f"reset_mask is {mask!r}, expected a bool array")
        if mask.shape != (self.num_envs,) or not mask.any():
            raise ValueError(
                f"reset_mask is {mask!r}, expected {self.num_envs} flags of which some are set"
            )
        if seed is None or isinstance(seed, numbers.Integral | int):
            seed = [None if seed is None else int(seed) + i for i in range(self.num_envs)]
        if len(seed) != self.num_envs:
            raise ValueError(f"seed has {len(seed)} entries, expected {self.num_envs}")

        info: Info = {}
        already_made = mask & self._held & [each is None and not options for each in seed]
        self._release(np.flatnonzero(already_made), info)
        if len(ids := np.flatnonzero(mask & ~already_made)):
            seeds = [seed[i] for i in ids.tolist()]
            # A list of Nones would replace the seed that the pool was made with.
            given = None if all(each is None for each in seeds) else seeds
            step = self._envs.reset(ids, seed=given, options=options or None)
            self._show(ids, step.obs, step.info, info)
            self._held[ids] = False
        return map_leaves(np.copy, self._obs), _present(info)

    def step(self, actions: Nest) -> tuple[Nest, Any, Any, Any, Info]:
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            return self._same_step(self._envs.step(actions))
        waiting = np.flatnonzero(self._held)
        if len(waiting) and self.autoreset_mode is AutoresetMode.DISABLED:
            raise Error(f"env {waiting[0]} has ended; reset it with options={{'reset_mask': ...}}")
        if len(waiting) and not self._envs.backend.core.steps_subsets:
            raise Error(
                "a pool over a vector env cannot leave an ended env out of a step; "
                "pass to_gymnasium autoreset_mode='SameStep' or 'Disabled'"
            )
        ids = np.flatnonzero(~self._held)
        step = (
            self._envs.step(self._rows(actions, ids), ids)
            if len(waiting)
            else self._envs.step(actions)
        )

        info: Info = {}
        self._release(waiting, info)
        self._show(ids, step.final_obs, step.final_info, info)
        self._held[ids] = step.first
        put(self._held_obs, ids, step.obs)
        self._spread(self._held_info, ids, step.info)
        scalars: Info = {}
        self._spread(
            scalars, ids, {"r": step.reward, "end": step.terminated, "cut": step.truncated}
        )
        return (
            map_leaves(np.copy, self._obs),
            scalars["r"],
            scalars["end"],
            scalars["cut"],
            _present(info),
        )

    def render(self) -> tuple[Any, ...]:
        return tuple(self._envs.render())

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of every env, or read an attribute that is not one."""
        ids = range(self.num_envs)
        return tuple(self._attributes.call(ids, access.call_or_get, name, args, kwargs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """A list or tuple has one value per env."""
        if not isinstance(values, list | tuple):
            return self._attributes.set(range(self.num_envs), name, values)
        if len(values) != self.num_envs:
            raise ValueError(f"values has {len(values)} entries, expected {self.num_envs}")
        self._attributes.set_each(name, values)

    def close_extras(self, **kwargs: Any) -> None:
        self._envs.close()

    def _rows(self, actions: Nest, ids: NDArray[Any]) -> Nest:
        def rows(_: object, leaf: Any) -> Any:
            if len(leaf) != self.num_envs:
                raise ValueError(f"action has {len(leaf)} rows, expected {self.num_envs}")
            return np.asarray(leaf)[ids]

        return map_leaves(rows, leaf_spaces(self.single_action_space), actions)

    def _same_step(self, step: Step) -> tuple[Nest, Any, Any, Any, Info]:
        put(self._obs, slice(None), step.obs)
        info = _present(step.info)
        if step.first.any():
            final_obs = np.full(self.num_envs, None, object)
            for index in np.flatnonzero(step.first):
                final_obs[index] = take(step.final_obs, index)
            final_info = {key: values.copy() for key, values in step.final_info.items()}
            for values in final_info.values():
                values[~step.first] = 0
            info |= {"final_obs": final_obs, "_final_obs": step.first}
            info |= {"final_info": _present(final_info), "_final_info": step.first.copy()}
        return step.obs, step.reward, step.terminated, step.truncated, info

    def _release(self, ids: NDArray[Any], info: Info) -> None:
        if len(ids):
            self._show(ids, take(self._held_obs, ids), take(self._held_info, ids), info)
            self._held[ids] = False

    def _show(self, ids: NDArray[Any], obs: Nest, rows: Info, info: Info) -> None:
        put(self._obs, ids, obs)
        self._spread(info, ids, rows)

    def _spread(self, whole: Info, ids: NDArray[Any], rows: Info) -> None:
        """Write rows for some envs into arrays for all, which start as zeros."""
        for key, values in rows.items():
            if key not in whole:
                whole[key] = np.zeros((self.num_envs, *values.shape[1:]), values.dtype)
            whole[key][ids] = values


def _present(info: Info) -> Info:
    """Gymnasium leaves out a key that no env has."""
    keys = [key for key in info if f"_{key}" in info and info[f"_{key}"].any()]
    return {name: info[name] for key in keys for name in (key, f"_{key}")}

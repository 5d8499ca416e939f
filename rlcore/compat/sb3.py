"""Stable-Baselines3's VecEnv over a pool."""

import warnings
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.vec_env import VecEnv

from rlcore.compat.attributes import Attributes
from rlcore.data.nest import Nest, map_leaves, take
from rlcore.data.spec import leaf_spaces
from rlcore.envs import Pool, access


class SB3VecEnv(VecEnv):
    """Gives info["episode"] as Monitor would, or as a wrapper inside the env reports it."""

    def __init__(self, envs: Pool) -> None:
        self._envs, self._attributes = envs, Attributes(envs)
        self._action_leaves = leaf_spaces(envs.spec.action_space)
        self._render_mode, metadata = self._attributes.render_settings()
        super().__init__(envs.num_envs, envs.spec.observation_space, envs.spec.action_space)
        self.metadata = metadata
        self._returns, self._lengths = np.zeros(envs.num_envs), np.zeros(envs.num_envs, np.int64)

    def reset(self) -> Nest:
        seeds, options = self._seeds, self._options
        if all(data_equivalence(each, options[0], exact=True) for each in options):
            # A list of Nones would replace the seed that the pool was made with.
            given = None if all(seed is None for seed in seeds) else seeds
            steps = [self._envs.reset(seed=given, options=options[0] or None)]
        else:
            steps = [
                self._envs.reset([i], seed=None if seed is None else [seed], options=each or None)
                for i, (seed, each) in enumerate(zip(seeds, options, strict=True))
            ]
        obs, info = map_leaves(
            lambda *rows: np.concatenate(rows), *((step.obs, step.info) for step in steps)
        )
        self.reset_infos = self._per_env(info)
        self._reset_seeds()
        self._reset_options()
        self._returns[:], self._lengths[:] = 0, 0
        return obs

    def step_async(self, actions: Any) -> None:
        if isinstance(self._action_leaves, dict | tuple) and not isinstance(actions, dict):
            try:
                actions = map_leaves(lambda _, *rows: list(rows), self._action_leaves, *actions)
            except (LookupError, TypeError, ValueError) as error:
                raise ValueError(
                    f"actions is {actions!r}, expected an action of {self.action_space} per env"
                ) from error
        self._envs.send(actions)

    def step_wait(self) -> tuple[Nest, Any, Any, list[dict[str, Any]]]:
        step = self._envs.recv()
        self._returns += step.reward
        self._lengths += 1
        infos = self._per_env(step.final_info)
        for info, cut in zip(infos, (step.truncated & ~step.terminated).tolist(), strict=True):
            info["TimeLimit.truncated"] = cut
        if step.first.any():
            reset_infos, backend = self._per_env(step.info), self._envs.backend
            for i in np.flatnonzero(step.first).tolist():
                infos[i]["terminal_observation"] = take(step.final_obs, i)
                total, length = backend.core.reported(i)
                if not length and (step.truncated[i] or not backend.reports_episodes):
                    total, length = float(self._returns[i]), int(self._lengths[i])
                if length:
                    infos[i]["episode"] = {"r": total, "l": length}
                self.reset_infos[i] = reset_infos[i]
            self._returns[step.first], self._lengths[step.first] = 0, 0
        return step.obs, step.reward.astype(np.float32), step.first, infos

    def close(self) -> None:
        self._envs.close()

    def get_images(self) -> list[Any]:
        if self.render_mode != "rgb_array":
            warnings.warn(f"render_mode is {self.render_mode}, not rgb_array", stacklevel=2)
            return [None] * self.num_envs
        return self._envs.render()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        ids = self._ids(indices)
        if attr_name == "render_mode":
            return [self._render_mode] * len(ids)
        return self._attributes.apply(ids, access.get_attr, attr_name)

    def has_attr(self, attr_name: str) -> bool:
        if self._envs.native or attr_name == "render_mode":
            return super().has_attr(attr_name)
        # Without fetching the value, which a worker may be unable to send.
        try:
            return all(self._attributes.apply(self._ids(None), access.has_attr, attr_name))
        except access.UnreachableError:
            return False

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self._attributes.set(self._ids(indices), attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        return self._attributes.call(self._ids(indices), access.call, method_name, args, kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return self._attributes.apply(self._ids(indices), access.is_wrapped, wrapper_class)

    def _ids(self, indices: Any) -> list[int]:
        """Indices count as a list's do, so -1 is the last env."""
        ids = range(self.num_envs)
        return [ids[index] for index in self._get_indices(indices)]

    def _per_env(self, info: dict[str, Any]) -> list[dict[str, Any]]:
        keys = [key for key in info if f"_{key}" in info]
        return [
            {key: info[key][i] for key in keys if info[f"_{key}"][i]} for i in range(self.num_envs)
        ]

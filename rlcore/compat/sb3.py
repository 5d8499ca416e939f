"""Stable-Baselines3's VecEnv over a pool."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from rlcore.compat.rendering import render_settings
from rlcore.envs import Pool, access
from rlcore.nest import Nest, put, take


class SB3VecEnv(VecEnv):
    """Gives info["episode"] as Monitor would, or as a wrapper inside the env reports it."""

    def __init__(self, envs: Pool) -> None:
        self._envs = envs
        self._render_mode, metadata = render_settings(envs)
        super().__init__(envs.num_envs, envs.spec.observation_space, envs.spec.action_space)
        self.metadata = metadata
        self._returns, self._lengths = np.zeros(envs.num_envs), np.zeros(envs.num_envs, np.int64)

    def reset(self) -> Nest:
        if all(options == self._options[0] for options in self._options):
            step = self._envs.reset(seed=self._seeds, options=self._options[0] or None)
        else:
            step = self._envs.reset()
            for i, options in enumerate(self._options):
                one = self._envs.reset([i], seed=[self._seeds[i]], options=options or None)
                put((step.obs, step.info), [i], (one.obs, one.info))
        self.reset_infos = self._per_env(step.info)
        self._reset_seeds()
        self._reset_options()
        self._returns[:], self._lengths[:] = 0, 0
        return step.obs

    def step_async(self, actions: Any) -> None:
        self._envs.send(actions)

    def step_wait(self) -> tuple[Nest, Any, Any, list[dict[str, Any]]]:
        step = self._envs.recv()
        self._returns += step.reward
        self._lengths += 1
        infos = self._per_env(step.final_info)
        for info, cut in zip(infos, (step.truncated & ~step.terminated).tolist(), strict=True):
            info["TimeLimit.truncated"] = cut
        if step.first.any():
            reset_infos, backend = self._per_env(step.info), self._envs._parts()[0]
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
        return self._envs.render()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        ids = list(self._get_indices(indices))
        if attr_name == "render_mode":
            return [self._render_mode] * len(ids)
        return self._envs.get_attr(attr_name, ids)

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self._envs.set_attr(attr_name, value, list(self._get_indices(indices)))

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        return self._envs.call(method_name, *args, ids=list(self._get_indices(indices)), **kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return self._envs._apply(list(self._get_indices(indices)), access.is_wrapped, wrapper_class)

    def _per_env(self, info: dict[str, Any]) -> list[dict[str, Any]]:
        keys = [key for key in info if f"_{key}" in info]
        return [
            {key: info[key][i] for key in keys if info[f"_{key}"][i]} for i in range(self.num_envs)
        ]

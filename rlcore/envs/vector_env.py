"""A Gymnasium vector env behind the pool's interface."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from rlcore import _core
from rlcore.envs import access
from rlcore.envs.backend import Backend
from rlcore.envs.step import step_format, with_mask_space
from rlcore.errors import Error
from rlcore.nest import Nest, map_leaves, put, take
from rlcore.spec import Space, Spec

Info = dict[str, Any]


class VectorEnvBackend(Backend):
    core: _core.BatchedPool

    def __init__(self, env: VectorEnv[Any, Any, Any], info: Mapping[str, Space]) -> None:
        self._env = env
        self._stepper = _SameStep(env, info)
        self.spec = Spec(env.single_observation_space, env.single_action_space, env.num_envs)
        self.format = step_format(self.spec, info)
        self.core = _core.BatchedPool(self._stepper.step, self.format)
        inner = getattr(env.unwrapped, "envs", [])
        self.reports_episodes = any(map(access.reports_episodes, [env, *inner]))

    def reset(self, seeds: dict[int, int | None], options: dict[str, Any] | None) -> None:
        ordered = [seeds[index] for index in range(self.spec.num_envs)]
        # Every vector env takes one int and counts up from it, but few take a list.
        first = ordered[0]
        counting = [None if first is None else first + i for i in range(len(ordered))]
        takes_list = isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        seed: Any = first if ordered == counting else ordered if takes_list else np.array(ordered)
        with access.blaming(0, "the vector env's reset"):
            obs, info = self._env.reset(seed=seed, options=options)
        self.core.show(obs, self._stepper.pick(info))

    def apply(self, ids: list[int], function: Callable[..., Any], *args: Any) -> list[Any]:
        if not isinstance(self._env.unwrapped, SyncVectorEnv):
            raise Error(
                f"the envs inside {type(self._env.unwrapped).__name__} cannot be reached one by "
                "one; use the vector env's own methods"
            )
        return [access.apply(self._env.unwrapped.envs[i], i, function, args) for i in ids]

    def close(self) -> None:
        self._env.close()


class _SameStep:
    """Steps a vector env so that an episode's end gives both its last and its next obs."""

    def __init__(self, env: VectorEnv[Any, Any, Any], info: Mapping[str, Space]) -> None:
        self._env, self._info = env, with_mask_space(info, env.single_action_space)
        # The attribute comes first, because metadata can be shared between instances.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        if self._mode is AutoresetMode.NEXT_STEP:
            raise ValueError(
                "env resets on the step after an episode ends, which is no transition; build it "
                "with autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP"
            )
        if getattr(env.unwrapped, "batch_size", env.num_envs) != env.num_envs:
            raise ValueError("env steps only some of its envs at a time; leave out its batch_size")

    def step(self, actions: Nest) -> tuple[Any, ...]:
        with access.blaming(0, "the vector env's step"):
            obs, reward, terminated, truncated, info = self._env.step(actions)
            ended = np.logical_or(terminated, truncated)
            shown = self.pick(info)
            final_obs, final_info, episodes = obs, shown, self._episodes(info)
            if ended.any():
                final_obs = map_leaves(np.array, obs)
                if self._mode is AutoresetMode.SAME_STEP:
                    self._place_final(final_obs, info["final_obs"], ended)
                    last = info.get("final_info", {})
                    final_info = _where(ended, self.pick(last), shown)
                    if "episode" in last:
                        episodes = self._episodes(last)
                else:
                    reward, terminated, truncated = map(np.array, (reward, terminated, truncated))
                    obs, info = self._env.reset(options={"reset_mask": ended})
                    shown = _where(ended, self.pick(info), shown)
        return obs, shown, final_obs, final_info, reward, terminated, truncated, *episodes

    def pick(self, info: Info) -> Info:
        """The chosen keys of a vector info, each with its mask."""
        count = self._env.num_envs
        picked: Info = {}
        for key, space in self._info.items():
            present = np.array(info.get(f"_{key}", np.full(count, key in info)))
            absent = np.zeros(space.shape or (), space.dtype)
            picked[key] = [np.array(info[key][i]) if present[i] else absent for i in range(count)]
            picked[f"_{key}"] = present
        return picked

    def _episodes(self, info: Info) -> tuple[Any, Any]:
        episode = info.get("episode")
        if not isinstance(episode, dict) or not {"r", "l"} <= episode.keys():
            return np.zeros(self._env.num_envs), np.zeros(self._env.num_envs, np.int64)
        return np.array(episode["r"]), np.where(info.get("_episode", True), episode["l"], 0)

    @staticmethod
    def _place_final(final_obs: Nest, given: Any, ended: NDArray[np.bool_]) -> None:
        # Gymnasium gives an object per env. ale-py gives a batch, with rubbish where nothing ended.
        per_env = isinstance(given, np.ndarray) and given.dtype == object
        for index in np.flatnonzero(ended):
            put(final_obs, index, given[index] if per_env else take(given, index))


def _where(mask: NDArray[np.bool_], chosen: Info, others: Info) -> Info:
    return {key: [(chosen if m else others)[key][i] for i, m in enumerate(mask)] for key in chosen}

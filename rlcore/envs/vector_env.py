"""A Gymnasium vector env behind the pool's interface."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.typing import NDArray

from rlcore import _core
from rlcore.data import masks
from rlcore.data.nest import Nest, map_leaves, put, take
from rlcore.data.spec import Space, Spec
from rlcore.data.step import step_format, with_mask_space
from rlcore.envs import access, action_masks, vector_access
from rlcore.envs.backend import Backend
from rlcore.envs.closing import close_here
from rlcore.envs.partial_reset import reset_some
from rlcore.envs.vector_access import Vector

Info = dict[str, Any]


class VectorEnvBackend(Backend):
    core: _core.BatchedPool

    def __init__(self, env: Vector, info: Mapping[str, Space]) -> None:
        self._env = env
        self.spec = Spec(env.single_observation_space, env.single_action_space, env.num_envs)
        self.format = step_format(self.spec, info)
        self._stepper = _SameStep(env, info, self.format)
        self.core = _core.BatchedPool(self._stepper.step, self.format)
        self.reports_episodes = vector_access.reports_episodes(env)

    def reset(self, seeds: dict[int, int | None], options: dict[str, Any] | None) -> None:
        ordered = [seeds[index] for index in range(self.spec.num_envs)]
        self.core.show(*self._stepper.reset(ordered, options))

    def apply(self, ids: list[int], function: Callable[..., Any], *args: Any) -> list[Any]:
        return vector_access.apply(self._env, ids, function, *args)

    def probe_mask(self, seeds: list[int | None]) -> action_masks.Shape:
        if _is_atari(self._env):
            return None
        space = self.spec.action_space
        mask_space = spaces.MultiBinary(masks.width(space))
        stepper = _SameStep(self._env, {masks.KEY: mask_space}, self.format)

        def infos() -> Iterator[Info]:
            yield stepper.reset(seeds, None)[1]
            for action in action_masks.probe_actions(space):
                rows = map_leaves(lambda leaf: np.stack([leaf] * len(seeds)), action)
                _, info, _, final_info, *_ = stepper.step(rows)
                yield from (info, final_info)

        for info in infos():
            for index in np.flatnonzero(info[f"_{masks.KEY}"]):
                return tuple(np.shape(info[masks.KEY][index]))
        return None

    def close(self) -> None:
        close_here([self._env])


class _SameStep:
    """Steps a vector env so that an episode's end gives both its last and its next obs."""

    def __init__(self, env: Vector, info: Mapping[str, Space], format: _core.StepFormat) -> None:
        self._env, self._info = env, with_mask_space(info, env.single_action_space)
        self._ended = format.ended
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
        self._mask_method = vector_access.mask_method(env) if masks.KEY in info else None
        self._game_starts = np.zeros(env.num_envs, np.int64) if _is_atari(env) else None

    def reset(self, seeds: list[int | None], options: Info | None) -> tuple[Nest, Info]:
        # Every vector env takes one int and counts up from it, but few take a list.
        first = seeds[0]
        counting = [None if first is None else first + i for i in range(len(seeds))]
        takes_list = isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        seed: Any = first if seeds == counting else list(seeds) if takes_list else np.array(seeds)
        with access.blaming(0, "the vector env's reset"):
            vector_access.seed_all_spaces(self._env, seeds)
            obs, info = self._env.reset(seed=seed, options=options)
            self._were_reset(np.ones(len(seeds), np.bool_), info)
            return obs, self._add_masks(self._pick(info))

    def step(self, actions: Nest) -> tuple[Any, ...]:
        with access.blaming(0, "the vector env's step"):
            obs, reward, terminated, truncated, info = self._env.step(actions)
            ended = self._ended(terminated, truncated)
            shown = self._pick(info)
            final_obs, final_info, episodes = obs, shown, self._episodes(info)
            if np.count_nonzero(reset := self._were_reset(ended, info)):
                final_obs = map_leaves(np.array, obs)
                if self._mode is AutoresetMode.SAME_STEP:
                    self._place_final(final_obs, info["final_obs"], reset)
                    last = info.get("final_info", {})
                    final_info = self._pick(last)
                    if "episode" in last:
                        episodes = self._episodes(last)
                else:
                    reward, terminated, truncated = map(np.array, (reward, terminated, truncated))
                    obs, info = reset_some(self._env, reset, final_obs)
                    shown = _where(reset, self._pick(info), shown)
                final_info = _where(reset, final_info, self._add_masks(shown))
            elif self._mask_method:
                self._add_masks(shown)
        return obs, shown, final_obs, final_info, reward, terminated, truncated, *episodes

    def _pick(self, info: Info) -> Info:
        """The chosen keys of a vector info, each with its mask."""
        count = self._env.num_envs
        picked: Info = {}
        for key, space in self._info.items():
            present = np.array(info.get(f"_{key}", np.full(count, key in info)))
            absent = np.zeros(space.shape or (), space.dtype)
            picked[key] = [np.array(info[key][i]) if present[i] else absent for i in range(count)]
            picked[f"_{key}"] = present
        return picked

    def _add_masks(self, picked: Info) -> Info:
        """Fill in, from `action_masks` methods, the masks that the info did not give."""
        if self._mask_method is None:
            return picked
        for index, mask in enumerate(self._mask_method()):
            if mask is not None and not picked[f"_{masks.KEY}"][index]:
                picked[masks.KEY][index], picked[f"_{masks.KEY}"][index] = np.array(mask), True
        return picked

    def _were_reset(self, ended: NDArray[np.bool_], info: Info) -> NDArray[np.bool_]:
        """Under `life_loss_info`, ale-py ends an episode at a lost life but plays on."""
        if self._game_starts is None:
            return ended
        before = self._game_starts
        self._game_starts = info["frame_number"] - info["episode_frame_number"]
        return ended & (self._game_starts != before)  # type: ignore[no-any-return]

    def _episodes(self, info: Info) -> tuple[Any, Any]:
        episode = info.get("episode")
        if not isinstance(episode, dict) or not {"r", "l"} <= episode.keys():
            return np.zeros(self._env.num_envs), np.zeros(self._env.num_envs, np.int64)
        return np.array(episode["r"]), np.where(info.get("_episode", True), episode["l"], 0)

    @staticmethod
    def _place_final(final_obs: Nest, given: Any, reset: NDArray[np.bool_]) -> None:
        # Gymnasium gives an object per env. ale-py gives a batch, with rubbish in the other rows.
        per_env = isinstance(given, np.ndarray) and given.dtype == object
        for index in np.flatnonzero(reset):
            put(final_obs, index, given[index] if per_env else take(given, index))


def _is_atari(env: Vector) -> bool:
    module = sys.modules.get("ale_py.vector_env")
    return module is not None and isinstance(env.unwrapped, module.AtariVectorEnv)


def _where(mask: NDArray[np.bool_], chosen: Info, others: Info) -> Info:
    return {key: [(chosen if m else others)[key][i] for i, m in enumerate(mask)] for key in chosen}

"""Films one episode."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import gymnasium

from rlcore.collect.choosing import chooser
from rlcore.envs import Pool
from rlcore.envs.compiling import CompiledEnv
from rlcore.errors import require_extra


class _KeepsLastFrame(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A pool resets an env within the step that ends its episode, before anyone can draw that."""

    last_frame: Any = None

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if result[2] or result[3]:
            self.last_frame = self.render()
        return result


def film(
    policy: Any, like: Pool, path: Path, seed: int, max_length: int, opponent: Any = None
) -> None:
    """Write an episode of the first of these envs, from its first state to its last."""
    imageio = require_extra("imageio.v2", "video")
    require_extra("imageio_ffmpeg", "video")
    # Frames go to a file, so neither a screen nor a sound card is wanted.
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    with _drawing(like, seed) as envs:
        fps = envs.get_attr("metadata")[0].get("render_fps", 30)
        step, choose = envs.reset(), chooser(policy, envs, seed, opponent)
        if (frame := envs.render()[0]) is None:
            raise ValueError(f"{envs.name} draws nothing with render_mode='rgb_array'")
        path.parent.mkdir(parents=True, exist_ok=True)
        with imageio.get_writer(path.resolve(), fps=fps, macro_block_size=2) as video:
            video.append_data(frame)
            for _ in range(max_length):
                step = envs.step(choose(step))
                if step.first[0]:
                    video.append_data(envs.get_attr("last_frame")[0])
                    break
                video.append_data(envs.render()[0])


def _drawing(like: Pool, seed: int) -> Pool:
    config = like.config
    first = config.factories[0]
    # A pool of C++ envs keeps the last frame itself.
    keeps = () if isinstance(first.source, CompiledEnv) else (_KeepsLastFrame,)
    factory = dataclasses.replace(
        first,
        kwargs=first.kwargs | {"render_mode": "rgb_array"},
        wrappers=(*first.wrappers, *keeps),
    )
    attributes = {place: value for place, value in config.attributes.items() if place[0] == 0}
    unsupervised: dict[str, Any] = {
        "workers": 0,
        "native": None,
        "step_timeout": None,
        "restarts": 0,
    }
    drawing = dataclasses.replace(
        config, factories=[factory], attributes=attributes, **unsupervised
    )
    return Pool(drawing, seed)

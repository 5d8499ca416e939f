"""`rlcore eval`."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import tyro

import rlcore
from rlcore import checks
from rlcore.cli.common import SavedRun, parse, require_extra, rounded, stdout_kept_clear
from rlcore.evaluation import PYTHON_EVAL_ENVS

_LONGEST_VIDEO_STEPS = 100_000


@dataclasses.dataclass
class Arguments(SavedRun):
    """Score a run's best policy on fresh episodes."""

    episodes: int = 100
    """How many."""
    seed: int = 0
    """For the envs."""
    video: Path | None = None
    """Also film one episode into this .mp4 file."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print only a JSON summary on standard output."""


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "eval")
    count = min(checks.integer("--episodes", parsed.episodes), PYTHON_EVAL_ENVS)
    if parsed.video and parsed.video.suffix.lower() != ".mp4":
        raise ValueError(f"--video is {parsed.video}, expected the name of an .mp4 file")
    with stdout_kept_clear():
        with parsed.make(count) as envs:
            policy = parsed.policy(envs)
            result = rlcore.evaluate(policy, envs, parsed.episodes, seed=parsed.seed)
        if parsed.video:
            _film(parsed, policy, parsed.video)
    if parsed.json:
        print(
            json.dumps(
                {
                    "score": result.mean,
                    "standard_error": result.standard_error,
                    "episodes": parsed.episodes,
                }
            )
        )
    else:
        print(
            f"score {rounded(result.mean)} (standard error {rounded(result.standard_error)}) "
            f"over {parsed.episodes} episodes"
        )


def _film(parsed: Arguments, policy: Any, path: Path) -> None:
    imageio = require_extra("imageio.v2", "video")
    require_extra("imageio_ffmpeg", "video")
    # Frames go to a file, so neither a screen nor a sound card is wanted.
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    path.parent.mkdir(parents=True, exist_ok=True)
    with parsed.make(1, workers=0, render_mode="rgb_array") as envs:
        fps = envs.get_attr("metadata")[0].get("render_fps", 30)
        step, state = envs.reset(seed=parsed.seed), policy.initial_state(1)
        with imageio.get_writer(path.resolve(), fps=fps, macro_block_size=2) as video:
            for _ in range(_LONGEST_VIDEO_STEPS):
                (frame,) = envs.render()
                if frame is None:
                    raise ValueError(f"{envs.name} draws nothing with render_mode='rgb_array'")
                video.append_data(frame)
                action, state, _ = policy.act(step, state, explore=False)
                step = envs.step(action)
                if step.first[0]:
                    break

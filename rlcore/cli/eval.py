"""`rlcore eval`."""

import contextlib
import dataclasses
import json
import sys
from pathlib import Path

import tyro

from rlcore.base import checks
from rlcore.base.formatting import rounded
from rlcore.cli.common import counted, parse, stdout_kept_clear
from rlcore.cli.saved_run import EpisodeFlags, named_opponent
from rlcore.cli.video import film
from rlcore.collect.evaluation import evaluate_within


@dataclasses.dataclass(kw_only=True)
class Arguments(EpisodeFlags):
    """Score a run's policy on fresh episodes."""

    video: Path | None = None
    """An .mp4 file to film one episode into."""
    opponent: str | None = None
    """Whom the policy plays in a PettingZoo env: random, a run's folder or module:function."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print only a JSON summary on standard output."""


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "eval")
    episodes = checks.integer("--episodes", parsed.episodes)
    if parsed.video and parsed.video.suffix.lower() != ".mp4":
        raise ValueError(f"--video is {parsed.video}, expected the name of an .mp4 file")
    # It loads torch, which --help should not wait for.
    from rlcore.training.many_agents import opponent_of

    with stdout_kept_clear(), contextlib.ExitStack() as stack:
        policy, envs = parsed.open(stack, episodes)
        longest = parsed.cut_at(envs.pool)
        opponent = opponent_of(named_opponent(parsed.opponent), envs.pool)[0]
        result = evaluate_within(
            policy,
            envs.pool,
            episodes,
            max_length=longest,
            unit=envs.unit,
            seed=parsed.seed,
            opponent=opponent,
        )
        if parsed.video:
            film(policy, envs.pool, parsed.video, parsed.seed, longest, opponent)
    if result.cut:
        print(f"episodes were cut after {longest:,} steps; see --max-length", file=sys.stderr)
    if parsed.json:
        summary = {"score": result.mean, "standard_error": result.standard_error}
        info = {"info": result.info_means} if result.info_means else {}
        print(json.dumps(summary | {"episodes": len(result.returns)} | info))
    else:
        print(
            f"score {rounded(result.mean)} (standard error {rounded(result.standard_error)}) "
            f"over {counted(result)}"
        )
        for key, mean in result.info_means.items():
            print(f"mean {key} {mean:.4g}")

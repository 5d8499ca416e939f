"""`rlcore record`."""

import contextlib
import dataclasses
import sys
from pathlib import Path

import tyro

import rlcore
from rlcore.base import checks
from rlcore.base.formatting import rounded
from rlcore.cli.common import parse, stdout_kept_clear
from rlcore.cli.saved_run import EpisodeFlags
from rlcore.data import masks
from rlcore.replay.options import mask_fields


@dataclasses.dataclass(kw_only=True)
class Arguments(EpisodeFlags):
    """Save episodes of a run's best policy as a dataset, which ReplayBuffer.load reads."""

    out: Path = Path("episodes.replay")
    """The file to write, which must not exist yet."""
    explore: tyro.conf.FlagCreatePairsOff[bool] = False
    """Act as in training, not deterministically."""


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "record")
    count = checks.integer("--episodes", parsed.episodes)
    if parsed.out.exists():
        raise ValueError(f"{parsed.out} already exists; choose another name with --out")
    if parsed.out.suffix.lower() in (".npz", ".h5", ".hdf5"):
        raise ValueError(f"--out is {parsed.out}, but the file is a saved buffer; name it *.replay")
    episodes, returns = list[rlcore.Batch](), list[float]()
    with stdout_kept_clear(), contextlib.ExitStack() as stack:
        policy, opened = parsed.open(stack, count)
        envs, longest = opened.pool, parsed.cut_at(opened.pool)
        if envs.agents:
            raise ValueError("record takes one agent; use a Collector with a buffer for these")
        collector = rlcore.Collector(policy, envs, explore=parsed.explore)
        collector.reset(seed=parsed.seed)
        while left := count - len(episodes):
            episodes += collector.episodes(min(left, envs.num_envs), max_length=longest)
            # The statistics have a game's own score, where its rewards are clipped for learning.
            returns += collector.stats.returns.tolist() if collector.stats else []
    if len(returns) < count and max(map(len, episodes)) == longest:
        print(f"episodes were cut after {longest:,} steps; see --max-length", file=sys.stderr)
    fields = mask_fields(envs.spec) if masks.KEY in episodes[0] else {}
    buffer = rlcore.datasets.from_episodes(episodes, envs.spec, fields=fields)
    buffer.save(parsed.out)
    mean = f", mean return {rounded(sum(returns) / len(returns))}" if returns else ""
    print(f"wrote {len(episodes)} episodes ({len(buffer):,} steps{mean}) to {parsed.out}")

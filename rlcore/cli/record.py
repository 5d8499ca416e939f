"""`rlcore record`."""

import dataclasses
from pathlib import Path

import tyro

import rlcore
from rlcore import checks, masks
from rlcore.cli.common import SavedRun, parse, rounded, stdout_kept_clear
from rlcore.evaluation import PYTHON_EVAL_ENVS
from rlcore.replay.options import mask_fields


@dataclasses.dataclass
class Arguments(SavedRun):
    """Save episodes of a run's best policy as a dataset, which ReplayBuffer.load reads."""

    out: Path = Path("episodes.replay")
    """The file to write, which must not exist yet."""
    episodes: int = 100
    """How many."""
    explore: tyro.conf.FlagCreatePairsOff[bool] = False
    """Act as in training, not deterministically."""
    seed: int = 0
    """For the envs."""


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "record")
    count = min(checks.integer("--episodes", parsed.episodes), PYTHON_EVAL_ENVS)
    if parsed.out.exists():
        raise ValueError(f"{parsed.out} already exists; choose another name with --out")
    if parsed.out.suffix.lower() == ".npz":
        raise ValueError(f"--out is {parsed.out}, but the file is a saved buffer; name it *.replay")
    with stdout_kept_clear(), parsed.make(count) as envs:
        collector = rlcore.Collector(parsed.policy(envs), envs, explore=parsed.explore)
        collector.reset(seed=parsed.seed)
        episodes = collector.episodes(parsed.episodes)
    fields = mask_fields(envs.spec) if masks.KEY in episodes[0] else {}
    buffer = rlcore.datasets.from_episodes(episodes, envs.spec, fields=fields)
    buffer.save(parsed.out)
    mean = sum(float(episode.reward.sum()) for episode in episodes) / len(episodes)
    print(
        f"wrote {len(episodes)} episodes ({len(buffer):,} steps, mean return {rounded(mean)}) "
        f"to {parsed.out}"
    )

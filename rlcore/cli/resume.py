"""`rlcore resume`."""

import dataclasses

from rlcore.cli import launch
from rlcore.cli.common import SavedRun, parse
from rlcore.configs import CONFIGS


@dataclasses.dataclass(kw_only=True)
class Arguments(launch.Options, SavedRun):
    """Carry on a run with its saved settings. --steps extends one that has finished."""


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "resume")
    record = parsed.record()

    if record.offline and parsed.data is None:
        raise ValueError(f"{parsed.run_dir} trains on a dataset; pass it again with --data")
    env, kwargs = parsed.env_and_kwargs()
    config = CONFIGS[record.learner].named(record.config)
    launch.launch(
        parsed,
        learner=record.learner,
        env=env,
        env_kwargs=kwargs,
        config=config,
        seed=record.seed,
        run_dir=parsed.run_dir,
        resume=True,
    )

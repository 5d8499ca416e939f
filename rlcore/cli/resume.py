"""`rlcore resume`."""

import dataclasses

from rlcore.cli import launch
from rlcore.cli.common import SavedRun, parse
from rlcore.configs import CONFIGS
from rlcore.runs import RunRecord


@dataclasses.dataclass(kw_only=True)
class Arguments(launch.Options, SavedRun):
    """Carry on a run with its saved settings. --steps extends one that has finished."""

    steps: int | None = None
    """Stop once this many transitions are in; by default the number saved."""

    def _missing(self, record: RunRecord) -> dict[str, str]:
        missing = super()._missing(record)
        if record.offline and self.data is None:
            missing["its dataset"] = "--data FILE"
        elif not record.offline and record.config.get("demo_ratio") and self.demos is None:
            missing["its demonstrations"] = "--demos FILE"
        return missing


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "resume")
    record = parsed.record()
    env, kwargs = parsed.env_and_kwargs()
    config = CONFIGS[record.learner](**record.config)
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

"""`rlcore resume`."""

import dataclasses

from rlcore.cli import launch
from rlcore.cli.common import parse
from rlcore.cli.saved_run import SavedRun, stock_record
from rlcore.training.record import DEMOS, OPPONENT, RunRecord


@dataclasses.dataclass(kw_only=True)
class Arguments(launch.Options, SavedRun):
    """Carry on a run with its saved settings. --steps extends one that has finished."""

    steps: int | None = None
    """Stop once this many transitions are in; by default the number saved."""

    def missing(self, record: RunRecord) -> dict[str, str]:
        missing = super().missing(record)
        if record.eval_env and not (record.eval_env.registered_id or self.eval_env):
            missing[f"its eval_env ({record.eval_env.name})"] = "--eval-env ENV"
        mixes = DEMOS in record.inputs or record.config.get("demo_ratio")
        if record.offline and self.data is None:
            missing["its dataset"] = "--data FILE"
        elif not record.offline and mixes and self.demos is None:
            missing["its demonstrations"] = "--demos FILE"
        if OPPONENT in record.inputs and self.opponent is None:
            missing["its opponent"] = "--opponent NAME"
        return missing


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "resume")
    record = stock_record(parsed.run_dir)
    launch.launch(parsed, record.learner, parsed.source(record), parsed.run_dir, resume=True)

"""Many runs at once: seeds, tuning, and reports of them."""

from rlcore.experiments.groups import Group, StoredRun
from rlcore.experiments.jobs import RunResult
from rlcore.experiments.reporting import Report, report
from rlcore.experiments.seeds import train_seeds
from rlcore.experiments.statistics import Score
from rlcore.experiments.tuning import Tuned, tune

__all__ = [
    "Group",
    "Report",
    "RunResult",
    "Score",
    "StoredRun",
    "Tuned",
    "report",
    "train_seeds",
    "tune",
]

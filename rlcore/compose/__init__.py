"""Small pieces from which `rlcore.learners.Composed` makes a learner."""

from rlcore.compose.chains import Apply, Chain, Run, Take
from rlcore.compose.trainees import Loss, Plan, Trainee, Updater

__all__ = ["Apply", "Chain", "Loss", "Plan", "Run", "Take", "Trainee", "Updater"]

"""`train`: a whole run from a learner's name and an env."""

from rlcore.training.assembly import Run, train

__all__ = ["Run", "train"]

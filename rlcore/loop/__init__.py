"""A training run as a list of stages, each a callable on a context."""

from rlcore.loop.context import OnlineContext
from rlcore.loop.engine import Stage, run
from rlcore.loop.scoring import Evaluate, StopAtScore, StopAtSteps
from rlcore.loop.stages import AnnealLearningRate, Collect, Explore, Learn, Roll, WarmUp

__all__ = [
    "AnnealLearningRate",
    "Collect",
    "Evaluate",
    "Explore",
    "Learn",
    "OnlineContext",
    "Roll",
    "Stage",
    "StopAtScore",
    "StopAtSteps",
    "WarmUp",
    "run",
]

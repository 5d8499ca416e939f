"""A training run as a list of stages, each a callable on a context."""

from rlcore.loop.collecting import Collect, Explore, Fetch, Roll, WarmUp
from rlcore.loop.context import Context, OfflineContext, OnlineContext, per_iteration
from rlcore.loop.engine import Stage, run
from rlcore.loop.evaluating import Evaluate
from rlcore.loop.learning import AnnealLearningRate, DecayLearningRate, Learn, Pretrain
from rlcore.loop.loggers import Logger, RunInfo
from rlcore.loop.logging import Log
from rlcore.loop.saving import Checkpoint, SavePolicy
from rlcore.loop.stopping import StopAtEpochs, StopAtScore, StopAtSteps, StopAtTime
from rlcore.loop.validating import Validate
from rlcore.loop.validation_metrics import Accuracy, MeanSquaredError, Metric

__all__ = [
    "Accuracy",
    "AnnealLearningRate",
    "Checkpoint",
    "Collect",
    "Context",
    "DecayLearningRate",
    "Evaluate",
    "Explore",
    "Fetch",
    "Learn",
    "Log",
    "Logger",
    "MeanSquaredError",
    "Metric",
    "OfflineContext",
    "OnlineContext",
    "Pretrain",
    "Roll",
    "RunInfo",
    "SavePolicy",
    "Stage",
    "StopAtEpochs",
    "StopAtScore",
    "StopAtSteps",
    "StopAtTime",
    "Validate",
    "WarmUp",
    "per_iteration",
    "run",
]

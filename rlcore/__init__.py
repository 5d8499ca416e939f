"""A fast reinforcement-learning engine: vector envs, replay, collectors and learners."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

# In the root of a checkout this folder hides the installed package, which has the extension.
__path__ = pkgutil.extend_path(__path__, __name__)

from rlcore import compat, datasets, envs, tasks
from rlcore.collect.collector import Collector
from rlcore.collect.evaluation import evaluate
from rlcore.collect.policy_runner import Policy
from rlcore.data.batch import Batch
from rlcore.data.spec import Spec
from rlcore.envs import Pool, Step, make
from rlcore.errors import EnvError, Error
from rlcore.replay import Field, Hindsight, Mix, Prioritized, RateLimit, ReplayBuffer, Sequences

if TYPE_CHECKING:
    from rlcore.checkpoints.policies import load
    from rlcore.experiments import report, train_seeds, tune
    from rlcore.learners import BC, DQN, IQL, PPO, R2D2, R2D3, SAC, TD3, TD3VAE
    from rlcore.training.run import Run
    from rlcore.training.train import train

__all__ = [
    "BC",
    "DQN",
    "IQL",
    "PPO",
    "R2D2",
    "R2D3",
    "SAC",
    "TD3",
    "TD3VAE",
    "Batch",
    "Collector",
    "EnvError",
    "Error",
    "Field",
    "Hindsight",
    "Mix",
    "Policy",
    "Pool",
    "Prioritized",
    "RateLimit",
    "ReplayBuffer",
    "Run",
    "Sequences",
    "Spec",
    "Step",
    "compat",
    "datasets",
    "envs",
    "evaluate",
    "load",
    "make",
    "report",
    "tasks",
    "train",
    "train_seeds",
    "tune",
]

# These load torch, which workers and NumPy or JAX programs should not wait for.
_LAZY_NAMES = {
    **dict.fromkeys(
        ("BC", "DQN", "IQL", "PPO", "R2D2", "R2D3", "SAC", "TD3", "TD3VAE"), "learners"
    ),
    **dict.fromkeys(("report", "train_seeds", "tune"), "experiments"),
    "train": "training.train",
    "Run": "training.run",
    "load": "checkpoints.policies",
}
_LAZY_MODULES = {"compose", "experiments", "learners", "loop", "nets", "ops", "policies"}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"rlcore.{name}")
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"rlcore.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module 'rlcore' has no attribute {name!r}")

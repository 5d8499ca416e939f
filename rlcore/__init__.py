"""A fast reinforcement-learning engine: vector envs, replay, collectors and learners."""

import importlib
import pkgutil
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

# In the root of a checkout this folder hides the installed package, which has the extension.
__path__ = pkgutil.extend_path(__path__, __name__)

# At once, so that a broken build or a wrong RLCORE_ISA shows here.
from rlcore import _core as _core

if TYPE_CHECKING:
    from rlcore import compat, datasets, envs, tasks
    from rlcore.checkpoints.policies import load
    from rlcore.collect.collector import Collector
    from rlcore.collect.evaluation import evaluate
    from rlcore.collect.policy_runner import Policy
    from rlcore.data.batch import Batch
    from rlcore.data.spec import Spec
    from rlcore.envs import Pool, Step, make
    from rlcore.errors import EnvError, Error
    from rlcore.experiments import report, train_seeds, tune
    from rlcore.learners import BC, DQN, IQL, PPO, R2D2, R2D3, SAC, TD3, TD3VAE
    from rlcore.replay import Field, Hindsight, Mix, Prioritized, RateLimit, ReplayBuffer, Sequences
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

# Each is imported when it is first used: workers and NumPy or JAX programs should not wait for
# torch, nor the command's help for anything.
_NAMES_BY_MODULE = {
    "checkpoints.policies": "load",
    "collect.collector": "Collector",
    "collect.evaluation": "evaluate",
    "collect.policy_runner": "Policy",
    "data.batch": "Batch",
    "data.spec": "Spec",
    "envs": "Pool Step make",
    "errors": "EnvError Error",
    "experiments": "report train_seeds tune",
    "learners": "BC DQN IQL PPO R2D2 R2D3 SAC TD3 TD3VAE",
    "replay": "Field Hindsight Mix Prioritized RateLimit ReplayBuffer Sequences",
    "training.run": "Run",
    "training.train": "train",
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            globals()[name] = getattr(importlib.import_module(f"rlcore.{module}"), name)
            return globals()[name]
    if name.isidentifier() and not name.startswith("__") and find_spec(f"rlcore.{name}"):
        return importlib.import_module(f"rlcore.{name}")
    raise AttributeError(f"module 'rlcore' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

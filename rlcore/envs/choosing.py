"""Which backend runs a pool's envs."""

from rlcore.base import resources
from rlcore.envs.backend import Backend
from rlcore.envs.compiling import CompiledEnv
from rlcore.envs.config import PoolConfig
from rlcore.envs.in_process import InProcessBackend
from rlcore.envs.native import CompiledBackend
from rlcore.envs.twins import TwinBackend, why_no_twin
from rlcore.envs.vector_env import VectorEnvBackend
from rlcore.envs.workers import WorkerBackend


def open_backend(config: PoolConfig, seed: int | None) -> Backend:
    """Build the envs, in the fastest way that honours all of `config`."""
    if config.env.vector_env is not None:
        return VectorEnvBackend(config.env.vector_env, config.info)
    workers = config.workers
    if workers is None:
        workers = 0 if config.is_ready_made and not config.supervised else resources.own_cores()
    workers = min(workers, len(config.factories))
    if any(isinstance(factory.source, CompiledEnv) for factory in config.factories):
        for name, given in {
            "wrappers": config.factories[0].wrappers,
            "info_keys": config.info,
            "step_timeout or restarts": config.supervised,
            "native=False": config.native is False,
        }.items():
            if given:
                raise ValueError(f"{name} needs a Python env, but env is written in C++")
        return CompiledBackend(config.factories, workers)
    obstacle = "info_keys needs the Python env" if config.info else why_no_twin(config.factories)
    if config.native and obstacle:
        raise ValueError(f"native is True, but the env cannot run as a C++ twin: {obstacle}")
    if config.native is not False and not obstacle:
        return TwinBackend(config.factories, workers)
    if workers > 0:
        return WorkerBackend(
            config.factories,
            config.info,
            workers=workers,
            seed=seed,
            step_timeout=config.step_timeout,
            restarts=config.restarts,
        )
    if config.supervised:
        raise ValueError("step_timeout and restarts need worker processes, but workers is 0")
    return InProcessBackend(config.factories, config.info)

"""Which backend runs a pool's envs."""

from rlcore.base import resources
from rlcore.envs.backend import Backend
from rlcore.envs.compiling import CompiledEnv
from rlcore.envs.config import PoolConfig
from rlcore.envs.in_process import InProcessBackend
from rlcore.envs.native.own_envs import CompiledBackend
from rlcore.envs.twins import NoTwinError, open_twin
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
            "step_timeout or restarts": config.supervised,
            "native=False": config.native is False,
        }.items():
            if given:
                raise ValueError(f"{name} needs a Python env, but env is written in C++")
        return CompiledBackend(config.factories, config.info, workers)
    if config.native is not False:
        try:
            return open_twin(config.factories, config.info, workers, config.supervised)
        except NoTwinError as obstacle:
            if config.native:
                raise ValueError(
                    f"native is True, but the env cannot run natively: {obstacle}"
                ) from None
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

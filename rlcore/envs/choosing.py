"""Which backend runs a pool's envs."""

import contextlib
import contextvars
from collections.abc import Iterator

from rlcore.base import resources
from rlcore.envs.backend import Backend
from rlcore.envs.compiling import CompiledEnv
from rlcore.envs.config import PoolConfig
from rlcore.envs.in_process import InProcessBackend
from rlcore.envs.jitting.backend import JitBackend
from rlcore.envs.jitting.env import JitEnv
from rlcore.envs.native.own_envs import CompiledBackend
from rlcore.envs.twins import NoTwinError, open_twin
from rlcore.envs.vector_env import VectorEnvBackend
from rlcore.envs.workers import WorkerBackend

_default_workers = contextvars.ContextVar[int]("default_workers")


@contextlib.contextmanager
def default_workers(count: int) -> Iterator[None]:
    """Within the block, a pool that is given no number of workers has this many."""
    token = _default_workers.set(count)
    try:
        yield
    finally:
        _default_workers.reset(token)


def open_backend(config: PoolConfig, seed: int | None) -> Backend:
    """Build the envs, in the fastest way that honours all of `config`."""
    if config.env.vector_env is not None:
        return VectorEnvBackend(config.env.vector_env, config.info)
    workers, first = config.workers, config.factories[0].source
    if workers is None:
        # An uncompiled jit env is for a debugger.
        stays = config.is_ready_made or (isinstance(first, JitEnv) and not first.compiles)
        workers = (
            0 if stays and not config.supervised else _default_workers.get(resources.own_cores())
        )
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
            if isinstance(first, JitEnv):
                return _compiled(first, config, workers)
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


def _compiled(env: JitEnv, config: PoolConfig, workers: int) -> JitBackend:
    """A jit env is its own twin: what compiled code cannot honour gets the plain Python."""
    kinds = {getattr(factory.source, "__wrapped__", None) for factory in config.factories}
    for obstacle, applies in {
        "compile is False": not env.compiles,
        "the envs differ": kinds != {env.__wrapped__},
        "it has wrappers": config.factories[0].wrappers,
        "step_timeout and restarts need the Python env": config.supervised,
    }.items():
        if applies:
            raise NoTwinError(obstacle)
    return JitBackend(config.factories, config.info, workers)

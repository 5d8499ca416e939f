"""Whether capture may stand in for torch just now, and the threads that it may use."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch.autograd import forward_ad

from rlcore import _core
from rlcore.base import checks, resources

_T = TypeVar("_T")

_core.set_kernel_threads(resources.usable_cores())
_setting_threads = threading.Lock()


def switched_on() -> bool:
    # os.environ takes a microsecond to say that a name is not there, and this runs at every step.
    setting = _core.getenv("RLCORE_KERNELS")
    if setting is not None:
        checks.one_of("value of RLCORE_KERNELS", setting, ("on", "off"))
    return setting != "off"


def is_tracing() -> bool:
    """Whether anything is tracing, transforming or watching this thread's torch operations."""
    native = torch._C
    return bool(
        # Unlike is_compiling, this is not set by another thread's export.
        torch.compiler.is_dynamo_compiling()
        or native._len_torch_dispatch_stack()
        or native._len_torch_function_stack()
        or native._are_functorch_transforms_active()
        or native._get_tracing_state()
    )


def torch_is_plain() -> bool:
    """Whether torch's operations just compute their usual results, as a replay does."""
    return not (
        is_tracing()
        or torch.is_autocast_enabled("cpu")
        or torch.is_anomaly_enabled()
        or forward_ad._current_level >= 0
    )


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """The most threads that the executor uses for this thread's calls within the block.

    Results do not depend on it.
    """
    before = _core.exchange_own_kernel_threads(checks.integer("threads", count, 1, 4096))
    try:
        yield
    finally:
        _core.exchange_own_kernel_threads(before)


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """The most threads for this thread's torch operations within the block."""
    before = _exchange_torch_threads(count)
    try:
        yield
    finally:
        _exchange_torch_threads(before)


def _exchange_torch_threads(count: int) -> int:
    """torch keeps a count for each thread, and starts a new thread with the latest that was set."""
    with _setting_threads:
        before = torch.get_num_threads()
        if count != before:
            usual = _in_new_thread(torch.get_num_threads)
            torch.set_num_threads(count)
            _in_new_thread(lambda: torch.set_num_threads(usual))
    return before


def _in_new_thread(function: Callable[[], _T]) -> _T:
    results: list[_T] = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]

"""Whether capture may stand in for torch just now, and the threads that it may use."""

import contextlib
from collections.abc import Iterator

import torch
from torch.autograd import forward_ad

from rlcore import _core, checks, limits

_core.set_kernel_threads(limits.usable_cores())


def switched_on() -> bool:
    # os.environ takes a microsecond to say that a name is not there, and this runs at every step.
    setting = _core.getenv("RLCORE_KERNELS")
    if setting is not None:
        checks.one_of("value of RLCORE_KERNELS", setting, ("on", "off"))
    return setting != "off"


def torch_is_plain() -> bool:
    """False while anything is tracing, transforming or watching torch's own operations."""
    native = torch._C
    return not (
        torch.compiler.is_compiling()
        or native._len_torch_dispatch_stack()
        or native._len_torch_function_stack()
        or native._are_functorch_transforms_active()
        or native._get_tracing_state()
        or torch.is_autocast_enabled("cpu")
        or torch.is_anomaly_enabled()
        or forward_ad._current_level >= 0
    )


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """The most threads that the executor uses within the block. Results do not depend on it."""
    before = _core.kernel_threads()
    _core.set_kernel_threads(checks.integer("threads", count, 1, 4096))
    try:
        yield
    finally:
        _core.set_kernel_threads(before)

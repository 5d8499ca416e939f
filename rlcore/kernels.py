"""When the native CPU kernels may stand in for torch, and the views through which they do."""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.modules import module as module_hooks

from rlcore import _core, checks, limits

_T = TypeVar("_T")

# Outside the modules, so that copying or pickling one takes nothing native with it.
_built: "weakref.WeakKeyDictionary[nn.Module, tuple[list[Any], Any]]" = weakref.WeakKeyDictionary()

_core.set_kernel_threads(limits.usable_cores())


def switched_on() -> bool:
    setting = os.environ.get("RLCORE_KERNELS", "on")
    if setting != "on":
        checks.one_of("value of RLCORE_KERNELS", setting, ("on", "off"))
    return setting == "on"


def usable() -> bool:
    """False while anything is tracing, transforming or watching torch's own operations."""
    return not (
        torch.compiler.is_compiling()
        or not switched_on()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch.is_autocast_enabled("cpu")
        or forward_ad._current_level >= 0
        or module_hooks._global_forward_hooks
        or module_hooks._global_forward_pre_hooks
        or module_hooks._global_backward_hooks
        or module_hooks._global_backward_pre_hooks
    )


def is_plain(tensor: Tensor, dtype: torch.dtype = torch.float32) -> bool:
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.dtype is dtype
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not tensor.is_nested
    )


def kernel_for(module: nn.Module, build: Callable[[], _T], *also: Any) -> _T | None:
    """What `build` makes of the module's tensors, or None if torch has to run.

    That is so if the module has a part that is not stock, a hook, a tied weight, or a tensor
    that `view` refuses.
    The result is kept until a tensor moves, or anything in `also` changes.
    """
    if not usable():
        return None
    signature = list(also)
    if not _sign(module, signature):
        return None
    known, kernel = _built.get(module, (None, None))
    if known != signature:
        try:
            kernel = build() if _is_as_built(module) else None
        except UnsuitedError:
            kernel = None
        _built[module] = signature, kernel
    return kernel


class UnsuitedError(Exception):
    """Raised while building a kernel, to leave the work to torch."""


def view(tensor: Tensor, dtype: torch.dtype = torch.float32) -> NDArray[Any]:
    """The tensor's own memory."""
    if not (is_plain(tensor, dtype) and tensor.is_contiguous() and tensor.numel()):
        raise UnsuitedError
    return tensor.detach().numpy()


def array(tensor: Tensor) -> NDArray[Any]:
    """A plain tensor's values, copied only if they are not contiguous."""
    return tensor.contiguous().numpy(force=True)


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """The most threads that the kernels use within the block. Results do not depend on it."""
    before = _core.kernel_threads()
    _core.set_kernel_threads(checks.integer("threads", count, 1, 4096))
    try:
        yield
    finally:
        _core.set_kernel_threads(before)


@functools.cache
def _is_stock(kind: type) -> bool:
    return kind in (nn.Linear, nn.ModuleList) or kind.__module__.startswith("rlcore.")


def _is_as_built(module: nn.Module) -> bool:
    """No parameter is tied to another, and no method has been replaced."""
    parameters = [p for _, p in module.named_parameters(remove_duplicate=False)]
    return len({p.data_ptr() for p in parameters}) == len(parameters) and not any(
        callable(getattr(type(part), name, None))
        for part in module.modules()
        for name in vars(part)
    )


def _sign(module: nn.Module, signature: list[Any]) -> bool:
    # Through __dict__, since this runs on every call and a module's __getattr__ is slow.
    own, kind = module.__dict__, type(module)
    if (
        not _is_stock(kind)  # type: ignore[arg-type]
        or own["_forward_hooks"]
        or own["_forward_pre_hooks"]
        or own["_backward_hooks"]
        or own["_backward_pre_hooks"]
    ):
        return False
    # The count of attributes tells of a method that has been replaced on this instance.
    signature += id(module), len(own), own.get("activation")
    for parameter in own["_parameters"].values():
        if type(parameter) is not nn.Parameter or parameter._backward_hooks:
            return False
        signature += id(parameter), parameter.data_ptr(), parameter.requires_grad
        signature += parameter.shape, parameter.is_contiguous()
    for buffer in own["_buffers"].values():
        if buffer is not None and type(buffer) is not Tensor:
            return False
        signature.append(None if buffer is None else buffer.data_ptr())
    for child in own["_modules"].values():  # noqa: SIM110
        if not _sign(child, signature):
            return False
    return True

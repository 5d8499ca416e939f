"""Finds the Python state that a traced call depends on, so that a change of it can be noticed.

As each piece of code is first entered, the watcher notes the globals that it names, and of every
object reached so far the attributes that it names. Nothing can be changed by code that does not
name it, so each is noted before the call can have changed it.
"""

import builtins
import collections
import contextlib
import copyreg
import functools
import gc
import operator
import sys
import types
import typing
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlcore import _core
from rlcore.compute import purity

# A check is (kind, object, key, expected), and these are the kinds. They compare with what is
# expected: object[key] of a dict; len(object), where the key is the length; type(object);
# object[key] of a list; an attribute; and object(*key).
_ENTRY, _LENGTH, _TYPE, _ITEM, _ATTRIBUTE, _CALL = range(6)

# What torch reaches by a name in a variable, and Python without any.
_ALWAYS = {"_parameters", "_buffers", "_modules"}
_ALWAYS |= {"__call__", "__getitem__", "__getattr__", "__iter__", "__bool__", "__len__"}
_DYNAMIC = {"getattr", "setattr", "delattr", "vars", "__dict__", "attrgetter", "globals"}
_REFLECTIVE = {"dataclasses", "copy", "inspect"}
_GLOBAL_HOOKS = [
    value
    for module in ("torch.nn.modules.module", "torch.optim.optimizer")
    for name, value in vars(sys.modules[module]).items()
    if name.startswith("_global_") and isinstance(value, dict)
]
_ARRAY = "dtype", "ndim"
_MOST_CHECKS = 200_000


class Unwatched:
    """A base for objects whose state no traced code depends on."""


class Watcher:
    def __init__(self) -> None:
        self.paused = False
        self.refusal: str | None = None
        """Why the call cannot be replayed, after the line of code that it happened at."""
        self.tensors: list[Tensor] = []
        self.rates: list[tuple[dict[str, Any], Tensor]] = []
        """Each group of a torch optimiser, and the tensor that stands for its learning rate."""
        self.gradients: list[tuple[Tensor, Tensor | None]] = []
        """Each parameter's `grad` before the call, if the code may use those."""
        self._checks: list[tuple[int, Any, Any, Any]] = []
        self._tensor_checks: list[tuple[int, Any, Any, Any]] = []
        self._labels: dict[int, str] = {}
        self._seen: dict[int, object] = {}
        self._codes: set[types.CodeType] = set()
        self._entries: set[tuple[int, str]] = set()
        self._names, self._own_names, self._all_names = set(_ALWAYS), set[str](), False
        self._unnamed: dict[str, list[tuple[dict[str, Any], bool]]] = collections.defaultdict(list)
        self._uses_gradients = False
        self._asides, self._aside = purity.asides(), typing.cast(types.FrameType | None, None)
        self._modules: list[types.ModuleType] = []
        self._cleanup = contextlib.ExitStack()

    @contextlib.contextmanager
    def watching(self, *roots: object) -> Iterator[None]:
        for root in (*roots, *_GLOBAL_HOOKS):
            self._visit(root, "a hook")
        earlier: Any = sys.getprofile()
        with self._cleanup:
            sys.setprofile(self._on_event)
            try:
                yield
            finally:
                # cProfile's is no function, and has its own way back.
                sys.setprofile(earlier if callable(earlier) else None)
                if earlier is not None and not callable(earlier):
                    earlier.enable()

    def pause(self) -> "_Pause":
        """Within the block, nothing is watched or recorded."""
        return _Pause(self)

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or f"{purity.user_line()} {reason}".lstrip()

    def guard(self) -> _core.Guard:
        """Whether everything is still as it was before the call."""
        tensors = tuple({id(tensor): tensor for tensor in self.tensors}.values())
        # By kind, so that the processor can predict its way through them.
        checks = sorted(self._checks, key=operator.itemgetter(0)) + self._tensor_checks
        if tensors:
            # torch's own check of their types, dtypes, shapes, strides and requires_grad.
            alike = torch._C._dynamo.guards.TensorGuards(
                *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
            )
            checks.append((_CALL, alike.check, tensors, True))
        # Last, so that their failure says that all else holds.
        checks += [(_ATTRIBUTE, tensor, "grad", grad) for tensor, grad in self.gradients]
        self._order = checks
        return _core.Guard(tuple(checks))

    def is_about_gradients(self, index: int) -> bool:
        return index >= len(self._order) - len(self.gradients)

    def describe(self, index: int) -> str:
        """What the guard's check of this number looks at."""
        kind, owner, key, _ = self._order[index]
        if kind in (_ENTRY, _ATTRIBUTE):
            return str(key)
        if kind == _CALL and key and isinstance(key[0], str):
            return key[0]
        return self._labels.get(id(key[0] if kind == _CALL and key else owner), "a tensor")

    def _on_event(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if self.paused:
            if event == "return" and frame is self._aside:
                self.paused, self._aside = False, None
        elif event == "call":
            if frame.f_code in self._asides:
                self.paused, self._aside = True, frame
            elif frame.f_code not in self._codes:
                with self.pause(), torch._C.DisableTorchFunction():
                    self._enter(frame.f_code, frame.f_globals)
        elif (
            event == "c_call"
            and argument.__name__ in purity.EFFECTS
            and purity.has_effect(argument)
        ):
            self.refuse(f"calls {argument.__name__}")

    def _enter(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        self._codes.add(code)
        package = str(scope.get("__name__"))
        if package.startswith("rlcore.compute"):
            return
        if package in purity.SOURCES_OF_CHANCE:
            self.refuse(f"uses {package}, whose results a replay would repeat")
        names = {*code.co_names, *(each for each in code.co_consts if type(each) is str)}
        trusted = purity.is_trusted(package) or package.partition(".")[0] in sys.stdlib_module_names
        own = not (trusted or package.startswith("rlcore."))
        self._all_names |= package in _REFLECTIVE or (
            own and not _DYNAMIC.isdisjoint(code.co_names)
        )
        own_grad = "grad" in names and "autograd" not in names and not trusted
        if own_grad or not names.isdisjoint(("backward", "zero_grad")):
            self._watch_gradients()
        self._names |= names
        for name in list(self._unnamed) if self._all_names else names & self._unnamed.keys():
            for attributes, fixed in self._unnamed.pop(name, ()):
                self._attribute_if_named(attributes, name, fixed)
        if trusted:
            return
        self._own_names |= names
        for module in list(self._modules):
            self._look_into(module, names)
        for imported, path in purity.global_paths(code):
            self._follow(sys.modules if imported else scope, path)

    def _attribute_if_named(self, attributes: dict[str, Any], name: str, fixed: bool) -> None:
        """`fixed` attributes are a trusted library's, which no `getattr` is taken to reach."""
        # A space's generator moves whenever anyone samples from it.
        if name in self._names or (self._all_names and not fixed and name != "_np_random"):
            self._entry(attributes, name)
        else:
            self._unnamed[name].append((attributes, fixed))

    def _follow(self, scope: dict[str, Any], path: tuple[str, ...]) -> None:
        """A global and then attributes, of which only those on the way count in a module."""
        name, *rest = path
        if name not in scope:
            if not hasattr(builtins, name):
                self._checks.append((_CALL, scope.__contains__, (name,), False))
        elif rest and isinstance(module := scope[name], types.ModuleType):
            self._entry(scope, name, visit=False)
            if purity.is_impure(module.__name__):
                self.refuse(f"uses {module.__name__}, whose results a replay would repeat")
            else:
                self._follow(vars(module), tuple(rest))
        else:
            self._entry(scope, name)
            self._visit(scope[name], name)

    def _look_into(self, module: types.ModuleType, names: set[str]) -> None:
        """Watch all of a module that is passed around, since any code may take any of its names."""
        scope, everything = vars(module), self._all_names and not purity.is_trusted(module.__name__)
        if purity.is_impure(module.__name__):
            return self.refuse(f"uses {module.__name__}, whose results a replay would repeat")
        if not purity.is_trusted(module.__name__):
            self._checks.append((_LENGTH, scope, len(scope), None))
        for name in list(scope) if everything else names & scope.keys():
            if not name.startswith("__"):
                self._entry(
                    scope,
                    name,
                    visit=name in names or not isinstance(scope[name], types.ModuleType),
                )

    def _entry(self, owner: dict[Any, Any], key: Any, label: str = "", visit: bool = True) -> None:
        if (id(owner), key) not in self._entries and key in owner:
            self._entries.add((id(owner), key))
            self._checks.append((_ENTRY, owner, key, owner[key]))
            if visit:
                self._visit(owner[key], label or str(key))

    def _attribute(self, owner: object, name: str, label: str) -> None:
        with contextlib.suppress(AttributeError, ValueError):
            value = object.__getattribute__(owner, name)
            self._checks.append((_ATTRIBUTE, owner, name, value))
            self._visit(value, label)

    def _visit(self, value: Any, label: str) -> None:
        if isinstance(value, purity.IMMUTABLE) or id(value) in self._seen:
            return
        if isinstance(value, Unwatched):
            return
        if len(self._checks) > _MOST_CHECKS:
            return self.refuse(f"uses {label}, which holds too many objects to watch")
        self._seen[id(value)], self._labels[id(value)] = value, label
        if isinstance(value, Tensor):
            self._visit_tensor(value)
        elif isinstance(value, types.ModuleType):
            self._modules.append(value)
            self._look_into(value, self._own_names)
        elif isinstance(value, weakref.ref):
            self._checks.append((_CALL, value, (), value()))
            self._visit(value(), label)
        elif isinstance(value, type):
            self._visit_class(value)
        elif not self._visit_callable(value, label):
            self._visit_object(value, label)

    def _visit_tensor(self, tensor: Tensor) -> None:
        if type(tensor) not in (Tensor, nn.Parameter) or tensor.layout != torch.strided:
            return
        self.tensors.append(tensor)
        trained = tensor.requires_grad

        def compare() -> None:
            if tensor.requires_grad is not trained:
                self.refuse("changes requires_grad as it runs")

        self._cleanup.callback(compare)
        self._tensor_checks.append((_CALL, Tensor.data_ptr, (tensor,), tensor.data_ptr()))
        self._visit_attributes(vars(tensor), "a tensor")
        if tensor.requires_grad:
            self._attribute(tensor, "_backward_hooks", "a tensor's hook")
            if self._uses_gradients:
                self._watch_gradients()

    def _watch_gradients(self) -> None:
        known, self._uses_gradients = {id(tensor) for tensor, _ in self.gradients}, True
        for tensor in self.tensors:
            if tensor.requires_grad and tensor.is_leaf and id(tensor) not in known:
                self.gradients.append((tensor, tensor.grad))
                self._attribute(tensor, "_post_accumulate_grad_hooks", "a tensor's hook")
                self._visit(tensor.grad, "grad")

    def _visit_class(self, kind: type) -> None:
        if not kind.__flags__ & purity.HEAP_TYPE or purity.is_fixed(kind):
            return
        # Copying an object caches this in its class, which another thread may do at any time.
        copyreg._slotnames(kind)  # type: ignore[attr-defined]
        # The dict behind the read-only proxy.
        (attributes,) = gc.get_referents(vars(kind))
        self._visit_attributes(attributes, kind.__name__, purity.is_trusted(kind.__module__))
        for base in kind.__bases__:
            self._visit(base, base.__name__)

    def _visit_callable(self, value: Any, label: str) -> bool:
        if isinstance(value, types.FunctionType):
            if not purity.is_trusted(value.__module__ or "") or value.__closure__:
                for cell in value.__closure__ or ():
                    self._attribute(cell, "cell_contents", label)
                if not (value.__module__ or "").startswith(("rlcore.", "torch.")):
                    for name in ("__code__", "__defaults__", "__kwdefaults__"):
                        self._attribute(value, name, label)
                    self._visit_attributes(vars(value), label)
            if purity.is_impure(value.__module__ or ""):
                self.refuse(f"uses {label}, whose results a replay would repeat")
        elif isinstance(value, types.MethodType):
            self._visit(value.__self__, label)
            self._visit(value.__func__, label)
        elif isinstance(value, functools.partial):
            self._visit((value.func, value.args, value.keywords), label)
        elif isinstance(value, property):
            self._visit((value.fget, value.fset), label)
        elif isinstance(value, staticmethod | classmethod):
            self._visit(value.__func__, label)
        elif purity.is_compiled_function(value):
            owner = getattr(value, "__self__", None)
            if owner is not None and not isinstance(owner, types.ModuleType):
                self._visit(owner, label)
            elif not purity.is_pure_function(value):
                self.refuse(f"uses {label}, whose results a replay would repeat")
        else:
            return False
        return True

    def _visit_object(self, value: Any, label: str) -> None:
        kind: type = type(value)
        if purity.is_fixed(kind):
            return
        if isinstance(value, torch.optim.Optimizer):
            if hasattr(value.step, "_wrapped_by_lr_sched"):
                # A scheduler notes the first step so, only to be able to warn of a wrong order.
                vars(value)["_opt_called"] = True
            for group in value.param_groups:
                self._schedule(group)
        if isinstance(value, collections.OrderedDict) and len(value) > 1:
            self._checks.append((_CALL, _in_order, (value, list(value)), True))
        if isinstance(value, dict):
            self._checks.append((_LENGTH, value, len(value), None))
            for key in value:
                self._entry(value, key, label)
        elif isinstance(value, list):
            self._checks.append((_LENGTH, value, len(value), None))
            self._checks += [(_ITEM, value, at, item) for at, item in enumerate(value)]
        elif isinstance(value, set | collections.deque | bytearray):
            self._checks.append((_CALL, operator.eq, (value, value.copy()), True))
        elif isinstance(value, np.ndarray) and value.dtype != object:
            self._checks.append((_CALL, np.ndarray.tobytes, (value,), value.tobytes()))
            self._checks += [(_ATTRIBUTE, value, name, getattr(value, name)) for name in _ARRAY]
        elif not isinstance(value, tuple | frozenset) and purity.hides_state(kind):
            return self.refuse(f"uses {label}, a {kind.__name__} whose state cannot be watched")
        if isinstance(value, list | tuple | set | frozenset | collections.deque):
            for item in value:
                self._visit(item, label)
        if kind.__flags__ & purity.HEAP_TYPE:
            self._checks.append((_TYPE, value, None, kind))
            self._visit(kind, label)
            for name in purity.slots(kind):
                self._attribute(value, name, name)
        if kind.__dictoffset__ and kind is not collections.OrderedDict:
            attributes = object.__getattribute__(value, "__dict__")
            if not isinstance(value, nn.Module):
                self._checks.append((_ATTRIBUTE, value, "__dict__", attributes))
            self._visit_attributes(attributes, label)

    def _visit_attributes(
        self, attributes: dict[str, Any], label: str, fixed: bool = False
    ) -> None:
        self._labels[id(attributes)] = f"the attributes of {label}"
        self._checks.append((_LENGTH, attributes, len(attributes), None))
        for name in list(attributes):
            if name not in purity.BOOKKEEPING:
                self._attribute_if_named(attributes, name, fixed)

    def _schedule(self, group: dict[str, Any]) -> None:
        """A learning rate is a tensor during the call, so that a new one needs no new trace."""
        if type(group.get("lr")) is not float or not all(p.is_cpu for p in group["params"]):
            return
        rate = torch.tensor(group["lr"], dtype=torch.float64)
        self.rates.append((group, rate))
        self._seen[id(group)] = group
        self._checks.append((_LENGTH, group, len(group), None))
        for key in group.keys() - {"lr"}:
            self._entry(group, key)

        # Only the form that takes one tensor at a time accepts that.
        usual = {"foreach": group["foreach"]} if "foreach" in group else {}

        def restore() -> None:
            if group["lr"] is not rate or rate._version:
                self.refuse("changes a learning rate as it runs")
            group.update(usual, lr=float(group["lr"]))

        self._cleanup.callback(restore)
        group.update(dict.fromkeys(usual, False), lr=rate)


class _Pause:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def __enter__(self) -> None:
        self._before: tuple[bool, Callable[..., Any] | None] = (
            self._watcher.paused,
            sys.getprofile(),
        )
        self._watcher.paused = True
        sys.setprofile(None)

    def __exit__(self, *exception: object) -> None:
        self._watcher.paused, profile = self._before
        sys.setprofile(profile)


def _in_order(mapping: dict[Any, Any], keys: list[Any]) -> bool:
    return list(mapping) == keys

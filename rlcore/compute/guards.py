"""Finds the Python state that a traced call depends on, so that a change of it can be noticed.

As each piece of code is first entered, the watcher notes the globals that it names, and of every
object reached so far the attributes that it names. Nothing can be changed by code that does not
name it, so each is noted before the call can have changed it.
"""

import collections
import contextlib
import dis
import functools
import gc
import operator
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks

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
_GLOBAL_HOOKS = [
    value for name, value in vars(hooks).items() if name.startswith("_global_") and value == {}
]
_ARRAY = "dtype", "ndim"
_IMPORT = dis.opmap["IMPORT_NAME"]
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
        self._unnamed: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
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
        tensors = tuple(self.tensors)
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
        names = {*code.co_names, *(each for each in code.co_consts if type(each) is str)}
        trusted = purity.is_trusted(package) or package.partition(".")[0] in sys.stdlib_module_names
        if not (trusted or package.startswith("rlcore.")) and not self._all_names:
            self._all_names = not _DYNAMIC.isdisjoint(code.co_names)
        own_grad = "grad" in names and "autograd" not in names and not trusted
        if own_grad or not names.isdisjoint(("backward", "zero_grad")):
            self._watch_gradients()
        self._names |= names
        for name in list(self._unnamed) if self._all_names else names & self._unnamed.keys():
            for attributes in self._unnamed.pop(name, ()) if self._is_named(name) else ():
                self._entry(attributes, name)
        if trusted:
            return
        self._own_names |= names
        for module in self._modules:
            self._look_into(vars(module), names)
        if any(
            isinstance(scope.get(name), types.ModuleType) and purity.is_impure(scope[name].__name__)
            for name in names
        ):
            # Worth telling such a module from an attribute that only shares its name.
            loaded = {each.argval for each in dis.get_instructions(code) if "GLOBAL" in each.opname}
            self._look_into(scope, names, only=loaded)
        else:
            self._look_into(scope, names)
        if _IMPORT in code.co_code[::2]:
            self._look_into(sys.modules, {part for name in names for part in name.split(".")})

    def _is_named(self, name: str) -> bool:
        # A space's generator moves whenever anyone samples from it.
        return name in self._names or (self._all_names and name != "_np_random")

    def _look_into(
        self, scope: dict[str, Any], names: set[str], only: set[str] | None = None
    ) -> None:
        """A module's entries of these names, and so on down through the modules among them."""
        for name in (names if only is None else only) & scope.keys():
            value = scope[name]
            if not isinstance(value, types.ModuleType):
                self._entry(scope, name)
                continue
            self._entry(scope, name, visit=False)
            if purity.is_impure(value.__name__):
                self.refuse(f"uses {value.__name__}, whose results a replay would repeat")
            elif value.__name__ != scope.get("__name__"):
                self._look_into(vars(value), names - {name})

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
            self._look_into({value.__name__: value}, self._own_names | {value.__name__})
        elif isinstance(value, type):
            self._visit_class(value)
        elif not self._visit_callable(value, label):
            self._visit_object(value, label)

    def _visit_tensor(self, tensor: Tensor) -> None:
        if type(tensor) not in (Tensor, nn.Parameter) or tensor.layout != torch.strided:
            return
        self.tensors.append(tensor)
        self._tensor_checks.append((_CALL, Tensor.data_ptr, (tensor,), tensor.data_ptr()))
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
        # The dict behind the read-only proxy.
        (attributes,) = gc.get_referents(vars(kind))
        self._visit_attributes(attributes, kind.__name__)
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
            for group in value.param_groups:
                self._schedule(group)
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

    def _visit_attributes(self, attributes: dict[str, Any], label: str) -> None:
        self._labels[id(attributes)] = f"the attributes of {label}"
        self._checks.append((_LENGTH, attributes, len(attributes), None))
        for name in list(attributes):
            if name in purity.BOOKKEEPING:
                continue
            if self._is_named(name):
                self._entry(attributes, name)
            else:
                self._unnamed[name].append(attributes)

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
        self._cleanup.callback(lambda: group.update(usual, lr=float(group["lr"])))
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

"""A policy's deterministic step for use without rlcore: in torch, in ONNX or in C."""

import copy
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rlcore.base import files
from rlcore.compute import c
from rlcore.compute.cpu.graph import UnsupportedError
from rlcore.compute.devices import to_tensors
from rlcore.data import masks
from rlcore.data.nest import Nest, leaves, map_leaves
from rlcore.data.spec import Space, Spec, integer_bounds
from rlcore.errors import Error
from rlcore.nets.preprocessor import Preprocessor
from rlcore.policies.onnx_model import onnx_model


class Exportable(Protocol):
    """The parts of a policy that its deterministic step is made of."""

    spec: Spec
    inputs: Preprocessor
    recurrent: bool
    needs_mask: bool

    @property
    def device(self) -> torch.device: ...
    def initial_state(self, n: int) -> Nest: ...
    def best_action(self, output: Tensor) -> Nest: ...
    def read(
        self, obs: Nest, state: Tensor | None, mask: Tensor | None
    ) -> tuple[Tensor, Tensor | None]: ...


def program(policy: Exportable) -> torch.export.ExportedProgram:
    """The policy as a torch program, whose observations and actions are nested as the spaces."""
    obs, *more = _examples(policy).values()
    return _for_any_batch(_Batched(policy), obs, *more)


def write(policy: Exportable, path: files.PathLike) -> None:
    """Write the policy in the format that the path's suffix names."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path is {path!r}, expected the name of a file")
    formats, name = {".pt2": _as_torch, ".onnx": _as_onnx, ".h": _as_c}, Path(path)
    if name.suffix not in formats:
        raise ValueError(f"cannot export to {path}: expected the name of a .pt2, .onnx or .h file")
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        data = formats[name.suffix](policy, name.stem)
    with files.replacing(path) as file:
        file.write(data)


def _as_torch(policy: Exportable, stem: str) -> bytes:
    saved = io.BytesIO()
    torch.export.save(program(policy), saved)
    return saved.getvalue()


def _as_onnx(policy: Exportable, stem: str) -> bytes:
    step, inputs, outputs = _flattened(policy)
    return onnx_model(lambda: _for_any_batch(step, *(x.example for x in inputs)), inputs, outputs)


def _as_c(policy: Exportable, stem: str) -> bytes:
    name = c.identifier(stem)
    name = name if name[:1].isalpha() else c.identifier(f"policy {name}")
    about = "a policy's deterministic action for one raw observation. Exported by rlcore."
    try:
        return c.header(name, about, *_flattened(policy)).encode()
    except UnsupportedError as error:
        raise Error(
            f"the policy cannot be written in C, since {error}; try a .onnx file instead"
        ) from None


def _examples(policy: Exportable) -> dict[str, Nest]:
    """Each argument of the step by its name, with two rows: torch would take one for a constant."""

    def example(space: Space) -> Any:
        low, _ = integer_bounds(space) or (0, None)
        return np.full((2, *(space.shape or ())), low, space.dtype)

    given = {"obs": map_leaves(example, policy.inputs.spaces)}
    if policy.needs_mask:
        given["mask"] = np.ones((2, masks.width(policy.spec.action_space)), np.int8)
    if policy.recurrent:
        given["state"] = policy.initial_state(2)
    return to_tensors(given, policy.device)  # type: ignore[no-any-return]


def _for_any_batch(module: nn.Module, *examples: Nest) -> torch.export.ExportedProgram:
    # Without a bound, older torch takes the largest int64 for a case that the slices get wrong.
    batch = torch.export.Dim("batch", max=2**31 - 1)
    first, *more = map_leaves(lambda _: {0: batch}, examples)
    shapes = (first, tuple(more)) if more else (first,)
    return torch.export.export(module, examples, dynamic_shapes=shapes, strict=False)


def _flattened(policy: Exportable) -> tuple[nn.Module, list[c.Parameter], list[c.Parameter]]:
    """A copy of the step on the CPU, from leaves to leaves; its inputs; and its outputs."""
    step = _Batched(copy.deepcopy(policy)).cpu().eval()
    given, taken = _examples(step.policy), set[str]()
    with torch.no_grad():
        result = step(*map_leaves(torch.clone, given).values())
    made = (
        {"action": result[0], "next_state": result[1]} if policy.recurrent else {"action": result}
    )
    about = {
        "mask": "not 0 where an action is allowed",
        "state": "zeros at an episode's start, and then the last next_state",
        "next_state": "the state for the next step",
    }

    def parameters(nests: dict[str, Nest]) -> Iterator[c.Parameter]:
        for root, nest in nests.items():
            for path, leaf in _with_paths(nest):
                name = wanted = c.identifier(" ".join(map(str, (root, *path))))
                count = 1
                # Whatever their case, since the macros of the sizes are in capitals.
                while name.upper() in taken:
                    name = f"{wanted}_{(count := count + 1)}"
                taken.add(name.upper())
                yield c.Parameter(
                    name, about.get(root, root + "".join(f"[{k!a}]" for k in path)), leaf
                )

    inputs = list(parameters(given))
    for at, space in enumerate(leaves(policy.inputs.spaces)):
        described = f"{inputs[at].about}, from {' '.join(str(space).split())}"
        inputs[at] = inputs[at]._replace(about=described, bounds=integer_bounds(space))
    return _Flat(step, map_leaves(lambda _: None, given)), inputs, list(parameters(made))


def _with_paths(nest: Nest, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if not isinstance(nest, dict | tuple):
        yield path, nest
        return
    for key, part in nest.items() if isinstance(nest, dict) else enumerate(nest):
        yield from _with_paths(part, (*path, key))


class _Batched(nn.Module):
    """A policy on batches of tensors alone, which has no branch on their shape to trace."""

    def __init__(self, policy: Exportable) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, obs: Nest, *more: Tensor) -> Any:
        policy = self.policy
        output, state = policy.read(
            obs, more[-1] if policy.recurrent else None, more[0] if policy.needs_mask else None
        )
        action = policy.best_action(output)
        return action if state is None else (action, state)


class _Flat(nn.Module):
    """A step that takes the leaves of arguments nested as `form` is, and gives its result's."""

    def __init__(self, step: nn.Module, form: dict[str, Nest]) -> None:
        super().__init__()
        self.step, self.form = step, form

    def forward(self, first: Tensor, *more: Tensor) -> tuple[Tensor, ...]:
        given = iter((first, *more))
        result = self.step(*map_leaves(lambda _: next(given), self.form).values())
        # A tensor that is returned twice would otherwise have one name in ONNX.
        return tuple(leaf.clone() for leaf in leaves(result))

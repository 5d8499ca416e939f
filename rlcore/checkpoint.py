"""Checkpoints and saved policies. docs/formats.md describes them."""

import dataclasses
import json
import math
import shutil
import zlib
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from rlcore import files, migrations, plain, ranks, runs
from rlcore.errors import Error
from rlcore.learners import LEARNERS, Learner
from rlcore.nets.encoders import EncoderFactory
from rlcore.policies import NetworkPolicy
from rlcore.replay import ReplayBuffer

_STATE = "state.safetensors"


@dataclasses.dataclass(frozen=True)
class Contents:
    """In a state, stands for what a buffer holds. It is read back as the path of its file."""

    buffer: ReplayBuffer


class _Packer:
    """Splits nested values into JSON, the tensors that it names, and replay buffers."""

    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.buffers: list[ReplayBuffer] = []

    def pack(self, value: Any, where: str) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or type(value) in (bool, int, float, str):
            return value
        # Exact types, since a subclass such as Counter would come back without its behaviour.
        if type(value) in (list, tuple):
            items = [self.pack(item, f"{where}[{i}]") for i, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if type(value) in (dict, OrderedDict):
            return {
                "dict": [
                    [self.pack(k, where), self.pack(v, f"{where}[{k!r}]")] for k, v in value.items()
                ]
            }
        if isinstance(value, Contents):
            if value.buffer not in self.buffers:
                self.buffers.append(value.buffer)
            return {"replay": self.buffers.index(value.buffer)}
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            # As bytes, since torch lacks some of NumPy's integer types.
            raw = np.frombuffer(value.astype(value.dtype.name).tobytes(), np.uint8).copy()
            return {
                "array": self._keep(torch.from_numpy(raw)),
                "dtype": value.dtype.name,
                "shape": value.shape,
            }
        if isinstance(value, torch.Tensor):
            return {
                "tensor": self._keep(
                    value.detach().cpu().clone(memory_format=torch.contiguous_format)
                )
            }
        raise TypeError(
            f"{where} is a {type(value).__name__}, which a checkpoint cannot hold; "
            "it takes numbers, strings, arrays, tensors, and plain lists, tuples and dicts of them"
        )

    def _keep(self, tensor: torch.Tensor) -> str:
        name = str(len(self.tensors))
        self.tensors[name] = tensor
        return name

    def to_bytes(self, kind: str, packed: Any) -> bytes:
        content = json.dumps({"version": migrations.VERSION, "kind": kind, "content": packed})
        return safetensors.torch.save(
            self.tensors, {"rlcore": content, "crc32": _checksum(content, self.tensors)}
        )


def can_hold(value: Any) -> bool:
    try:
        _Packer().pack(value, "")
    except TypeError:
        return False
    return True


def write(folder: Path, state: dict[str, Any]) -> None:
    """Add a checkpoint to a run's folder, and only then remove the older ones."""
    packer, older = _Packer(), runs.checkpoints(folder)
    packed = {name: packer.pack(value, name) for name, value in state.items()}
    draft = folder / "checkpoint.partial"
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with files.replacing(draft / _STATE) as file:
            file.write(packer.to_bytes("checkpoint", {"dict": list(packed.items())}))
        for index, buffer in enumerate(packer.buffers):
            buffer.save(draft / f"{index}.replay")
        number = runs.checkpoint_number(older[-1]) + 1 if older else 0
        draft.rename(folder / f"checkpoint-{number}")
    except OSError as error:
        kept = f"; {older[-1].name} is whole" if older else ""
        raise Error(f"could not write a checkpoint in {folder}: {error.strerror}{kept}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    files.sync_folder(folder)
    # Every rank has the new one before any gives up the old.
    ranks.anywhere(True)
    for path in older:
        shutil.rmtree(path)


def read(folder: Path) -> dict[str, Any] | None:
    """The state of the newest checkpoint that every rank has, if there is one."""
    found = runs.checkpoints(folder)
    held = ranks.gathered({path.name for path in found})
    common = set.intersection(*held)
    if not common and set.union(*held) - {"checkpoint-0"}:
        raise Error(f"the ranks have no checkpoint in common; this one looked in {folder}")
    while found and found[-1].name not in common:
        # The run was killed while its ranks were writing this one.
        shutil.rmtree(found.pop())
    return _read(found[-1] / _STATE, "checkpoint") if found else None


def learner_name(kind: type[Learner]) -> str:
    names = [name for name, stock in LEARNERS.items() if stock is kind]
    return names[0] if names else f"class {kind.__name__}"


def require_finite(module: torch.nn.Module, when: str) -> None:
    for name, parameter in module.named_parameters():
        if not parameter.isfinite().all():
            raise Error(f"training diverged: {name} is not finite {when}")


def save_policy(learner: Learner, path: files.PathLike) -> None:
    """Write the learner's policy as it is now, with all that `load` needs to rebuild it."""
    require_finite(learner.policy, f"after update {learner.updates}")
    content = {
        "learner": learner_name(type(learner)),
        "config": dataclasses.asdict(learner.config),
        "spec": json.dumps(plain.from_spec(learner.spec)),
        "own_net": learner.own_net,
        "weights": dict(learner.policy.state_dict()),
    }
    packer = _Packer()
    data = packer.to_bytes("policy", packer.pack(content, "the policy"))
    with files.replacing(path) as file:
        file.write(data)


def load(
    path: files.PathLike,
    *,
    net: EncoderFactory | None = None,
    learner: type[Learner] | None = None,
    device: str | torch.device = "cpu",
) -> NetworkPolicy:
    """The best policy of the run in the folder `path`, or the one in that file.

    Nothing that the file names is imported: a run that had your own `net` or `learner` class needs
    it passed again.
    """
    file = Path(path, runs.POLICY) if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise FileNotFoundError(f"there is no saved policy at {file}")
    saved = _read(file, "policy")
    with files.reading(file):
        name, own_net, spec = (
            saved["learner"],
            saved["own_net"],
            plain.to_spec(json.loads(saved["spec"])),
        )
    kind = learner or LEARNERS.get(name)
    if kind is None:
        raise ValueError(f"{file} was trained with your own {name}; pass it again as learner=")
    if own_net != (net is not None):
        advice = "your own encoder; pass its factory again as net=" if own_net else "no net="
        raise ValueError(f"{file} was trained with {advice}")
    policy = kind(spec, kind.Config(**saved["config"]), net=net, device=device).policy
    try:
        policy.load_state_dict(saved["weights"])
    except RuntimeError as error:
        raise ValueError(f"the weights in {file} do not fit this net: {error}") from error
    return policy


def _checksum(content: str, tensors: dict[str, torch.Tensor]) -> str:
    checksum = zlib.crc32(content.encode())
    for name in sorted(tensors):
        described = f"{name} {tensors[name].dtype} {list(tensors[name].shape)}".encode()
        checksum = zlib.crc32(described, checksum)
        if tensors[name].numel():
            checksum = zlib.crc32(
                tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum
            )
    return str(checksum)


def _read(path: Path, kind: str) -> Any:
    def unpack(packed: Any) -> Any:
        if isinstance(packed, list):
            return [unpack(item) for item in packed]
        if not isinstance(packed, dict):
            return packed
        if "dict" in packed:
            return {unpack(key): unpack(value) for key, value in packed["dict"]}
        if "tuple" in packed:
            return tuple(unpack(packed["tuple"]))
        if "array" in packed:
            raw = tensors[packed["array"]].numpy().tobytes()
            return np.frombuffer(raw, packed["dtype"]).reshape(packed["shape"]).copy()
        if "replay" in packed:
            return path.with_name(f"{int(packed['replay'])}.replay")
        return float(packed["float"]) if "float" in packed else tensors[packed["tensor"]]

    with files.reading(path, safetensors.SafetensorError):
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if "rlcore" not in metadata:
            raise Error(f"{path} is not a file that rlcore saved")
        if metadata["crc32"] != _checksum(metadata["rlcore"], tensors):
            raise ValueError("it fails its checksum")
        saved = json.loads(metadata["rlcore"])
        files.require_version(path, saved["version"], migrations.VERSION)
        if saved["kind"] != kind:
            raise Error(f"{path} holds a {saved['kind']}, expected a {kind}")
        return migrations.migrated(path, kind, saved["version"], unpack(saved["content"]))

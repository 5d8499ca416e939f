"""Nested state as a safetensors file with a checksum, and no pickle."""

import dataclasses
import json
import math
import zlib
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from rlcore.base import files
from rlcore.checkpoints import migrations
from rlcore.errors import Error
from rlcore.replay import ReplayBuffer


@dataclasses.dataclass(frozen=True)
class Contents:
    """A buffer's contents as a part of a state. They are read back as the path of their file."""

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


def serialize(kind: str, content: dict[str, Any]) -> tuple[bytes, list[ReplayBuffer]]:
    """A file's bytes, and the buffers that it expects beside it as 0.replay, 1.replay and so on."""
    packer = _Packer()
    packed = {"dict": [[name, packer.pack(value, name)] for name, value in content.items()]}
    text = json.dumps({"version": migrations.VERSION, "kind": kind, "content": packed})
    metadata = {"rlcore": text, "crc32": _checksum(text, packer.tensors)}
    return safetensors.torch.save(packer.tensors, metadata), packer.buffers


def can_hold(value: Any) -> bool:
    try:
        _Packer().pack(value, "")
    except TypeError:
        return False
    return True


def require_finite(module: torch.nn.Module, when: str) -> None:
    for name, parameter in module.named_parameters():
        if not parameter.isfinite().all():
            raise Error(f"training diverged: {name} is not finite {when}")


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


def read(path: Path, kind: str, buffers: list[Path] | None = None) -> dict[str, Any]:
    """The content of a file of any format version. `buffers` is given the files that it names."""
    named = [] if buffers is None else buffers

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
            named.append(path.with_name(f"{int(packed['replay'])}.replay"))
            return named[-1]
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

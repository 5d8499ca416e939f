"""Choosing a device, and putting arrays on it."""

import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcore.data.nest import Nest, map_leaves


def choose_device(name: str | torch.device) -> torch.device:
    """ "auto" is CUDA if there is any. Under torchrun, "cuda" is this process's own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ValueError(
            f"device is {name!r}, expected one such as 'cpu', 'cuda' or 'auto'"
        ) from None
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available():
        raise ValueError(f"device is {name!r}, but this torch finds no CUDA device")
    index = device.index
    if index is None:
        index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    if index >= (count := torch.cuda.device_count()):
        raise ValueError(f"device is cuda:{index}, but this torch finds {count} CUDA devices")
    return torch.device("cuda", index)


def to_tensors(nest: Nest, device: torch.device) -> Nest:
    """Arrays as tensors on `device`, sharing memory where torch can."""

    def convert(leaf: Any) -> Tensor | None:
        if leaf is None:
            return None
        if not isinstance(leaf, Tensor):
            leaf = np.asarray(leaf)
            shareable = leaf.flags.c_contiguous and leaf.flags.writeable
            leaf = torch.from_numpy(leaf if shareable else leaf.copy())
        return leaf.to(device)  # type: ignore[no-any-return]

    return map_leaves(convert, nest)

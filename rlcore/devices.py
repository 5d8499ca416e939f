"""From a device's name to one that can be used."""

import os

import torch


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

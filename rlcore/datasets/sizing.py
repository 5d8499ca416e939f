"""A buffer that a dataset fits."""

from collections.abc import Mapping
from typing import Any

from rlcore.base import checks
from rlcore.data.spec import Spec
from rlcore.replay import ReplayBuffer, Sequences


def buffer_for(spec: Spec, steps: int, episodes: int, settings: dict[str, Any]) -> ReplayBuffer:
    """An empty buffer with these settings, whose capacity loses nothing of the data."""
    stack = settings.get("frame_stack", 1)
    frames = max(stack.values(), default=1) if isinstance(stack, Mapping) else stack
    needed = steps + episodes * checks.integer("frame_stack", frames)
    least = 1
    if isinstance(sequences := settings.get("sequences"), Sequences):
        least = spec.num_envs * (sequences.burn_in + sequences.length)
    capacity = checks.integer("capacity", settings.get("capacity", max(needed, least)))
    if capacity < needed:
        raise ValueError(f"capacity is {capacity:,}, but the data needs {needed:,} slots")
    others = {name: value for name, value in settings.items() if name != "capacity"}
    return ReplayBuffer(capacity, spec, **others)

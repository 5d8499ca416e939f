"""The cores and memory that this process may really use."""

import functools
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from rlcore.errors import Error

_ROOT = Path("/")
# The limit, the usage, and the label of the cache that can be dropped: in cgroups v2, and in v1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
_NO_LIMIT = 2**62


def usable_cores(root: Path = _ROOT) -> int:
    """Cores in the affinity mask, or fewer under a cgroup quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for folder in _cgroups(root, "cpu"):
        allowance = _words(folder / "cpu.max") or (
            _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        )
        if len(allowance) == 2 and allowance[0].isdigit():
            limits.append(math.ceil(int(allowance[0]) / int(allowance[1])))
    return min(limits)


def available_memory(root: Path = _ROOT) -> float:
    """Bytes that can be used without swapping or passing a cgroup limit; infinite if unknown."""
    limits = [_figure(root / "proc/meminfo", "MemAvailable:", math.inf) * 1024]
    for folder, (limit_file, usage_file, cache) in _memory_limited_cgroups(root):
        limit, usage = _words(folder / limit_file), _words(folder / usage_file)
        if limit and usage and limit[0].isdigit():
            reclaimable = _figure(folder / "memory.stat", cache, 0)
            limits.append(int(limit[0]) - int(usage[0]) + reclaimable)
    return min(limits)


def require_memory(what: str, needed: int) -> None:
    """Refuse now what would otherwise end with the kernel killing the process as it fills."""
    available = available_memory()
    if needed > available:
        raise Error(
            f"{what} needs {needed:,} bytes ({needed / 2**30:.1f} GiB), "
            f"but only {available / 2**30:.1f} GiB of memory is available"
        )


def require_disk(what: str, needed: int, folder: str | os.PathLike[str]) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise Error(f"{what} needs {needed:,} bytes, but {folder} has only {free:,} free")


@functools.cache
def _memory_limited_cgroups(root: Path) -> list[tuple[Path, tuple[str, str, str]]]:
    return [
        (folder, names)
        for folder in _cgroups(root, "memory")
        for names in _MEMORY_FILES
        if any(word.isdigit() and int(word) < _NO_LIMIT for word in _words(folder / names[0]))
    ]


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _figure(path: Path, label: str, default: float) -> float:
    words = _words(path)
    return int(words[words.index(label) + 1]) if label in words else default


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup folders and their ancestors, any of which may hold the limit."""
    for line in _words(root / "proc/self/cgroup"):
        _, _, rest = line.partition(":")
        controllers, _, location = rest.partition(":")
        if location and (not controllers or controller in controllers.split(",")):
            group = Path(location.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / folder

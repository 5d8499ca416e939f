"""The cores and memory that this process may really use."""

import contextlib
import functools
import gc
import math
import os
import shutil
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from rlcore.errors import Error

_ROOT = Path("/")
# The limit, the usage, and the labels of the caches that can be dropped: in cgroups v2, and in v1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ("inactive_file", "active_file", "slab_reclaimable")),
    (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
    ),
)
_NO_LIMIT = 2**62
_BLOCK = 512  # the unit of st_blocks

# For each holder of shared memory: its descriptor, and how many bytes it may come to touch.
_promises: weakref.WeakKeyDictionary[object, tuple[int, int]] = weakref.WeakKeyDictionary()
_promising = threading.RLock()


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


def own_cores() -> int:
    """This process's share of the usable cores, among the ranks that torchrun started here."""
    return max(usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE") or 1), 1)


def available_memory(root: Path = _ROOT) -> float:
    """Bytes that can be used without swapping or passing a cgroup limit; infinite if unknown."""
    limits = [_figure(root / "proc/meminfo", "MemAvailable:", math.inf) * 1024]
    for folder, (limit_file, usage_file, caches) in _memory_limited_cgroups(root):
        limit, usage = _words(folder / limit_file), _words(folder / usage_file)
        if limit and usage and limit[0].isdigit():
            reclaimable = sum(_figure(folder / "memory.stat", cache, 0) for cache in caches)
            limits.append(int(limit[0]) - int(usage[0]) + reclaimable)
    return min(limits)


def require_memory(what: str, needed: int) -> None:
    """Refuse now what would otherwise end with the kernel killing the process as it fills."""
    if needed > (available := available_memory()):
        raise Error(_shortage(what, needed, available))


@contextlib.contextmanager
def room_to_promise(what: str, needed: int) -> Iterator[None]:
    """Refuse memory that would not fit once every promise is kept, on every rank of this machine.

    The block makes the promise, and meanwhile no other thread can make one.
    """
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    with _promising:
        if needed + _owed(needed, ranks) > available_memory():
            # A buffer that only a reference cycle holds has yet to give its memory back.
            gc.collect()
            if needed + (owed := _owed(needed, ranks)) > (available := available_memory()):
                whom = "other buffers" if ranks == 1 else f"the buffers of {ranks} ranks"
                promised = f", and {owed / 2**30:.1f} GiB is promised to {whom}" if owed else ""
                raise Error(_shortage(what, needed, available) + promised)
        yield


def promise(holder: object, descriptor: int, size: int) -> None:
    """Count `size` bytes of the shared memory behind `descriptor` as taken while `holder` lives."""
    with _promising:
        _promises[holder] = descriptor, size


def require_disk(what: str, needed: int, folder: str | os.PathLike[str]) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise Error(f"{what} needs {needed:,} bytes, but {folder} has only {free:,} free")


def _shortage(what: str, needed: int, available: float) -> str:
    return (
        f"{what} needs {needed:,} bytes ({needed / 2**30:.1f} GiB), "
        f"but only {available / 2**30:.1f} GiB of memory is available"
    )


def _owed(needed: int, ranks: int) -> int:
    """Bytes that are promised and not yet touched. Other ranks are taken to promise as this one."""
    mine = {}
    for _holder, (descriptor, size) in list(_promises.items()):
        status = os.fstat(descriptor)
        # A file on disk holds its own blocks.
        if _is_shared_memory(Path(f"/proc/self/fd/{descriptor}")):
            mine[status.st_ino] = size, status.st_blocks * _BLOCK
    owed = sum(max(size - touched, 0) for size, touched in mine.values())
    if ranks == 1:
        return owed
    each = needed + sum(size for size, _ in mine.values())
    theirs = sum(touched for inode, touched in _touched_by_ranks().items() if inode not in mine)
    return owed + max((ranks - 1) * each - theirs, 0)


def _touched_by_ranks() -> dict[int, int]:
    """Bytes in use of each shared memory that a process of this torchrun job holds, by inode."""
    job = {
        os.fsencode(f"{name}={os.environ[name]}")
        for name in ("LOCAL_WORLD_SIZE", "MASTER_PORT")
        if name in os.environ
    }
    touched = {}
    for process in Path("/proc").glob("[0-9]*"):
        # A process may be another user's, or end meanwhile.
        with contextlib.suppress(OSError):
            if job <= set((process / "environ").read_bytes().split(b"\0")):
                for status in map(os.stat, filter(_is_shared_memory, (process / "fd").iterdir())):
                    touched[status.st_ino] = status.st_blocks * _BLOCK
    return touched


def _is_shared_memory(link: Path) -> bool:
    return os.path.realpath(link).startswith("/memfd:rlcore")


@functools.cache
def _memory_limited_cgroups(root: Path) -> list[tuple[Path, tuple[str, str, tuple[str, ...]]]]:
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

"""Looking at processes from outside."""

import os
import time
from pathlib import Path

# Only bounds a failing test. It is far above what any of these waits should take.
PATIENCE = 30


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def all_end(pids):
    return eventually(lambda: not any(map(is_running, pids)))


def held_resources():
    """This process's open descriptors and mappings of rlcore's shared memory."""
    return len(os.listdir("/proc/self/fd")), Path("/proc/self/maps").read_text().count(
        "memfd:rlcore"
    )

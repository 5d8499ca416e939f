"""Imports that a process keeps to its end."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def for_good() -> Iterator[None]:
    """Keeps the garbage collector off all that exists by the block's end, which for torch's import
    saves a fifth of the time. Only for rlcore's own processes, since it is never undone."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

"""Joins a Ray cluster that is already running."""

import contextlib
import logging
import signal
import threading
from collections.abc import Iterator

import ray

from rlcore.errors import Error


@contextlib.contextmanager
def joined(address: str) -> Iterator[None]:
    """A program that has joined a cluster itself stays in that one, also afterwards."""
    if address in ("", "local"):
        raise ValueError(
            f"ray is {address!r}, which would start a cluster; expected the address of one"
        )
    if ray.is_initialized():
        yield
        return
    # Ray replaces this handler, with one that would skip the run's last checkpoint.
    usual = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        # Ray finds a version mismatch part of the way in, and lists the versions line by line.
        ray.shutdown()
        reason = " ".join(str(error).split())
        if reason.startswith("Version mismatch"):
            reason += "; install the cluster's versions of Ray and Python here"
        raise Error(f"could not join a Ray cluster at {address}: {reason}") from error
    finally:
        if usual is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, usual)
    try:
        yield
    finally:
        ray.shutdown()

"""What several commands share."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from typing import Any


def json_object(flag: str, text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ValueError(f"""{flag} is {text!r}, expected a JSON object such as '{{"g": 9.8}}'""")
    return value


@contextlib.contextmanager
def stdout_kept_clear() -> Iterator[None]:
    """Send to standard error whatever envs print, from Python, C or a worker."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)

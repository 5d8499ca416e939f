"""Times whole processes."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

RLCORE = [sys.executable, "-m", "rlcore"]


def timed(command, **options):
    """The seconds and the last line of rlcore's arguments, or of a list of words."""
    words = [*RLCORE, *command.split()] if isinstance(command, str) else command
    start = time.perf_counter()
    done = subprocess.run(words, check=True, capture_output=True, text=True, **options)
    return time.perf_counter() - start, done.stdout.splitlines()[-1]


def peer_script(name, *arguments):
    if "PEERS_PYTHON" not in os.environ:
        pytest.skip("PEERS_PYTHON is not a Python with bench/peers/requirements.txt")
    return [
        os.environ["PEERS_PYTHON"],
        Path(__file__).parent / "peers" / name,
        *map(str, arguments),
    ]

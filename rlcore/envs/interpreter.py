"""Fresh interpreters that work for this process, and die with it."""

import contextlib
import faulthandler
import os
import pickle
import random
import signal
import subprocess
import sys
import warnings
from collections.abc import Sequence
from multiprocessing.connection import Connection

import cloudpickle
import gymnasium
import numpy as np

from rlcore import _core
from rlcore.envs.factory import portable

ONE_MATHS_THREAD = {
    f"{library}_THREADS": "1"
    for library in (
        "OMP_NUM",
        "MKL_NUM",
        "OPENBLAS_NUM",
        "NUMEXPR_NUM",
        "NUMBA_NUM",
        "VECLIB_MAXIMUM",
    )
}
# Not multiprocessing's start methods, which would run the user's script again or copy its threads.
_PROGRAM = """\
import sys
numbers, sys.path[:] = map(int, sys.argv[1].split()), sys.argv[2:]
del sys.argv[1:]
from rlcore.base import importing
with importing.for_good():
    from {module} import main
main(*numbers)
"""


def start(
    module: str, descriptors: Sequence[int], *numbers: int, variables: dict[str, str] | None = None
) -> "subprocess.Popen[bytes]":
    """Run the module's `main(parent, *descriptors, *numbers)`."""
    words = " ".join(map(str, (os.getpid(), *descriptors, *numbers)))
    return subprocess.Popen(
        [sys.executable, "-c", _PROGRAM.format(module=module), words, *map(str, sys.path)],
        stdin=subprocess.DEVNULL,
        env=os.environ | ONE_MATHS_THREAD | (variables or {}),
        pass_fds=descriptors,
        # Keeps the terminal's Ctrl-C away, and lets one signal end the envs' children too.
        process_group=0,
    )


def kill(process: "subprocess.Popen[bytes]") -> None:
    """End it and whatever it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def describe_exit(status: int | None) -> str:
    if status is None:
        return "closed its connection"
    if status >= 0:
        return f"exited with status {status}"
    name = {number.value: number.name for number in signal.Signals}.get(
        -status, f"signal {-status}"
    )
    return f"was killed by {name} ({signal.strsignal(-status)})"


def serve_parent(parent: int, socket: int) -> Connection:
    """Have the new interpreter leave signals to its parent, die with it, and connect to it."""
    _core.die_with_parent(parent)
    faulthandler.enable()
    for number in (signal.SIGINT, signal.SIGTERM):
        # A handler, since ignoring a signal would pass on to programs that an env starts.
        signal.signal(number, lambda *_: None)
    os.set_inheritable(socket, False)
    connection = Connection(socket)

    def leave() -> None:
        """Have a child that an env forked hold nothing of ours, and heed signals as usual."""
        connection.close()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    os.register_at_fork(after_in_child=leave)
    return connection


def pickle_registry() -> list[bytes]:
    pickled = []
    for spec in list(gymnasium.registry.values()):
        # An env that cannot travel matters only if a factory asks for it, which then fails by name.
        with contextlib.suppress(Exception):
            pickled.append(cloudpickle.dumps(portable(spec)))
    return pickled


def register(registry: Sequence[bytes]) -> None:
    """Take over the ids that the user's program registered, which a factory may ask for."""
    # A package that registered its ids there does so here again when it is imported.
    warnings.filterwarnings("ignore", message=".*Overriding environment")
    for pickled in registry:
        try:
            spec = pickle.loads(pickled)
        except Exception:
            # It may be an env that this pool never uses. If not, its id is reported as unknown.
            continue
        gymnasium.registry[spec.id] = spec


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed % 2**63)

"""The `rlcore` command."""

import importlib
import os
import sys
import traceback

from rlcore.base import checks
from rlcore.errors import EnvError, Error

# Each is a module with a main(args), imported only when it runs so that help comes at once.
_COMMANDS = {
    "train": "Train a learner on an env",
    "tune": "Search for a learner's settings",
    "resume": "Carry on a run",
    "eval": "Score or film a run's policy",
    "record": "Save a run's episodes as a dataset",
    "report": "Compare runs, as a table, CSV or a page",
    "plot": "Draw learning curves across seeds",
    "export": "Save a run's policy for torch, ONNX or C",
    "check": "Try an env, and report what would go wrong",
    "bench": "Time an env across worker and env counts",
}


def main() -> None:
    name, *args = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print("usage: rlcore COMMAND [--help]\n")
        print("\n".join(f"  {command:8}{summary}" for command, summary in _COMMANDS.items()))
        return
    # So that module:factory finds a file here, though never in place of an installed package.
    sys.path.append(os.getcwd())
    try:
        checks.one_of("command", name, _COMMANDS)
        importlib.import_module(f"rlcore.cli.{name}").main(args)
    except (Error, ValueError, TypeError, OSError) as error:
        if isinstance(error, EnvError) and error.__cause__:
            traceback.print_exception(error.__cause__)
        sys.exit(f"rlcore: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

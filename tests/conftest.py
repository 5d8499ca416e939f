import contextlib
import gc
import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import hypothesis
import pytest

import rlcore
from rlcore import cli
from tests import isolation

# Test processes share the cores, and a thread of torch's that spins while it waits for one that has
# no core makes a small operator take ten times as long. It is read when torch is first imported.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# A shell's background jobs ignore SIGINT, and so would the tests of Ctrl-C and their children.
signal.signal(signal.SIGINT, signal.default_int_handler)

TESTS = Path(__file__).parent


def pytest_collection_finish():
    """What the imports made stays to the end, so the garbage collector need not go over it."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """So that compiled envs go neither into the user's cache nor come from it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def make():
    """`rlcore.make`, with the pools closed after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(rlcore.make(*args, **kwargs))


@pytest.fixture(params=[0, 2], ids=["in_process", "workers"])
def make_python(request, make):
    """The same, once for each way of running Python envs."""
    return lambda *args, **kwargs: make(
        *args, **{"workers": request.param, "native": False} | kwargs
    )


@pytest.fixture
def vectors():
    return lambda name: json.loads((TESTS / "vectors" / f"{name}.json").read_text())


@pytest.fixture
def start_script(tmp_path):
    """Starts Python source as a user's script, in a process group of its own."""
    started = []

    def start(source, **variables):
        path = tmp_path / f"script{len(started)}.py"
        path.write_text(textwrap.dedent(source))
        started.append(
            subprocess.Popen(
                [sys.executable, "-u", path],
                env=os.environ | {"PYTHONPATH": str(TESTS.parent)} | variables,
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                process_group=0,
            )
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def run_script(start_script):
    """Runs such a script to a clean end, and gives what it printed."""

    def run(source, **variables):
        process = start_script(source, **variables)
        out, err = process.communicate()
        assert process.returncode == 0, err
        return out

    return run


@pytest.fixture
def run_lightly(run_script):
    """Calls a test module's function in a new process, which forks far sooner than this one."""

    def run(function, *args):
        source = f"from {function.__module__} import *\n{function.__name__}(*{args!r})"
        run_script(source)

    return run


@pytest.fixture
def run_privately(tmp_path):
    """Runs a script in a network namespace of its own, with any arguments for Python first."""
    if not isolation.can_be_private():
        pytest.skip(isolation.NO_NAMESPACE)

    def run(source, *launcher, succeeds=True):
        (path := tmp_path / "private.py").write_text(textwrap.dedent(source))
        result = isolation.run_privately(
            [*launcher, path], cwd=tmp_path, capture_output=True, text=True, timeout=280
        )
        assert (result.returncode == 0) == succeeds, result.stdout[-999:] + result.stderr[-5000:]
        return result

    return run


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs a command line in this process, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(line):
        monkeypatch.setattr(
            sys, "argv", ["rlcore", *(line.split() if isinstance(line, str) else line)]
        )
        cli.main()
        return capfd.readouterr().out

    return run

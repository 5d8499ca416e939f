"""Users' own C++ envs: building one, keeping the result, and loading it."""

import ctypes
import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlcore import _core
from rlcore.base import files
from rlcore.errors import Error

CMAKE_DIR = Path(__file__).parents[1] / "cmake"
"""The folder for `-Drlcore_DIR=`, where `find_package(rlcore CONFIG)` finds `rlcore::env`."""
SUFFIXES = (".cpp", ".cc", ".cxx", ".so")

_INCLUDE_DIR = Path(__file__).parents[1] / "include"
# Without contraction into fused multiply-adds, an env gives the same bits on every machine.
_FLAGS = ("-std=c++20", "-O3", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off")


class CompiledEnv:
    """A loaded C++ env, which `make` takes. It travels to other processes with its library."""

    def __init__(self, library: bytes, name: str) -> None:
        self._library = library
        self.fingerprint = hashlib.sha256(library).hexdigest()
        path = cache_folder() / f"{self.fingerprint}.so"
        if not (path.is_file() and path.read_bytes() == library):
            # Under a name of its own, since a process cannot load a path a second time.
            with files.replacing(path) as file:
                file.write(library)
        try:
            self.type = _load(path)
        except Error as error:
            raise Error(f"{name} {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledEnv, (self._library, self.type.id)

    def __repr__(self) -> str:
        return f"CompiledEnv({self.type.id!r})"


def compile(path: files.PathLike, *, flags: Sequence[str] = ()) -> CompiledEnv:
    """Build a C++ file that uses rlcore/env.h, or load a `.so` that you have built.

    The compiler is `$CXX`, or else c++, and `flags` are further arguments for it. The build is kept
    until the file, a header that it includes, the flags or the compiler change. One that links
    other files is made anew each time.
    """
    source = Path(path).resolve()
    if not source.is_file():
        raise FileNotFoundError(f"there is no env file at {path}")
    if isinstance(flags, str):
        raise TypeError(f"flags is {flags!r}, expected a list such as [{flags!r}]")
    if source.suffix == ".so":
        return CompiledEnv(source.read_bytes(), str(path))
    flags = list(map(str, flags))
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [*compiler, *_FLAGS, f"-I{_INCLUDE_DIR}", str(source), *flags]
    # The macros tell of the compiler's version and of the CPU that -march=native found.
    text = _run([*command, "-E", "-dD"], path)
    built = cache_folder() / f"{hashlib.sha256(repr(command).encode() + text).hexdigest()}.built"
    # Only the linker knows which files those stand for, and so whether any has changed.
    links = any(flag.startswith(("-l", "-Wl,")) or os.path.isfile(flag) for flag in flags)
    if links or not built.is_file():
        with tempfile.TemporaryDirectory() as folder:
            _run([*command, "-shared", "-o", output := os.path.join(folder, "env.so")], path)
            with files.replacing(built) as file:
                file.write(Path(output).read_bytes())
    return CompiledEnv(built.read_bytes(), str(path))


def _run(command: list[str], path: files.PathLike) -> bytes:
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        raise Error(
            f"{path} needs a C++20 compiler, but there is no {command[0]}; set CXX"
        ) from None
    if result.returncode:
        raise Error(f"{path} does not compile:\n{result.stderr.decode(errors='replace').rstrip()}")
    return result.stdout


@functools.cache
def _load(path: Path) -> _core.EnvType:
    """The library stays loaded for the rest of the process, since pools point into it."""
    try:
        library = ctypes.CDLL(str(path))
        version, describe = library.rlcore_interface_version(), library.rlcore_env_type
    except OSError as error:
        raise Error(f"cannot be loaded: {str(error).removeprefix(f'{path}: ')}") from None
    except AttributeError:
        raise Error("exports no env; end the file with RLCORE_ENV(YourEnv)") from None
    if version != _core.env_interface_version:
        raise Error(
            f"was built for version {version} of the env interface, but this rlcore has version "
            f"{_core.env_interface_version}; build it again with this rlcore's headers"
        )
    return _core.EnvType.from_library(ctypes.cast(describe, ctypes.c_void_p).value)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rlcore", "envs")

"""Writing files so that a kill leaves the last good one, and reporting damaged ones."""

import contextlib
import errno
import fcntl
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from rlcore.errors import Error

PathLike: TypeAlias = str | os.PathLike[str]

# What some network and container mounts answer when asked to lock a file or sync a folder.
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.ENOLCK)
_LARGEST_TOML_BYTES = 2**20


def absolute(path: PathLike) -> Path:
    """The path with `~` and symbolic links resolved."""
    return Path(path).expanduser().resolve()


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends without an error."""
    target = absolute(path)
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder, expected the name of a file")
    target.parent.mkdir(parents=True, exist_ok=True)
    # One name per target, so that what a killed writer left is reused and never piles up.
    draft = target.with_name(f".{target.name}.partial")
    with _exclusively(draft) as file:
        try:
            file.truncate(0)
            yield file
            file.flush()
            os.fsync(file.fileno())
            draft.replace(target)
        except BaseException as error:
            draft.unlink(missing_ok=True)
            if isinstance(error, OSError) and error.errno and error.filename is None:
                error.filename = str(path)
            raise
    sync_folder(target.parent)


def start_writing_back(file: BinaryIO, size: int) -> None:
    """Have the last `size` bytes go to the disk now, so that the final sync has little to do."""
    with contextlib.suppress(OSError):
        os.posix_fadvise(file.fileno(), file.tell() - size, size, os.POSIX_FADV_DONTNEED)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with where_supported():
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def where_supported() -> Iterator[None]:
    """Pass over a lock or sync that the file system does not offer."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def is_at(file: BinaryIO, path: Path) -> bool:
    """Whether `path` still names the open file."""
    return path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno()))


@contextlib.contextmanager
def _exclusively(path: Path) -> Iterator[BinaryIO]:
    while True:
        file = open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666), "wb")  # noqa: SIM115
        try:
            with where_supported():
                fcntl.flock(file, fcntl.LOCK_EX)
            # Whoever held the lock may have renamed the file meanwhile.
            if is_at(file, path):
                yield file
                return
        finally:
            # After a failed write, closing fails the same way and would hide the first error.
            with contextlib.suppress(OSError):
                file.close()


@contextlib.contextmanager
def reading(path: PathLike, *also: type[Exception]) -> Iterator[None]:
    """Whatever goes wrong in making sense of a file's contents is reported as damage to it."""
    symptoms: tuple[type[Exception], ...] = (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RuntimeError,
        OverflowError,
        *also,
    )
    try:
        yield
    except symptoms as error:
        raise Error(f"{path} is damaged: {error}") from error


def require_version(path: PathLike, version: int, newest: int) -> None:
    if version > newest:
        raise Error(
            f"{path} has format version {version}, "
            f"but this rlcore reads up to {newest}; upgrade rlcore"
        )


def read_toml(path: PathLike) -> dict[str, Any]:
    """A user's file of settings, with `_` for each `-` in their names."""
    with open(Path(path).expanduser(), "rb") as file:
        content = file.read(_LARGEST_TOML_BYTES + 1)
    if len(content) > _LARGEST_TOML_BYTES:
        raise ValueError(f"{path} is larger than 1 MiB, which no config file needs to be")
    try:
        table = tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        encoding = " in UTF-8" * isinstance(error, UnicodeError)
        raise ValueError(f"{path} is not TOML{encoding}: {error}") from error
    settings = {name.replace("-", "_"): value for name, value in table.items()}
    if len(settings) < len(table):
        raise ValueError(f"{path} gives a setting twice, with - and with _")
    return settings

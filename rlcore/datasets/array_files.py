"""Files of named arrays: NumPy's `.npz`, and HDF5."""

import contextlib
import importlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.errors import missing_extra

_ZIP_MAGIC, _HDF5_MAGIC = b"PK", b"\x89HDF"


def is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or _starts_with(path, _ZIP_MAGIC)


def is_hdf5(path: Path) -> bool:
    # An HDF5 file may begin with a block of its writer's own.
    return _starts_with(path, _HDF5_MAGIC) or path.suffix.lower() in (".h5", ".hdf5")


def opened(path: Path) -> contextlib.AbstractContextManager[Mapping[str, Any]]:
    """A file's arrays under keys such as "infos/goal". Each is read only when it is used."""
    if is_hdf5(path):
        return _hdf5(path)
    if is_npz(path):
        return _npz(path)
    raise ValueError(
        f"{path} is not an .npz or HDF5 file; "
        "datasets.from_file also reads saved buffers, and a dict of arrays may come from anywhere"
    )


def _starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


@contextlib.contextmanager
def _npz(path: Path) -> Iterator[Mapping[str, Any]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if not any(name.endswith(".npy") for name in zipfile.ZipFile(file).namelist()):
                raise ValueError(f"{path} is a zip archive with no arrays, expected an .npz file")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is not a whole .npz file: {error}") from error


@contextlib.contextmanager
def _hdf5(path: Path) -> Iterator[Mapping[str, Any]]:
    try:
        h5py = importlib.import_module("h5py")
    except ModuleNotFoundError as error:
        raise missing_extra("h5py", "hdf5") from error
    try:
        with h5py.File(path, "r") as file:
            if "episode_0" in file:
                raise ValueError(
                    f"{path} has a group for each episode, as Minari's files do; "
                    "pass the dataset's folder to datasets.from_file"
                )
            keys: list[str] = []
            file.visit_links(keys.append)
            yield {key: file[key] for key in keys if isinstance(file.get(key), h5py.Dataset)}
    except OSError as error:
        raise ValueError(f"{path} is not a whole HDF5 file: {error}") from error

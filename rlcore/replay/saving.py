"""The replay file. docs/formats.md describes it."""

import contextlib
import dataclasses
import functools
import json
import os
import struct
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

from rlcore import _core
from rlcore.base import files
from rlcore.data import as_json
from rlcore.errors import Error
from rlcore.replay.hindsight import Relabeller
from rlcore.replay.options import Field, Prioritized, RateLimit, Sequences
from rlcore.replay.settings import BufferLayout, BufferSettings

VERSION = 1

_MAGIC = b"rlcore replay\0\0\0"
_PREFIX = struct.Struct("<16sQI")  # the magic, then the header's length and its checksum
_CHECKSUM = struct.Struct("<I")
_LARGEST_HEADER = 2**28
# Small enough to be still in cache when it is checksummed, and for Ctrl-C to get through.
_CHUNK = 2**22


def save(
    settings: BufferSettings,
    core: _core.Buffer,
    relabeller: Relabeller | None,
    path: files.PathLike,
) -> None:
    def write(counters: dict[str, float], sections: list[memoryview]) -> None:
        content = {
            "version": VERSION,
            "settings": describe(settings),
            "counters": counters,
            "sections": [len(section) for section in sections],
        }
        if relabeller:
            content["hindsight"] = relabeller.state_dict()
        header = json.dumps(content, allow_nan=False).encode()
        file.write(_PREFIX.pack(_MAGIC, len(header), zlib.crc32(header)) + header)
        # Summing, copying and the disk's own work all go on at once.
        with ThreadPoolExecutor(1) as helper:
            checksum = helper.submit(_checksum, sections)
            for chunk in _chunks(sections):
                file.write(chunk)
                files.start_writing_back(file, len(chunk))
        file.write(_CHECKSUM.pack(checksum.result()))

    with files.replacing(path) as file:
        core.save(write)


class Saved:
    """A replay file whose header has been read."""

    def __init__(self, file: BinaryIO, path: files.PathLike) -> None:
        self._file, self._path = file, path
        size, prefix = os.fstat(file.fileno()).st_size, file.read(_PREFIX.size)
        if not prefix.startswith(_MAGIC):
            raise Error(
                f"{path} is not a file that ReplayBuffer.save wrote, or its start is damaged"
            )
        with files.reading(path, struct.error):
            _, length, checksum = _PREFIX.unpack(prefix)
            header = file.read(length) if length <= min(size, _LARGEST_HEADER) else b""
            if len(header) != length or zlib.crc32(header) != checksum:
                raise ValueError("its header is cut short or fails its checksum")
            self._content = json.loads(header)
            files.require_version(path, self._content["version"], VERSION)
            expected = file.tell() + sum(self._content["sections"]) + _CHECKSUM.size
            if size != expected:
                raise ValueError(f"it has {size:,} bytes, expected {expected:,}")
            self.settings = _settings(self._content["settings"])
            self.hindsight: dict[str, Any] | None = self._content.get("hindsight")
            BufferLayout(self.settings).shape.bytes_needed  # noqa: B018

    def restore(self, core: _core.Buffer, relabeller: Relabeller | None) -> None:
        """Fill a buffer that has these settings."""

        def read(sections: list[memoryview]) -> None:
            if [len(section) for section in sections] != self._content["sections"]:
                raise ValueError("its sections do not match its settings")
            checksum = 0
            for chunk in _chunks(sections):
                self._file.readinto(chunk)  # type: ignore[attr-defined]
                checksum = zlib.crc32(chunk, checksum)
            if self._file.read() != _CHECKSUM.pack(checksum):
                raise ValueError("its data fails its checksum")

        with files.reading(self._path):
            if relabeller:
                relabeller.load_state_dict(self.hindsight or {})
            core.restore(self._content["counters"], read)


@contextlib.contextmanager
def opened(path: files.PathLike) -> Iterator[Saved]:
    with Path(path).expanduser().open("rb") as file:
        yield Saved(file, path)


def is_saved_buffer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def describe(settings: BufferSettings) -> dict[str, Any]:
    sequences = settings.sequences and vars(settings.sequences).copy()
    if sequences and sequences["state"] is not None:
        sequences["state"] = as_json.from_nest(sequences["state"])
    return vars(settings) | {
        "spec": as_json.from_spec(settings.spec),
        "sampler": settings.sampler and dataclasses.asdict(settings.sampler),
        "rate_limit": settings.rate_limit and dataclasses.asdict(settings.rate_limit),
        "sequences": sequences,
        "fields": as_json.from_nest(
            {name: field.default for name, field in settings.fields.items()}
        ),
    }


def _settings(described: dict[str, Any]) -> BufferSettings:
    sampler, limit, sequences = (described[name] for name in ("sampler", "rate_limit", "sequences"))
    if sequences and sequences["state"] is not None:
        sequences = sequences | {"state": as_json.to_nest(sequences["state"])}
    defaults = as_json.to_nest(described["fields"])
    rebuilt: dict[str, Any] = {
        "spec": as_json.to_spec(described["spec"]),
        "sampler": sampler and Prioritized(**sampler),
        "rate_limit": limit and RateLimit(**limit),
        "sequences": sequences and Sequences(**sequences),
        "fields": {
            name: Field(value.shape, value.dtype, value) for name, value in defaults.items()
        },
    }
    return BufferSettings(**described | rebuilt)


def _checksum(sections: list[memoryview]) -> int:
    return functools.reduce(lambda total, section: zlib.crc32(section, total), sections, 0)


def _chunks(sections: list[memoryview]) -> Iterator[memoryview]:
    for section in sections:
        for start in range(0, len(section), _CHUNK):
            with section[start : start + _CHUNK] as chunk:
                yield chunk

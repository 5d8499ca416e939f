"""What several commands share."""

import contextlib
import dataclasses
import decimal
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import tyro

from rlcore.base import checks
from rlcore.collect.evaluation import Evaluation
from rlcore.configs.hints import hint

_T = TypeVar("_T")
_NUMBER = re.compile(r"[+-]?\d+(_\d+)*(\.\d*)?([eE]\+?\d\d?)?")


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


def parse(kind: type[_T], args: list[str], command: str, description: str | None = None) -> _T:
    """tyro's parsing, after a one-line answer to any flag that does not exist."""
    known = {"--help", *_flags(kind)}
    for word in args:
        if word.startswith("--"):
            flag = word.partition("=")[0].replace("_", "-")
            settings = [each[2:].replace("-", "_") for each in known]
            advice = hint(flag[2:].replace("-", "_"), settings, as_flag)
            checks.one_of("flag", flag, known, advice)
    return tyro.cli(
        kind,
        args=args,
        prog=f"rlcore {command}",
        description=description,
        config=(tyro.conf.OmitArgPrefixes,),
        registry=_TYPES,
    )


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _flags(kind: Any) -> Iterator[str]:
    for field in dataclasses.fields(kind):
        name = field.name.replace("_", "-")
        yield from _flags(field.type) if dataclasses.is_dataclass(field.type) else [f"--{name}"]
        if field.type is bool:
            yield f"--no-{name}"


def counted(result: Evaluation) -> str:
    """How many episodes it has, and how many of them were cut."""
    count, cut = len(result.returns), f", {result.cut} cut short" if result.cut else ""
    return f"{count} episode{'s' * (count > 1)}{cut}"


def _whole_number(words: list[str]) -> int:
    """Counts are often written as 1e6."""
    number = decimal.Decimal(words[0]) if _NUMBER.fullmatch(words[0]) else None
    if number is None or number != int(number):
        raise ValueError(f"{words[0]!r} is not a whole number")
    return int(number)


_TYPES = tyro.constructors.ConstructorRegistry()


@_TYPES.primitive_rule
def _as_people_write_them(info: tyro.constructors.PrimitiveTypeInfo) -> Any:
    if info.type not in (int, Path):
        return None
    kind: Any = info.type
    return tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar=kind.__name__.upper(),
        instance_from_str=_whole_number if kind is int else lambda w: Path(w[0]).expanduser(),
        is_instance=lambda value: isinstance(value, kind),
        str_from_instance=lambda value: [str(value)],
    )

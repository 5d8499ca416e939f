"""A hook of MkDocs that fills in the reference's tables of settings and flags from the source."""

import dataclasses
import functools
import importlib
import inspect
import re
from typing import Any

import griffe

from rlcore.configs import CONFIGS

_package = functools.cache(lambda: griffe.load("rlcore", search_paths=["."]))


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"<!-- (settings|flags) of (\w+) -->", lambda m: _section(*m.groups()), markdown)


def _section(what: str, name: str) -> str:
    if what == "settings":
        kind = CONFIGS[name]
    else:
        kind = importlib.import_module(f"rlcore.cli.{name}").Arguments
    summary = inspect.getdoc(kind)
    rows = [f"{summary}\n\n| Name | Default | Meaning |\n|---|---|---|"]
    for field in dataclasses.fields(kind):
        is_positional = field.default is dataclasses.MISSING
        flag = field.name.upper() if is_positional else "--" + field.name.replace("_", "-")
        default = "" if is_positional or field.default is None else f"`{field.default}`"
        label = field.name if what == "settings" else flag
        rows.append(f"| `{label}` | {default} | {_meaning(kind, field.name)} |")
    return "\n".join(rows)


def _meaning(kind: type, field: str) -> str:
    """From the nearest class that describes the field."""
    for each in kind.__mro__[:-1]:
        member = _package()[each.__module__.removeprefix("rlcore.")][each.__name__].members.get(
            field
        )
        if member is not None and member.docstring:
            return " ".join(member.docstring.value.split())
    raise ValueError(f"{kind.__name__}.{field} has no docstring")

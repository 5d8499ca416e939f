"""Brings what an earlier release stored up to the present format. docs/formats.md has both."""

from collections.abc import Callable
from typing import Any

from rlcore import files

VERSION = 2
"""Of run records, checkpoints and policies."""

Content = dict[str, Any]


def migrated(path: files.PathLike, kind: str, version: int, content: Content) -> Content:
    """The content of a "record", "checkpoint" or "policy" of any version, as of the newest."""
    files.require_version(path, version, VERSION)
    for older in range(version, VERSION):
        content = _STEPS[older][kind](content)
    return content


def _config_1(content: Content) -> Content:
    if content["learner"] == "sac":
        content["config"]["priority_exponent"] = content["config"].pop("alpha")
    return content


_STEPS: dict[int, dict[str, Callable[[Content], Content]]] = {
    1: {"record": _config_1, "checkpoint": lambda content: content, "policy": _config_1}
}

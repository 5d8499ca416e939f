"""`rlcore export`."""

import dataclasses
import urllib.parse
from pathlib import Path
from typing import Literal

import tyro

import rlcore
from rlcore.cli.common import parse
from rlcore.cli.saved_run import stock_record


@dataclasses.dataclass
class Arguments:
    """Save a run's policy for use without rlcore: raw observations in, actions out."""

    run_dir: tyro.conf.Positional[Path]
    """The run's folder."""
    out: Path | None = None
    """The file to write: .pt2 for torch, .onnx, or .h for C. By default, policy.pt2 in the run."""
    which: Literal["best", "last"] = "best"
    """The policy that did best in evaluation, or the one that training ended with."""


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "export")
    out = parsed.out or parsed.run_dir / "policy.pt2"
    stock_record(parsed.run_dir)
    policy = rlcore.load(parsed.run_dir, which=parsed.which)
    for name, each in getattr(policy, "by_name", {"": policy}).items():
        # A policy's name is the user's text, which must lead to no other folder or policy's file.
        path = out.with_stem(f"{out.stem}-{urllib.parse.quote(name, safe='')}") if name else out
        each.export(path)
        print(f"wrote {path}")

"""`rlcore export`."""

import dataclasses
import io
from pathlib import Path

import tyro

import rlcore
from rlcore import files
from rlcore.cli.common import parse


@dataclasses.dataclass
class Arguments:
    """Save a run's best policy with torch.export: a batch of raw observations in, actions out."""

    run_dir: tyro.conf.Positional[Path]
    """The run's folder."""
    out: Path | None = None
    """The file to write; by default policy.pt2 in that folder."""


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "export")
    import torch

    program = io.BytesIO()
    torch.export.save(rlcore.load(parsed.run_dir).export(), program)
    out = parsed.out or parsed.run_dir / "policy.pt2"
    with files.replacing(out) as file:
        file.write(program.getvalue())
    print(f"wrote {out}")

"""`rlcore export`."""

import dataclasses
import io
from pathlib import Path

import tyro

import rlcore
from rlcore.base import files
from rlcore.cli.common import parse
from rlcore.cli.saved_run import stock_record


@dataclasses.dataclass
class Arguments:
    """Save a run's best policy with torch.export: a batch of raw observations in, actions out."""

    run_dir: tyro.conf.Positional[Path]
    """The run's folder."""
    out: Path | None = None
    """The file to write; by default policy.pt2 in that folder."""


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "export")
    out = parsed.out or parsed.run_dir / "policy.pt2"
    if out.suffix != ".pt2":
        raise ValueError(f"--out is {out}, expected the name of a .pt2 file")
    stock_record(parsed.run_dir)
    import torch

    program = io.BytesIO()
    torch.export.save(rlcore.load(parsed.run_dir).export(), program)
    with files.replacing(out) as file:
        file.write(program.getvalue())
    print(f"wrote {out}")

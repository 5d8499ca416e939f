"""`rlcore plot`."""

import dataclasses
from pathlib import Path
from typing import Literal

import tyro

from rlcore.cli.common import parse
from rlcore.experiments.plots import draw


@dataclasses.dataclass
class Arguments:
    """Draw learning curves. Runs that differ only in their seed become a mean and its range."""

    run_dirs: tyro.conf.Positional[tuple[Path, ...]]
    """Folders that hold runs, at any depth."""
    x: Literal["steps", "seconds"] = "steps"
    """The horizontal axis. Seconds are those spent collecting and learning."""
    y: str = "evaluation"
    """The vertical axis: any name in metrics.jsonl, such as return."""
    out: Path = Path("curves.png")
    """The picture to write: .png, .svg or .pdf."""


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "plot")
    if not parsed.run_dirs:
        raise ValueError("expected the folder of at least one run")
    figure = draw(parsed.run_dirs, parsed.x, parsed.y)
    parsed.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(parsed.out, dpi=150)
    print(f"wrote {parsed.out}")

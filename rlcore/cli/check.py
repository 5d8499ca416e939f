"""`rlcore check`."""

import dataclasses
import sys

import tyro

from rlcore.base import checks
from rlcore.cli.common import json_object, parse, stdout_kept_clear
from rlcore.collect.env_checker import check


@dataclasses.dataclass
class Arguments:
    """Try an env with random actions, and report what would go wrong in training on it."""

    env: tyro.conf.Positional[str]
    """A Gymnasium id, module:factory, or a C++ file."""
    steps: int = 200_000
    """Give up waiting for episodes to end after this many steps."""
    seconds: float = 20.0
    """Give up waiting for episodes to end after this many seconds."""
    step_timeout: float = 30.0
    """A Python env that spends this many seconds in one step counts as hung."""
    env_kwargs: str = "{}"
    """Keywords for the env, as a JSON object."""


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "check")
    with stdout_kept_clear():
        report = check(
            parsed.env,
            json_object("--env-kwargs", parsed.env_kwargs),
            steps=checks.integer("--steps", parsed.steps),
            seconds=checks.positive("--seconds", parsed.seconds),
            step_timeout=checks.positive("--step-timeout", parsed.step_timeout),
        )
    for line in (*report.notes, *(f"problem: {text}" for text in report.problems.values())):
        print(line)
    if report.problems:
        sys.exit(1)
    print(f"no problem found in {report.episodes:,} episodes")

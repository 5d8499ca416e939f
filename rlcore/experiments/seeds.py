"""`train_seeds`: the same run under many seeds."""

import contextlib
from pathlib import Path
from typing import Any

from rlcore.base import checks
from rlcore.base.files import PathLike
from rlcore.checkpoints.folder import folder_of
from rlcore.experiments import running
from rlcore.experiments.definition import Definition
from rlcore.experiments.jobs import Job, RunResult


def train_seeds(
    learner: Any,
    env: Any,
    seeds: int,
    *,
    seed: int = 0,
    run_dir: PathLike | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    quiet: bool = False,
    **arguments: Any,
) -> list[RunResult]:
    """Train once for each seed, several at a time, and give the results in the order of the seeds.

    A seed that fails is named and has its `error` set, and the others finish.

    Args:
        learner: As for `train`.
        env: As for `train`, but not a pool, since each run needs envs of its own.
        seeds: How many runs.
        seed: The first run's seed, from which the others count up.
        run_dir: Where each run gets a folder `seed-N`. The same call then goes on where it was.
        jobs: How many run at a time; by default one for each core.
        ray: The address of a Ray cluster on which to run them.
        quiet: Show no progress.
        **arguments: Any other argument of `train`. Each run gets a copy of it.
    """
    first = checks.count("seed", seed)
    numbers = range(first, first + checks.integer("seeds", seeds))
    folder, definition = folder_of(run_dir), Definition(learner, env, arguments)

    def run_all(stack: contextlib.ExitStack) -> list[RunResult]:
        if folder:
            definition.keep_in(folder, {"command": "train"}, may_change={"steps", "stop_at"})
        runner = running.open_runner(stack, definition.arguments, len(numbers), jobs, ray, quiet)
        runner.say(f"{definition.title}, seeds {first} to {numbers[-1]}, {runner.slots} at a time")
        waiting = (Job(f"seed {n}", n, seed_folder(folder, n), {}, True) for n in numbers)
        results, stored = {}, 0
        for job, reply in runner.run(waiting, "seeds", len(numbers)):
            if reply.refusal:
                raise reply.refusal
            results[job.seed], stored = reply.result, stored + reply.was_stored
        if stored:
            runner.say(
                f"{stored} of these had finished before and did not run again, "
                "so they show no edit that the env's code has had since"
            )
        return [results[number] for number in numbers]

    return running.experiment(folder, run_all)


def seed_folder(folder: Path | None, seed: int) -> Path | None:
    return folder and folder / f"seed-{seed}"

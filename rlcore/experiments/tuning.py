"""`tune`: a search for settings, whose best few are then judged on fresh seeds."""

import collections
import contextlib
import dataclasses
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcore.base import checks, seeding
from rlcore.base.files import PathLike
from rlcore.base.formatting import rounded
from rlcore.checkpoints.folder import folder_of
from rlcore.errors import Error, require_extra
from rlcore.experiments import running
from rlcore.experiments.definition import Definition
from rlcore.experiments.jobs import Job, RunResult, mean_evaluation
from rlcore.experiments.search_space import search_space
from rlcore.experiments.seeds import seed_folder
from rlcore.experiments.statistics import Score, interquartile_mean

if TYPE_CHECKING:
    from rlcore.experiments.study import Study

_DEFAULTS = "defaults"
# If the first trials all fail, the fault is not in their settings.
_FAILURES_AT_FIRST = 5
_SEED_LIMIT = 2**30


@dataclasses.dataclass(frozen=True)
class Tuned:
    """The result of tuning."""

    settings: dict[str, Any]
    """For `train`: the settings that were given, those that were found, and `steps`."""
    score: Score
    """Of these settings, on seeds that the search did not use."""
    default_score: Score | None
    """Of the untuned settings, on the same seeds. None if one of those runs failed."""
    trial: int | None
    """The number of the trial that won, or None if none clearly beat the defaults."""
    study: Any = dataclasses.field(repr=False)
    """The `optuna.Study`."""


def tune(
    learner: Any,
    env: Any,
    *,
    trials: int = 50,
    space: Mapping[str, Any] | PathLike | None = None,
    finalists: int = 3,
    seeds: int = 5,
    seed: int = 0,
    run_dir: PathLike | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    quiet: bool = False,
    **arguments: Any,
) -> Tuned:
    """Search for a learner's settings. It needs the `tune` extra.

    Args:
        learner: As for `train`.
        env: As for `train`, but not a pool.
        trials: How many settings to try, each in one run. Those that lag are cut short.
        space: In place of the learner's search space: a TOML file or a dict, which has for each
            setting a list of values or `{"low": ..., "high": ..., "log": True}`. The winner is then
            from it, even if the defaults did better.
        finalists: How many of the best trials run again, beside the defaults, before one is chosen.
        seeds: How many fresh seeds each of those gets.
        seed: Covers the search and the seeds of its runs.
        run_dir: Where the study and its runs are kept. The same call then goes on where it was.
        jobs: How many run at a time; by default one for each core.
        ray: The address of a Ray cluster on which to run them.
        quiet: Show no progress.
        **arguments: Any other argument of `train`. A setting that is given is not searched.
    """
    require_extra("optuna", "tune")
    from rlcore.experiments.study import Study

    trials, finalists = checks.integer("trials", trials), checks.integer("finalists", finalists)
    seed, first = checks.count("seed", seed), seeding.derive(seed, "finalists") % _SEED_LIMIT
    fresh = range(first, first + checks.integer("seeds", seeds))
    folder, definition = folder_of(run_dir), Definition(learner, env, arguments)
    searched = search_space(space, definition)

    def run_all(stack: contextlib.ExitStack) -> Tuned:
        if folder:
            own = {f"the space of {name}": values for name, values in searched.items()}
            definition.keep_in(folder, own | {"command": "tune", "seed": seed}, may_change=set())
        most = max(trials, (finalists + 1) * len(fresh))
        runner = running.open_runner(stack, definition.arguments, most, jobs, ray, quiet)
        runner.say(f"{definition.title}, {trials} trials, {runner.slots} at a time")
        runner.say(f"searching {', '.join(searched)}")
        study = Study(searched, seed, folder)
        _search(runner, study, trials)
        candidates = {f"trial {number}": each for number, each in study.best(finalists).items()}
        candidates = {_DEFAULTS: {}} | candidates
        results, steps = _rerun(runner, candidates, fresh, folder)
        scores = {name: Score.of(_scores(runs)) for name, runs in results.items()}
        for name, score in scores.items():
            runner.say(f"{name} on {len(fresh)} fresh seeds: {score}")
        # Whoever gives a space wants settings from it, so there the defaults only serve to compare.
        winner = _winner(results, scores, may_keep_defaults=space is None)
        settings = definition.settings | candidates[winner] | {"steps": steps}
        number = None if winner == _DEFAULTS else int(winner.split()[1])
        return Tuned(settings, scores[winner], scores.get(_DEFAULTS), number, study.study)

    return running.experiment(folder, run_all)


def _search(runner: running.Runner, study: "Study", trials: int) -> None:
    best, failures = -float("inf"), list[tuple[Job, RunResult]]()
    is_sound = bool(study.best(1))
    ended = runner.run(study.jobs(trials), "trials", trials, study.ended, study.should_prune)
    for job, reply in ended:
        result = reply.result
        if reply.refusal and not is_sound:
            raise reply.refusal
        if reply.refusal:
            runner.say(f"{job.name} was refused: {reply.refusal}")
        if result.error and not is_sound:
            # Kept from the study for now, so that a mended env can try them again.
            failures.append((job, result))
            if len(failures) == _FAILURES_AT_FIRST:
                break
            continue
        is_sound = True
        for each in [*failures, (job, result)]:
            study.tell(*each)
        failures.clear()
        if result.score is not None and result.score > best:
            best = result.score
            shown = ", ".join(f"{name}={value}" for name, value in job.settings.items())
            runner.say(f"{job.name} is the best so far, at {rounded(best)}: {shown}")
    if not is_sound:
        raise Error(f"no trial finished; {failures[0][0].name}: {failures[0][1].error}")


def _rerun(
    runner: running.Runner, candidates: dict[str, dict[str, Any]], seeds: range, folder: Path | None
) -> tuple[dict[str, list[RunResult]], int]:
    """The results of each candidate that finished on every seed, and the steps of a run."""
    owners, waiting = {}, []
    for name, settings in candidates.items():
        own = folder and folder / "final" / name.replace(" ", "-")
        for seed in seeds:
            waiting.append(Job(f"{name}, seed {seed}", seed, seed_folder(own, seed), settings))
            owners[waiting[-1].name] = name
    results, steps = collections.defaultdict[str, list[RunResult]](list), 0
    for job, reply in runner.run(waiting, "runs on fresh seeds", len(waiting)):
        steps = reply.steps_asked or steps
        if reply.result.score is not None:
            results[owners[job.name]].append(reply.result)
    return {name: results[name] for name in candidates if len(results[name]) == len(seeds)}, steps


def _winner(
    results: dict[str, list[RunResult]], scores: dict[str, Score], may_keep_defaults: bool
) -> str:
    trials = [name for name in results if name != _DEFAULTS]
    if may_keep_defaults and _DEFAULTS in results:
        # The best of several is ahead by luck alone more often than not, so it takes a margin.
        trials = [name for name in trials if scores[name].is_above(scores[_DEFAULTS])] or [
            _DEFAULTS
        ]
    if not trials:
        raise Error("each of the best trials failed on a fresh seed")
    return max(trials, key=lambda name: _merit(results[name]))


def _scores(runs: list[RunResult]) -> list[float]:
    return [run.score for run in runs if run.score is not None]


def _merit(runs: list[RunResult]) -> tuple[float, float, float]:
    scores = _scores(runs)
    curve = statistics.fmean(map(mean_evaluation, runs))
    return interquartile_mean(scores), statistics.fmean(scores), curve

"""The trials of a search, as an Optuna study that a kill at any moment leaves whole."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import journal
from optuna.trial import TrialState

from rlcore.base import seeding
from rlcore.checkpoints.folder import STUDY
from rlcore.experiments.jobs import (
    MEAN_EVALUATION,
    STAGES,
    Job,
    Progress,
    RunResult,
    mean_evaluation,
)
from rlcore.experiments.search_space import Space, suggest
from rlcore.training.outcome import Outcome

NAME = "rlcore"
# No trial is pruned before this many have finished, or before this many of its stages.
_UNPRUNED_TRIALS, _UNPRUNED_STAGES = 5, 3
_SEED_LIMIT = 2**31


class Study:
    def __init__(self, space: Space, seed: int, folder: Path | None) -> None:
        self._space, self._seed, self._folder = space, seed, folder
        self._storage = _journal(folder / STUDY) if folder else optuna.storages.InMemoryStorage()
        with _quietly():
            self.study = optuna.create_study(
                storage=self._storage,
                study_name=NAME,
                direction="maximize",
                load_if_exists=True,
                pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _UNPRUNED_STAGES),
            )
        # By the trials so far, or a resumed study would draw its first ones again.
        own = seeding.derive(seed, f"sampler after {len(self.study.trials)}") % _SEED_LIMIT
        self.study.sampler = optuna.samplers.TPESampler(seed=own)
        self._going: dict[str, optuna.Trial] = {}
        self._stages: dict[str, int] = {}

    @property
    def ended(self) -> int:
        return sum(trial.state.is_finished() for trial in self.study.get_trials(deepcopy=False))

    def jobs(self, total: int) -> Iterator[Job]:
        """The trials that were cut short, and then new ones until there are `total`."""
        trials, study_id = self.study.trials, self._storage.get_study_id_from_name(NAME)
        for number in [each.number for each in trials if not each.state.is_finished()]:
            known = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
            stages = trials[number].intermediate_values
            yield self._job(optuna.Trial(self.study, known), max(stages, default=0))
        for _ in range(len(trials), total):
            yield self._job(self.study.ask(), 0)

    def should_prune(self, job: Job, progress: Progress) -> bool:
        """Whether its best evaluation is below the median of finished trials' at that stage."""
        trial, stage = self._going[job.name], int(progress.share * STAGES)
        if progress.best is None or stage <= self._stages[job.name]:
            return False
        self._stages[job.name] = stage
        trial.report(progress.best, stage)
        return trial.should_prune()

    def tell(self, job: Job, result: RunResult) -> None:
        trial = self._going.pop(job.name)
        if result.status == "stopped" and job.folder:
            Outcome("pruned", result.steps, result.seconds).write(job.folder)
        states = {"finished": TrialState.COMPLETE, "stopped": TrialState.PRUNED}
        trial.set_user_attr(MEAN_EVALUATION, mean_evaluation(result))
        with _quietly():
            self.study.tell(trial, result.score, states.get(result.status, TrialState.FAIL))

    def best(self, count: int) -> dict[int, dict[str, Any]]:
        """The settings of the trials that scored highest, by number. None is there twice."""
        done = self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        found: dict[int, dict[str, Any]] = {}
        for trial in sorted(
            done, key=lambda t: (t.value, t.user_attrs[MEAN_EVALUATION]), reverse=True
        ):
            settings = suggest(optuna.trial.FixedTrial(trial.params), self._space)
            if len(found) < count and settings not in found.values():
                found[trial.number] = settings
        return found

    def _job(self, trial: optuna.Trial, stage: int) -> Job:
        name, folder = f"trial {trial.number}", self._folder
        self._going[name], self._stages[name] = trial, stage
        seed = seeding.derive(self._seed, name) % _SEED_LIMIT
        folder = folder and folder / f"trial-{trial.number}"
        return Job(name, seed, folder, suggest(trial, self._space))


class _FolderLock(journal.JournalFileOpenLock):
    """The experiment holds its folder. Optuna's own lock is a file, which a kill would leave."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _journal(path: Path) -> optuna.storages.BaseStorage:
    with open(path, "ab+") as file:
        # A full disk or a power cut may have left the last entry half written.
        file.seek(0)
        file.truncate(file.read().rfind(b"\n") + 1)
    return optuna.storages.JournalStorage(
        journal.JournalFileBackend(str(path), _FolderLock(str(path)))
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)

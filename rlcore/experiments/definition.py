"""What defines an experiment: the arguments that its runs share, kept as experiment.json."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from rlcore.base import checks, closures, files, fingerprints
from rlcore.checkpoints import migrations
from rlcore.checkpoints.folder import EXPERIMENT, RECORD, STUDY
from rlcore.configs import CONFIGS, Config
from rlcore.envs.record import difference
from rlcore.envs.resolving import ResolvedEnv
from rlcore.errors import Error
from rlcore.experiments.groups import find_runs
from rlcore.experiments.jobs import MEAN_EVALUATION
from rlcore.presets import preset
from rlcore.training import pools

# The arguments of `train` that say how to run, and those that say what is learned.
_HOW_TO_RUN = {"accept_changes", "callbacks", "device", "loggers", "restarts", "step_timeout"}
_HOW_TO_RUN |= {"tensorboard", "threads", "workers"}
_WHAT_TO_RUN = {"actors", "demos", "env_kwargs", "eval_env", "info_keys", "init", "native", "net"}
_WHAT_TO_RUN |= {"opponent", "steps", "stop_at", "wrappers"}
_OF_TRAIN = _HOW_TO_RUN | _WHAT_TO_RUN


class Definition:
    """`arguments` are for `train`, checked as far as they can be without torch."""

    def __init__(self, learner: Any, env: Any, given: dict[str, Any]) -> None:
        given = {
            name: _absolute(value) if name in ("init", "demos") else value
            for name, value in given.items()
            # The same command always goes on where it was.
            if name != "resume" and not (name in _OF_TRAIN and value is None)
        }
        if isinstance(learner, str) or not hasattr(learner, "Config"):
            learner = learner.lower() if isinstance(learner, str) else learner
            checks.one_of("learner", learner, CONFIGS)
        self.Config: type[Config] = CONFIGS[learner] if isinstance(learner, str) else learner.Config
        source = pools.as_source(env)
        self.arguments = given | {"learner": learner, "env": _absolute(source)}
        if "eval_env" in given:
            self.arguments["eval_env"] = pools.resolved(given["eval_env"])
        self.is_offline = pools.is_dataset(source)
        if self.is_offline and "eval_env" not in given:
            raise ValueError("env is a dataset, so its runs need an eval_env to be scored on")
        self.settings = {name: value for name, value in given.items() if name not in _OF_TRAIN}
        name = getattr(self.arguments["eval_env" if self.is_offline else "env"], "name", "")
        self.title = f"{getattr(learner, '__name__', learner)} on {name}"
        self._preset = preset(learner, name) if isinstance(learner, str) else {}
        self._preset.pop("steps", None)
        self.config({})

    def config(self, settings: dict[str, Any]) -> Config:
        """The learner's config, with these settings too. Raises if they do not fit."""
        return self.Config(**self._preset | self.settings | settings)

    def keep_in(self, folder: Path, own: dict[str, Any], may_change: set[str]) -> None:
        """Write the definition, with `own` beside the arguments, unless the folder has another."""
        if (folder / RECORD).exists():
            raise Error(f"{folder} already holds a single run; choose another folder")
        now, path = self._texts(self.arguments | own), folder / EXPERIMENT
        if path.exists() and (any(folder.glob(f"*/{RECORD}")) or _has_results(folder / STUDY)):
            with files.reading(path):
                content = json.loads(path.read_bytes())
                files.require_version(path, content["version"], migrations.VERSION)
                saved: dict[str, str] = content["arguments"]
            found = [
                difference(name, now.get(name), saved.get(name), "the experiment")
                for name in saved | now
                if name not in may_change and not fingerprints.same(saved.get(name), now.get(name))
            ]
            if "steps" in may_change and "steps" in now:
                _refuse_to_shorten(folder, int(now["steps"]))
            if found and not self.arguments.get("accept_changes"):
                raise ValueError(
                    f"{'; '.join(found)}. Give the same arguments that {folder} began with, no "
                    "more and no fewer, or choose another folder"
                )
            if "steps" in saved and "steps" not in now:
                self.arguments["steps"], now["steps"] = int(saved["steps"]), saved["steps"]
        elif path.exists():
            # No run began, so a study has nothing but trials drawn for the earlier arguments.
            (folder / STUDY).unlink(missing_ok=True)
        with files.replacing(path) as file:
            content = {"version": migrations.VERSION, "arguments": now}
            file.write(json.dumps(content, indent=2).encode() + b"\n")

    def _texts(self, arguments: dict[str, Any]) -> dict[str, str]:
        config, found = dataclasses.asdict(self.config({})), {}
        for name in sorted(arguments.keys() - _HOW_TO_RUN - {"capture"}):
            value = config[name] if name in self.settings else arguments[name]
            if name == "steps":
                value = checks.integer(name, value)
            if hasattr(value, "spec") or hasattr(value, "policy"):
                # A buffer, a policy or a run, which each run's own record checks if it matters.
                value = type(value).__name__
            if isinstance(value, ResolvedEnv):
                found[name], value = value.name, value.sources[0] if value.sources else None
            elif callable(value):
                found[name] = fingerprints.name_of(value)
            else:
                found[name] = fingerprints.shown(str(value) if isinstance(value, Path) else value)
            if callable(value):
                found |= {f"{name}'s {k}": text for k, text in closures.captured(value).items()}
        return found


def _has_results(study: Path) -> bool:
    """A study outlasts its runs' folders, which are large and may have been deleted."""
    return study.exists() and f'"{MEAN_EVALUATION}"'.encode() in study.read_bytes()


def _refuse_to_shorten(folder: Path, steps: int) -> None:
    most = max((run.record.steps for run in find_runs([folder]) if run.record), default=0)
    if steps < most:
        raise ValueError(
            f"steps is {steps}, but runs in {folder} were given {most}; "
            "an experiment can be extended, but not shortened"
        )


def _absolute(value: Any) -> Any:
    """A node of a cluster has another working directory."""
    return files.absolute(value) if isinstance(value, str | os.PathLike) else value

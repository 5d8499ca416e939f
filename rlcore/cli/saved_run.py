"""The arguments that name a saved run, and building its envs again."""

import contextlib
import dataclasses
import pkgutil
import shlex
import sys
from pathlib import Path
from typing import Any, Literal

import tyro

import rlcore
from rlcore.base import checks
from rlcore.cli.common import json_object
from rlcore.collect.evaluation import cut_length
from rlcore.configs import CONFIGS
from rlcore.data.privileged import require_fit
from rlcore.envs import Pool
from rlcore.envs.evaluation_envs import FEW_ENVS, EvaluationEnvs
from rlcore.envs.record import EnvRecord, set_again
from rlcore.envs.resolving import resolve_env
from rlcore.training.pools import open_pool
from rlcore.training.record import NET, RunRecord


def stock_record(run_dir: Path) -> RunRecord:
    """The record of a run whose learner the command line can build."""
    record = RunRecord.read(run_dir)
    if record.learner not in CONFIGS or NET in record.inputs:
        own, name = (record.learner, "learner") if record.learner not in CONFIGS else (NET, NET)
        raise ValueError(
            f"{run_dir} was trained with your own {own}, "
            f"so it can be used only from Python: rlcore.load(path, {name}=...)"
        )
    return record


@dataclasses.dataclass(kw_only=True)
class EnvFlags:
    env_kwargs: str | None = None
    """Keywords for the env, as a JSON object. A saved run uses those that it recorded."""
    wrappers: tuple[str, ...] | None = None
    """Functions or classes from env to env, as module:name, innermost first."""
    workers: int | None = None
    """Processes for Python envs, or threads for native ones; by default the usable cores."""
    accept_changes: tyro.conf.FlagCreatePairsOff[bool] = False
    """Resume or use a saved run although the env or the data differ from those it recorded."""

    def make_options(self) -> dict[str, Any]:
        """The keywords for `make` that were given."""
        kwargs = self.env_kwargs and json_object("--env-kwargs", self.env_kwargs)
        given = {"env_kwargs": kwargs, "wrappers": self.wrappers, "workers": self.workers}
        return {name: value for name, value in given.items() if value is not None}


@dataclasses.dataclass(kw_only=True)
class SavedRun(EnvFlags):
    run_dir: tyro.conf.Positional[Path]
    """The run's folder."""
    env: str | None = None
    """An id, module:factory or C++ file. Needed unless Gymnasium knows the run's env."""

    def source(self, record: RunRecord) -> str:
        """The env to build. A file never decides what is imported, so it can only give an id."""
        if missing := self.missing(record):
            needs, flags = " and ".join(missing), " ".join(missing.values())
            raise ValueError(f"{self.run_dir} needs {needs} passed again: {flags}")
        return self.env or (record.env and record.env.registered_id) or ""

    def missing(self, record: RunRecord) -> dict[str, str]:
        """What must be given again and has not been, with the flag for each."""
        env, found = record.env, {}
        if self.env is None and not (env and env.registered_id):
            named = env and (env.source or (is_importable(env.factory) and env.factory))
            found[f"its env ({env.name})" if env else "an env"] = (
                f"--env {shlex.quote(named or 'ENV')}"
            )
        if env and env.wrappers and self.wrappers is None and not self.accept_changes:
            names = [name if is_importable(name) else "MODULE:NAME" for name in env.wrappers]
            found[f"its wrappers ({', '.join(env.wrappers)})"] = shlex.join(["--wrappers", *names])
        return found


@dataclasses.dataclass(kw_only=True)
class EpisodeFlags(SavedRun):
    which: Literal["best", "last"] = "best"
    """The policy that did best in evaluation, or the one that training ended with."""
    episodes: int = 100
    """How many episodes to play."""
    seed: int = 0
    """The seed of the envs."""
    max_length: int | None = None
    """Steps after which an episode is cut; by default, where the run's evaluations cut it."""

    def cut_at(self, envs: Pool) -> int:
        record = RunRecord.read(self.run_dir)
        given = record.config.get("eval_max_length") if self.max_length is None else self.max_length
        longest = cut_length(envs, record.longest_episode) if given is None else given
        return checks.integer("--max-length", longest)

    def open(self, stack: contextlib.ExitStack, most: int) -> tuple[Any, EvaluationEnvs]:
        """The run's policy, and its envs as they were at its end: `most`, if all are alike."""
        record = stock_record(self.run_dir)
        saved, env, options = record.env, self.source(record), self.make_options()
        count = (saved and saved.num_envs) or min(most, FEW_ENVS)
        pool = open_pool(stack, resolve_env(env), count, options, saved, record.seed)
        policy = rlcore.load(self.run_dir, which=self.which)
        if not pool.agents:
            require_fit(policy.spec, policy.settings.get("critic_only", ()), pool.spec, "the env")
        if saved:
            found = saved.differences(EnvRecord.of(pool))
            typed = options.get("env_kwargs", {})
            lost = set_again(pool, [a for a in saved.last_attributes or () if a.name not in typed])
            self._judge(found + [f"the attribute {name!r} could not be kept" for name in lost])
        envs = EvaluationEnvs(pool)
        envs.refresh()
        return policy, envs

    def _judge(self, differences: list[str]) -> None:
        # Keywords that were typed are meant, and change nothing that is stored.
        typed = "env_kwargs[" if self.env_kwargs else "\0"
        if not self.accept_changes and any(typed not in each for each in differences):
            raise ValueError(
                f"{'; '.join(differences)}. Give the run's own with --env, --env-kwargs or "
                "--wrappers, or pass --accept-changes"
            )
        if differences:
            print(f"not the run's env: {'; '.join(differences)}", file=sys.stderr)


def is_importable(name: str) -> bool:
    return ":" in name and not set(name) & set("<(")


def named_opponent(name: str | None) -> Any:
    """The function that module:function names, or else "random" or a run's folder as it is."""
    if name is None or ":" not in name or Path(name).exists():
        return name
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"unknown opponent {name!r}: {error}") from error

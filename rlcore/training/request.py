"""Settles what a run is, from its arguments, its preset and what its folder already holds."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlcore import checkpoint, checks, plain, ranks, runs, seeding
from rlcore.envs import Pool
from rlcore.envs.making import name_of
from rlcore.files import PathLike
from rlcore.learners import LEARNERS, Learner
from rlcore.presets import preset
from rlcore.replay import ReplayBuffer

_DEFAULT_STEPS = 1_000_000
# Short enough to type again.
_SEED_LIMIT = 2**31
# These say how to run on this hardware, not what the run is.
_MAY_CHANGE_ON_RESUMING = ("capture", "bf16")
_ONLY_ONLINE = {"alpha", "beta", "demo_ratio", "pretrain_updates"}


class Request:
    def __init__(
        self,
        learner: str | type[Learner],
        env: Any,
        eval_env: Any,
        settings: dict[str, Any],
        steps: int | None,
        seed: int | None,
        stop_at: float | None,
        threads: int | None,
        tensorboard: bool,
        actors: int | None,
        on_ray: bool,
    ) -> None:
        if not (isinstance(learner, type) and issubclass(learner, Learner)):
            checks.one_of("learner", learner, LEARNERS)
            learner = LEARNERS[learner]
        self.kind, self._settings = learner, settings
        self._learner = checkpoint.learner_name(learner)
        self._given: dict[str, Any] = {
            "steps": None if steps is None else checks.integer("steps", steps),
            "seed": None if seed is None else checks.count("seed", seed),
            "stop_at": None if stop_at is None else checks.number("stop_at", stop_at, -math.inf),
            "threads": None if threads is None else checks.integer("threads", threads),
            "tensorboard": checks.flag("tensorboard", tensorboard) or None,
            "actors": None if actors is None else checks.count("actors", actors),
        }
        self._on_ray = on_ray
        offline = isinstance(env, ReplayBuffer)
        tuned = preset(self._learner, name_of(eval_env if offline else env))
        self._online = not {"rollouts", "replay"}.isdisjoint(learner.learns_from())
        if offline and self._online:
            # Those count an env's steps, of which each is trained on many times.
            tuned = {name: tuned[name] for name in tuned if name not in ("steps", "lr_steps")}
        self._has_preset = bool(tuned)
        self._defaults: dict[str, Any] = {
            "steps": tuned.pop("steps", _DEFAULT_STEPS),
            "seed": ranks.gathered(seeding.derive(None, "run") % _SEED_LIMIT)[0],
            "stop_at": None,
            "threads": None,
            "tensorboard": False,
            "actors": 0,
        }
        self.config = learner.Config(**tuned | settings)
        self._saved: runs.RunRecord | None = None

    @property
    def seed(self) -> int:
        return int(self._option("seed"))

    @property
    def own_seed(self) -> int:
        """This rank's. The first has the run's."""
        return seeding.derive(self.seed, f"rank {ranks.rank()}") if ranks.rank() else self.seed

    @property
    def threads(self) -> Any:
        return self._option("threads")

    def claim(
        self, stack: contextlib.ExitStack, run_dir: PathLike | None, resume: bool
    ) -> Path | None:
        """Lock the run's folder and, if a run is to be resumed from it, take over its settings."""
        if run_dir is None:
            if resume:
                raise ValueError("resume is True, but there is no run_dir to resume from")
            return None
        folder, saved = Path(run_dir).resolve(), None
        if ranks.rank() == 0:
            stack.enter_context(runs.locked(run_dir))
            if resume and (folder / runs.RECORD).exists():
                saved = runs.RunRecord.read(folder)
            else:
                runs.refuse_to_overwrite(folder)
        self._saved = saved = ranks.gathered(saved)[0]
        if saved is None:
            return folder
        _require_same("the learner", self._learner, saved.learner)
        self._defaults = {name: getattr(saved, name) for name in self._defaults}
        _require_same("seed", self.seed, saved.seed)
        _require_same("actors", self._option("actors"), saved.actors)
        _require_same("the number of ranks", ranks.count(), saved.ranks)
        if self._on_ray != saved.on_ray:
            advice = "on Ray; pass ray= or --ray again" if saved.on_ray else "without Ray"
            raise ValueError(f"the run being resumed was started {advice}")
        changed = {n: self._settings[n] for n in _MAY_CHANGE_ON_RESUMING if n in self._settings}
        earlier = self.kind.Config(**saved.config | changed)
        for name in self._settings:
            _require_same(name, getattr(self.config, name), getattr(earlier, name))
        self.config = earlier
        return folder

    def resolve(self, source: Pool | ReplayBuffer, eval_envs: Pool | None) -> runs.RunRecord:
        """The run's record, now that it is known what it trains on."""
        offline = isinstance(source, ReplayBuffer)
        if self._saved and self._saved.offline != offline:
            kinds = ("an env", "a dataset")
            raise ValueError(
                f"the run being resumed trains on {kinds[not offline]}, not on {kinds[offline]}"
            )
        self._settle_actors(offline)
        if not offline and not self._online:
            raise ValueError(
                f"{self.kind.__name__} learns from a dataset; "
                "pass a ReplayBuffer as env, or on the command line --data"
            )
        named = source if isinstance(source, Pool) else eval_envs
        name, env_source, kwargs = named._origin if named else ("a dataset", None, None)
        if isinstance(source, Pool):
            if self._saved:
                _require_same("num_envs", source.num_envs, self.config.num_envs)
            elif self._settings.get("num_envs", source.num_envs) != source.num_envs:
                raise ValueError(
                    f"num_envs is {self.config.num_envs}, but env has {source.num_envs}"
                )
            self.config = dataclasses.replace(self.config, num_envs=source.num_envs)
        elif "datasets" not in self.kind.learns_from():
            raise ValueError(
                f"{self.kind.__name__} learns from its own {self.kind.learns_from()[0]}, "
                "so it cannot train on a dataset"
            )
        elif source.gamma != self.config.gamma:
            raise ValueError(
                f"the buffer's gamma is {source.gamma}, but the learner's is {self.config.gamma}"
            )
        else:
            self._refuse_what_a_dataset_ignores(source)
            if self._saved and self._saved.dataset_steps is not None:
                _require_same("the dataset's length", len(source), self._saved.dataset_steps)
        if not _is_json(kwargs := dict(kwargs or {})):
            env_source, kwargs = None, {}
        if self._saved:
            plain.to_spec(self._saved.spec).require_same_spaces(source.spec, "env")
            if env_source and self._saved.env_source:
                _require_same("the env", (name, kwargs), (self._saved.env, self._saved.env_kwargs))
        options = {option: self._option(option) for option in self._defaults}
        config = dataclasses.asdict(self.config)
        return runs.RunRecord(
            self._learner,
            name,
            env_source,
            kwargs,
            plain.from_spec(source.spec),
            offline,
            config,
            **options,
            on_ray=self._on_ray,
            ranks=ranks.count(),
            dataset_steps=len(source) if isinstance(source, ReplayBuffer) else None,
        )

    @property
    def settings_applied(self) -> str:
        if self._saved:
            return "its saved settings"
        return "its preset" if self._has_preset else "no preset"

    def _refuse_what_a_dataset_ignores(self, data: ReplayBuffer) -> None:
        for name in self._settings.keys() & _ONLY_ONLINE:
            raise ValueError(f"{name} has no effect on a dataset, which is read in shuffled epochs")
        if not data.sequences and self._settings.get("n_step", data.n_step) != data.n_step:
            raise ValueError(
                f"n_step is {self._settings['n_step']}, but the buffer's is {data.n_step}"
            )

    def _settle_actors(self, offline: bool) -> None:
        if not self._option("actors"):
            if self._on_ray:
                raise ValueError("ray is given, but not how many actors to run on it")
            return
        if offline or ranks.count() > 1:
            beside = "a dataset" if offline else "several ranks"
            raise ValueError(f"actors cannot be combined with {beside}")
        if hasattr(self.config, "vtrace"):
            self.config = dataclasses.replace(self.config, vtrace=True)

    def _option(self, name: str) -> Any:
        return self._defaults[name] if self._given[name] is None else self._given[name]


@dataclasses.dataclass
class WriteRecord:
    """A stage that writes run.json once any checkpoint has been accepted, and not for a refusal."""

    record: runs.RunRecord
    folder: Path

    def __call__(self, ctx: object) -> None:
        pass

    @contextlib.contextmanager
    def running(self, ctx: object, stages: object) -> Iterator[None]:
        self.record.write(self.folder)
        yield


def _require_same(name: str, now: Any, saved: Any) -> None:
    if now != saved:
        raise ValueError(f"{name} is {now!r}, but the run being resumed has {saved!r}")


def _is_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(value, allow_nan=False)) == value)
    except (TypeError, ValueError):
        return False

"""Settles a run's settings from its arguments, its preset and the record that it resumes."""

import dataclasses
import math
from typing import Any

from rlcore.base import checks, seeding
from rlcore.checkpoints.policies import learner_name
from rlcore.compute import ranks
from rlcore.configs import Config, OffPolicyConfig
from rlcore.learners import LEARNERS, Learner
from rlcore.presets import preset
from rlcore.replay import ReplayBuffer
from rlcore.training.record import RunRecord
from rlcore.training.warm_start import WarmStart

_DEFAULT_STEPS = 1_000_000
# Short enough to type again.
_SEED_LIMIT = 2**31
# These say how to run on this hardware or how to judge, not what is learned.
_MAY_CHANGE_ON_RESUMING = ("capture", "bf16", "eval_max_length")
_ONLY_ONLINE = {"alpha", "priority_exponent", "beta", "demo_ratio", "pretrain_updates"}
_IN_ENV_STEPS = ("steps", "lr_steps", "lr_half_steps")
_SETTLED = ("hindsight", "demo_ratio", "self_play")
_DEFAULT_DEMO_RATIO = 0.25
# The later actions of a relabelled window were chosen for another goal, and the goals within
# reach widen only slowly.
_HINDSIGHT_N_STEP, _HINDSIGHT_LR_HALF_STEPS = 3, 100_000


def learner_class(learner: str | type[Learner]) -> type[Learner]:
    if isinstance(learner, type) and issubclass(learner, Learner):
        return learner
    name = learner.lower() if isinstance(learner, str) else learner
    checks.one_of("learner", name, LEARNERS)
    return LEARNERS[name]


def checked_options(**given: Any) -> dict[str, Any]:
    """The arguments of `train` that a record keeps and that were given, checked."""
    check = {
        "steps": checks.integer,
        "seed": checks.count,
        "stop_at": lambda name, value: checks.number(name, value, -math.inf),
        "threads": checks.integer,
        "tensorboard": checks.flag,
        "actors": checks.count,
    }
    return {name: check[name](name, value) for name, value in given.items() if value is not None}


class RunConfig:
    """`config` has the learner's settings, and `options` those of the run itself."""

    def __init__(
        self,
        kind: type[Learner],
        env_name: str,
        offline: bool,
        settings: dict[str, Any],
        options: dict[str, Any],
        saved: RunRecord | None,
        start: WarmStart | None,
    ) -> None:
        """`settings` override those that `start` gives, which override the preset."""
        # None leaves these to the run, whose record then has what it chose.
        unset = {name for name in _SETTLED if settings.get(name) is None}
        settings = {name: value for name, value in settings.items() if name not in unset}
        self._kind, self._given, self._saved = kind, settings, saved
        online = not {"rollouts", "replay"}.isdisjoint(kind.learns_from())
        tuned = preset(learner_name(kind), env_name)
        if offline and online:
            # Those count an env's steps, of which each is trained on many times.
            tuned = {name: tuned[name] for name in tuned if name not in _IN_ENV_STEPS}
        self.origin = "its saved settings" if saved else "its preset" if tuned else "no preset"
        defaults = {
            "steps": tuned.pop("steps", _DEFAULT_STEPS),
            "seed": ranks.gathered(seeding.derive(None, "run") % _SEED_LIMIT)[0],
            "stop_at": None,
            "threads": None,
            "tensorboard": False,
            "actors": 0,
            "on_ray": False,
        }
        if saved:
            defaults = {name: getattr(saved, name) for name in defaults}
        self.options: dict[str, Any] = defaults | options | {"ranks": ranks.count()}
        if saved:
            self._require_same_run(saved, offline)
        self._inherited = inherited = start.settings(kind, tuned | settings) if start else {}
        self.config: Config = (
            self._resumed(saved) if saved else kind.Config(**tuned | inherited | settings)
        )
        self._settle_actors(offline)
        if not (offline or online):
            raise ValueError(
                f"{kind.__name__} learns from a dataset; "
                "pass a ReplayBuffer as env, or on the command line --data"
            )
        if offline and "datasets" not in kind.learns_from():
            raise ValueError(
                f"{kind.__name__} learns from its own {kind.learns_from()[0]}, "
                "so it cannot train on a dataset"
            )

    @property
    def own_seed(self) -> int:
        """This rank's seed. The first rank has the run's."""
        seed: int = self.options["seed"]
        return seeding.derive(seed, f"rank {ranks.rank()}") if ranks.rank() else seed

    def is_free(self, name: str) -> bool:
        """Whether a setting is the run's to choose."""
        return not self._saved and name not in self._given and name not in self._inherited

    def adopt_num_envs(self, count: int) -> None:
        """Take the size of a pool, a list or a vector env, which has one of its own."""
        if self._saved:
            _require_same("num_envs", count, self.config.num_envs)
        elif self._given.get("num_envs", count) != count:
            raise ValueError(f"num_envs is {self.config.num_envs}, but env has {count}")
        self.config = dataclasses.replace(self.config, num_envs=count)

    def settle_replay(self, goals: int, has_demos: bool) -> None:
        """Fix a replay learner's `hindsight`, and the settings that were left to follow it."""
        if isinstance(config := self.config, OffPolicyConfig):
            ratio = (
                _DEFAULT_DEMO_RATIO * has_demos if config.demo_ratio is None else config.demo_ratio
            )
            self.config = dataclasses.replace(config, hindsight=goals, demo_ratio=ratio)
            if goals and not self._saved:
                suited = {
                    "n_step": min(config.n_step, _HINDSIGHT_N_STEP),
                    "lr_half_steps": max(config.lr_half_steps, _HINDSIGHT_LR_HALF_STEPS),
                }
                left: Any = {name: suited[name] for name in suited.keys() - self._given.keys()}
                self.config = dataclasses.replace(self.config, **left)

    def require_fit(self, data: ReplayBuffer) -> None:
        """Refuse the settings that training on this dataset would not honour."""
        if data.gamma != self.config.gamma:
            raise ValueError(
                f"the buffer's gamma is {data.gamma}, but the learner's is {self.config.gamma}"
            )
        for name in self._given.keys() & _ONLY_ONLINE:
            raise ValueError(f"{name} has no effect on a dataset, which is read in shuffled epochs")
        if not data.sequences and self._given.get("n_step", data.n_step) != data.n_step:
            raise ValueError(
                f"n_step is {self._given['n_step']}, but the buffer's is {data.n_step}"
            )

    def _require_same_run(self, saved: RunRecord, offline: bool) -> None:
        _require_same("the learner", learner_name(self._kind), saved.learner)
        _require_same("seed", self.options["seed"], saved.seed)
        _require_same("actors", self.options["actors"], saved.actors)
        _require_same("the number of ranks", ranks.count(), saved.ranks)
        if self.options["on_ray"] != saved.on_ray:
            advice = "on Ray; pass ray= or --ray again" if saved.on_ray else "without Ray"
            raise ValueError(f"the run being resumed was started {advice}")
        if saved.offline != offline:
            kinds = ("an env", "a dataset")
            raise ValueError(
                f"the run being resumed trains on {kinds[not offline]}, not on {kinds[offline]}"
            )

    def _resumed(self, saved: RunRecord) -> Config:
        earlier = self._kind.Config(**saved.config)
        config = self._kind.Config(**saved.config | self._given)
        for name in self._given:
            if name not in _MAY_CHANGE_ON_RESUMING:
                _require_same(name, getattr(config, name), getattr(earlier, name))
        return config

    def _settle_actors(self, offline: bool) -> None:
        if not self.options["actors"]:
            if self.options["on_ray"]:
                raise ValueError("ray is given, but not how many actors to run on it")
            return
        if offline or ranks.count() > 1:
            beside = "a dataset" if offline else "several ranks"
            raise ValueError(f"actors cannot be combined with {beside}")
        if self._given.get("vtrace") is False:
            raise ValueError(
                "vtrace is False, but actors need it: their policies lag the learner's"
            )
        if hasattr(self.config, "vtrace"):
            self.config = dataclasses.replace(self.config, vtrace=True)  # type: ignore[call-arg]


def _require_same(name: str, now: Any, saved: Any) -> None:
    if now != saved:
        raise ValueError(f"{name} is {now!r}, but the run being resumed has {saved!r}")

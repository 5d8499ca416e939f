"""The record of a run: one value with all that defines it, kept as run.json."""

import dataclasses
import json
from typing import Any

from rlcore.base import files, fingerprints
from rlcore.checkpoints import migrations
from rlcore.checkpoints.folder import RECORD, a_run_inside
from rlcore.envs.record import EnvRecord, difference
from rlcore.errors import Error

DATASET, DEMOS, NET, INIT, OPPONENT = "the dataset", "demos", "net", "init", "opponent"


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunRecord:
    learner: str
    env: EnvRecord | None
    """The env that the run collects from or, on a dataset, is evaluated on."""
    eval_env: EnvRecord | None = None
    """The env that the run is evaluated on, where that is not more of `env`."""
    spec: dict[str, Any]
    offline: bool
    config: dict[str, Any]
    inputs: dict[str, str] = dataclasses.field(default_factory=dict)
    """A name or hash for each of the dataset, demonstrations, encoder and first weights."""
    inputs_complete: bool = True
    """Whether `inputs` and `eval_env` are known, as they are not for an earlier format."""
    changes: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    """The differences that were accepted on resuming, each with the step that it dates from."""
    longest_episode: int = 0
    """The longest episode that ended in training, which says where evaluation may cut one."""
    seed: int
    steps: int
    stop_at: float | None
    threads: int | None
    tensorboard: bool
    device: str = "cpu"
    actors: int = 0
    on_ray: bool = False
    ranks: int = 1

    def write(self, folder: files.PathLike) -> None:
        content: dict[str, Any] = {"version": migrations.VERSION} | dataclasses.asdict(self)
        details = content["env"]
        content["env"] = details.pop("name") if details else self.env_name
        content["env_kwargs"] = details["options"].pop("env_kwargs", {}) if details else {}
        text = json.dumps(content | {"env_details": details}, indent=2, allow_nan=False)
        with files.replacing(files.absolute(folder) / RECORD) as file:
            file.write(text.encode() + b"\n")

    @classmethod
    def read(cls, folder: files.PathLike) -> "RunRecord":
        path = files.absolute(folder) / RECORD
        if not path.is_file():
            raise Error(f"{folder} holds no run: it has no {RECORD}{a_run_inside(path.parent)}")
        with files.reading(path):
            content = json.loads(path.read_bytes())
            content = migrations.migrated(path, "record", content.pop("version"), content)
            details, name, kwargs = (content.pop(k) for k in ("env_details", "env", "env_kwargs"))
            if details:
                details |= {"name": name, "options": details["options"] | {"env_kwargs": kwargs}}
            envs = {"env": details, "eval_env": content.get("eval_env")}
            envs = {key: EnvRecord.from_json(each) if each else None for key, each in envs.items()}
            return cls(**content | envs)

    def differences(self, now: "RunRecord") -> list[str]:
        """How the envs and data of `now` differ from this run's, in words."""
        found = []
        names = {"eval_env": self.eval_env, "env": self.env}
        for name, saved in names.items():
            given: EnvRecord | None = getattr(now, name)
            label = "eval_env" if self.offline else name
            if saved and given:
                prefix = "in eval_env, " if label == "eval_env" else ""
                found += [prefix + each for each in saved.differences(given)]
            elif (saved or given) and self.inputs_complete:
                is_now, was = (each.name if each else None for each in (given, saved))
                found.append(difference(label, is_now, was))
        for name in self.inputs | now.inputs if self.inputs_complete else self.inputs:
            before, after = self.inputs.get(name), now.inputs.get(name)
            # The first weights matter no more, and an edit may change what a function reads.
            moot = name == INIT or (name.startswith(f"{NET}'s") and None in (before, after))
            if not (moot or fingerprints.same(before, after)):
                found.append(difference(name, after, before))
        return found

    @property
    def env_name(self) -> str:
        return self.env.name if self.env else "a dataset"

    @property
    def settings(self) -> dict[str, str]:
        """All that tells this run from another, apart from its seed, length and hardware."""
        found = {name: str(value) for name, value in self.config.items() if name != "capture"}
        found |= self.inputs | {"actors": str(self.actors), "ranks": str(self.ranks)}
        found |= self.env.settings if self.env else {}
        if self.eval_env:
            found["eval_env"] = self.eval_env.name
            found |= {f"eval {name}": text for name, text in self.eval_env.settings.items()}
        if self.changes:
            found["changed at"] = ", ".join(str(change["steps"]) for change in self.changes)
        # A factory that is given the seed is no other setting for that.
        return {name: text for name, text in found.items() if not name.endswith("seed")}

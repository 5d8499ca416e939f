"""Saved policies."""

import dataclasses
import json
from pathlib import Path
from typing import Any, Literal

import torch

from rlcore.base import checks, files
from rlcore.checkpoints import serialization
from rlcore.checkpoints.folder import POLICY, numbered
from rlcore.checkpoints.store import CheckpointStore
from rlcore.data import as_json
from rlcore.learners import LEARNERS, Learner
from rlcore.nets.encoders import EncoderFactory
from rlcore.policies import NetworkPolicy


@dataclasses.dataclass(frozen=True, eq=False)
class Best:
    """The weights that have done best so far."""

    weights: dict[str, Any]
    score: float | None
    conditions: str | None
    """Stands for all that the score depends on but the weights. Scores compete if it is equal."""


def learner_name(kind: type[Learner]) -> str:
    names = [name for name, stock in LEARNERS.items() if stock is kind]
    return names[0] if names else f"class {kind.__name__}"


def save(learner: Learner, path: files.PathLike, best: Best | None = None) -> None:
    """Write `best`, or else the policy as it is now, with all that `load` needs to rebuild it."""
    if best is None:
        serialization.require_finite(learner.policy, f"after update {learner.updates}")
    content = {
        "learner": learner_name(type(learner)),
        "config": dataclasses.asdict(learner.config),
        "spec": json.dumps(as_json.from_spec(learner.spec)),
        "own_net": learner.own_net,
        "weights": best.weights if best else dict(learner.policy.state_dict()),
        "evaluation": best and {"score": best.score, "conditions": best.conditions},
    }
    data, _ = serialization.serialize("policy", content)
    with files.replacing(path) as file:
        file.write(data)


def saved_best(path: Path) -> Best | None:
    """What the file holds, if a scoring chose it."""
    saved = serialization.read(path, "policy")
    return Best(saved["weights"], **saved["evaluation"]) if saved["evaluation"] else None


def needs_masks(path: Path) -> bool:
    return "needs_mask" in serialization.read(path, "policy")["weights"]["_extra_state"]


def file_of(path: files.PathLike) -> Path:
    """The policy's file, from its name or its run's folder."""
    given = Path(path).expanduser()
    file = given / POLICY if given.is_dir() else given
    if not file.is_file():
        raise FileNotFoundError(f"there is no saved policy at {file}")
    return file


def last_learner_state(folder: files.PathLike) -> dict[str, Any]:
    """The learner's state dict in a run's newest checkpoint, or nothing if there is none."""
    path = files.absolute(folder)
    state = CheckpointStore(path).newest() if numbered(path) else None
    return state["stages"].get("Learn", {}).get("learner", {}) if state else {}


def load(
    path: files.PathLike,
    *,
    which: Literal["best", "last"] = "best",
    net: EncoderFactory | None = None,
    learner: type[Learner] | None = None,
    device: str | torch.device = "cpu",
) -> NetworkPolicy:
    """The best policy of the run in the folder `path`, or the one in that file.

    With `which="last"` it is the policy of the run's newest checkpoint. Nothing that a file names
    is imported: a run that had your own `net` or `learner` class needs it passed again.
    """
    checks.one_of("which", which, ("best", "last"))
    file = file_of(path)
    saved = serialization.read(file, "policy")
    if which == "last":
        if not (state := last_learner_state(path)):
            raise ValueError(f"which is 'last', but {path} is not a run's folder with a checkpoint")
        own = {name: value for name, value in state.items() if name.startswith("policy.")}
        saved["weights"] = {name.removeprefix("policy."): value for name, value in own.items()}
    with files.reading(file):
        name, own_net = saved["learner"], saved["own_net"]
        spec = as_json.to_spec(json.loads(saved["spec"]))
    kind = learner or LEARNERS.get(name)
    if kind is None:
        raise ValueError(f"{file} was trained with your own {name}; pass it again as learner=")
    if own_net != (net is not None):
        advice = "your own encoder; pass its factory again as net=" if own_net else "no net="
        raise ValueError(f"{file} was trained with {advice}")
    policy = kind(spec, kind.Config(**saved["config"]), net=net, device=device).policy
    try:
        policy.load_state_dict(saved["weights"])
    except RuntimeError as error:
        raise ValueError(f"the weights in {file} do not fit this net: {error}") from error
    return policy

"""Saved policies."""

import dataclasses
import json
from pathlib import Path
from typing import Any, Literal

import torch

from rlcore.base import checks, files
from rlcore.checkpoints import serialization
from rlcore.checkpoints.folder import POLICY, a_run_inside, numbered
from rlcore.checkpoints.store import CheckpointStore
from rlcore.data import as_json
from rlcore.learners import LEARNERS, Learner
from rlcore.learners.per_agent import AgentLearners, each_learner
from rlcore.nets.encoders import EncoderFactory
from rlcore.policies import NetworkPolicy
from rlcore.policies.per_agent import AgentPolicies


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
    first = each_learner(learner)[0]
    if best is None:
        serialization.require_finite(learner.policy, f"after update {first.updates}")
    content = {
        "learner": learner_name(type(first)),
        "config": dataclasses.asdict(learner.config),
        "spec": _spec_text(first),
        "own_net": first.own_net,
        "weights": best.weights if best else dict(learner.policy.state_dict()),
        "evaluation": best and {"score": best.score, "conditions": best.conditions},
    }
    if isinstance(learner, AgentLearners):
        specs = {name: _spec_text(each) for name, each in learner.by_name.items()}
        content |= {"specs": specs, "agents": learner.policy.names}
    data, _ = serialization.serialize("policy", content)
    with files.replacing(path) as file:
        file.write(data)


def _spec_text(learner: Learner) -> str:
    return json.dumps(as_json.from_spec(learner.spec))


def learn_stage(position: int) -> str:
    """The name under which a checkpoint has the learner of a run's first or a later policy."""
    return f"Learn {position + 1}" if position else "Learn"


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
        raise FileNotFoundError(f"there is no saved policy at {file}{a_run_inside(given)}")
    return file


def last_learner_state(folder: files.PathLike, position: int = 0) -> dict[str, Any]:
    """The learner's state dict in a run's newest checkpoint, or nothing if there is none."""
    path = files.absolute(folder)
    state = CheckpointStore(path).newest() if numbered(path) else None
    return state["stages"].get(learn_stage(position), {}).get("learner", {}) if state else {}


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
    with files.reading(file):
        name, own_net, several = saved["learner"], saved["own_net"], "specs" in saved
        texts = saved["specs"] if several else {"": saved["spec"]}
        specs = {key: as_json.to_spec(json.loads(text)) for key, text in texts.items()}
    if which == "last":
        saved["weights"] = {}
        for at in range(len(specs)):
            if not (state := last_learner_state(path, at)):
                raise ValueError(
                    f"which is 'last', but {path} is not a run's folder with a checkpoint"
                )
            prefix, own = f"parts.{at}." * several, (k for k in state if k.startswith("policy."))
            saved["weights"] |= {prefix + key.removeprefix("policy."): state[key] for key in own}
    kind = learner or LEARNERS.get(name)
    if kind is None:
        raise ValueError(f"{file} was trained with your own {name}; pass it again as learner=")
    if own_net != (net is not None):
        advice = "your own encoder; pass its factory again as net=" if own_net else "no net="
        raise ValueError(f"{file} was trained with {advice}")
    config = kind.Config(**saved["config"])
    built = {key: kind(spec, config, net=net, device=device).policy for key, spec in specs.items()}
    policy: Any = AgentPolicies(built, saved["agents"]) if several else built[""]
    try:
        policy.load_state_dict(saved["weights"])
    except RuntimeError as error:
        raise ValueError(f"the weights in {file} do not fit this net: {error}") from error
    return policy  # type: ignore[no-any-return]

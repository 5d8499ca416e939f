"""Brings what an earlier release stored up to the present format. docs/formats.md has both."""

import json
from collections.abc import Callable
from typing import Any

from rlcore.base import files, fingerprints
from rlcore.data import as_json
from rlcore.data.actions import continuous_size

VERSION = 2
"""The format version of run records, checkpoints and policies."""

Content = dict[str, Any]


def migrated(path: files.PathLike, kind: str, version: int, content: Content) -> Content:
    """The content of a "record", "checkpoint" or "policy" of any version, as of the newest."""
    files.require_version(path, version, VERSION)
    for older in range(version, VERSION):
        content = _STEPS[older][kind](content)
    return content


def _config_1(content: Content) -> Content:
    """Settings that are new get the values with which a learner is as it was.

    Each kind is known by a setting of its own, since a user's subclass has another name.
    """
    config, new = content["config"], dict[str, Any](plain_spaces=True, layer_norm=False)
    if "hold_ratio" in config:
        new |= {"hindsight": 0, "demo_ratio": 0.0}
    if "initial_temperature" in config:
        config["priority_exponent"] = config.pop("alpha")
        new |= {"policy_delay": 1}
    if config.keys() & {"initial_temperature", "target_noise"}:
        new |= {"critic": "plain"}
    if config.keys() & {"initial_temperature", "target_noise", "target_period", "expectile"}:
        new |= {"normalize_reward": False}
    if config.keys() & {"initial_temperature", "target_noise", "target_period", "clip"}:
        new |= {"noise_hold": 1}
    config = new | config
    if config.get("target_entropy", 0) is None:
        spec = json.loads(content["spec"]) if isinstance(content["spec"], str) else content["spec"]
        config["target_entropy"] = -float(continuous_size(as_json.to_spec(spec).action_space))
    return content | {"config": config}


def _widen_variances_1(weights: dict[str, Any]) -> None:
    """Version 1 added this floor as it scaled, and its networks have learned with it."""
    for name, value in weights.items():
        if name.endswith(".variance"):
            weights[name] = value + 1e-8


def _record_1(content: Content) -> Content:
    """Version 1 kept an env's keywords only if text could build it, and no attributes."""
    source, kwargs = content.pop("env_source"), content["env_kwargs"]
    arguments = {f"env_kwargs[{key!r}]": fingerprints.shown(kwargs[key]) for key in kwargs}
    named = content["env"] != "a dataset"
    content["env_details"] = named and {
        "source": source,
        "options": {},
        "num_envs": None,
        "arguments": {"env": content["env"], **arguments} if source else None,
        "captured": {},
        "built": {},
        "attributes": None,
        "last_attributes": None,
    }
    steps = content.pop("dataset_steps", None)
    content["inputs"] = {} if steps is None else {"the dataset's length": str(steps)}
    return _config_1(content) | {"inputs_complete": False}


def _policy_1(content: Content) -> Content:
    """A version 1 policy has no score, so it is scored again before anything replaces it."""
    _widen_variances_1(content["weights"])
    return _config_1(content) | {"evaluation": {"score": None, "conditions": None}}


def _checkpoint_1(content: Content) -> Content:
    """A version 1 checkpoint has no number to tell it from a copy by, and so is never removed."""
    for state in content["stages"].values():
        keys = state.keys() if isinstance(state, dict) else set()
        for name in keys & {"learner", "weights"}:
            _widen_variances_1(state[name] or {})
        if "collector" in keys:
            state["collector"]["random_episodes"] = 0
        if keys >= {"due", "scored_at", "best", "weights"}:
            state["scoring"] = None, None
        if keys >= {"returns", "records"}:
            state["returns"] = [(total, 1) for total in state["returns"]]
            state.setdefault("exploration", {})
    return content | {"number": None, "replaces": {}}


_STEPS: dict[int, dict[str, Callable[[Content], Content]]] = {
    1: {"record": _record_1, "checkpoint": _checkpoint_1, "policy": _policy_1}
}

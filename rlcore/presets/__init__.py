"""Settings that have been tuned for an env, kept in one TOML file per learner."""

import tomllib
from importlib import resources
from typing import Any


def preset(learner: str, env: str) -> dict[str, Any]:
    """`steps` and Config fields for that learner on that env id; empty if there are none."""
    file = resources.files(__name__) / f"{learner}.toml"
    tuned = tomllib.loads(file.read_text("utf-8")) if file.is_file() else {}
    return tuned.get(env.rpartition(":")[2], {})  # type: ignore[no-any-return]

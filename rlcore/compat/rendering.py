"""How a pool's envs render, which both adapters must declare up front."""

from typing import Any

from rlcore.envs import Pool
from rlcore.errors import EnvError, Error


def render_settings(envs: Pool) -> tuple[str | None, dict[str, Any]]:
    """The first env's render mode and metadata."""
    try:
        return envs.get_attr("render_mode", [0])[0], dict(envs.get_attr("metadata", [0])[0])
    except EnvError:
        raise
    except Error:
        # The envs inside some vector envs cannot be reached, and so cannot be rendered.
        return None, {}

"""The stage that has a policy meet its earlier selves."""

import copy
from typing import Any

from torch import nn

from rlcore.base import seeding
from rlcore.loop.context import Context

_MOST_KEPT, _FIRST_GAP, _STEPS_PER_OPPONENT = 16, 4096, 1024


class SelfPlay:
    """Keeps earlier weights of `policy`, spread evenly over the run, and gives `opponent` one of
    them at a time. A policy that met only itself could forget how to beat what it has outgrown."""

    def __init__(self, policy: nn.Module, seed: int) -> None:
        self._policy, self._seed = policy, seed
        self.opponent = copy.deepcopy(policy)
        self._state: dict[str, Any] = {"kept": [], "gap": _FIRST_GAP}
        self._change_at = 0

    def __call__(self, ctx: Context) -> None:
        state = self._state
        if ctx.steps >= len(state["kept"]) * state["gap"]:
            # Without the state of its noise, which the opponent would then repeat.
            weights = self._policy.state_dict().items()
            state["kept"].append({k: v.clone() for k, v in weights if "_extra_state" not in k})
            if len(state["kept"]) > _MOST_KEPT:
                state["kept"], state["gap"] = state["kept"][::2], 2 * state["gap"]
        if ctx.steps >= self._change_at:
            chosen = seeding.derive(self._seed, f"opponent at {ctx.steps}") % len(state["kept"])
            self.opponent.load_state_dict(state["kept"][chosen], strict=False)
            self._change_at = ctx.steps + _STEPS_PER_OPPONENT

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = dict(state)

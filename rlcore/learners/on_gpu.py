"""How any learner's update reaches a GPU."""

import weakref
from typing import TYPE_CHECKING, Any

import torch

from rlcore.batch import Batch, Rollout
from rlcore.cuda.graphs import Graphs
from rlcore.cuda.staging import Staging
from rlcore.learners.turns import Turn, Update
from rlcore.nest import Nest

if TYPE_CHECKING:
    from rlcore.learners.base import Learner

_graphs: "weakref.WeakKeyDictionary[Learner, Graphs]" = weakref.WeakKeyDictionary()


def update(learner: "Learner", staging: Staging, batch: Batch, turn: Turn) -> Update:
    """Upload the batch in one copy, and then update: as a graph, if the config asks for that."""
    config, state = (
        learner.config,
        getattr(batch, "state", None) if isinstance(batch, Rollout) else None,
    )

    def compute(given: Nest) -> Nest:
        on_device: Any = type(batch).unchecked(dict(given[0]), batch.shape)
        if isinstance(batch, Rollout):
            on_device.state = None if state is None else given[2]
        # Without the cache, which would keep casts of weights from before an optimiser's step.
        with torch.autocast(learner.device.type, torch.bfloat16, config.bf16, cache_enabled=False):
            result = learner._update(on_device, Turn(turn.phase, given[1]))
        return result.metrics, None if result.priorities is None else result.priorities.float()

    given = staging.upload((dict(batch.items()), turn.drawn, () if state is None else state))
    if not config.capture:
        return Update(*compute(given))
    if learner not in _graphs:
        _graphs[learner] = Graphs(staging.cuda, learner)
    return Update(*_graphs[learner].run(turn.phase, compute, given))

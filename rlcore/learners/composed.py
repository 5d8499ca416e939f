"""A learner made of `rlcore.compose`'s pieces."""

from collections import defaultdict
from typing import ClassVar

import torch
from torch import Tensor, nn

from rlcore import configs
from rlcore.base import checks
from rlcore.compose import Plan
from rlcore.data.batch import Batch
from rlcore.data.nest import Nest
from rlcore.learners import base
from rlcore.learners.adam import Adam
from rlcore.nets.encoders import EncoderFactory


class Composed(base.Learner):
    """Subclass it and write `compose`. Each loss is reported as a metric, without its weight."""

    Config: ClassVar[type[configs.Config]] = configs.RolloutConfig

    def compose(self, net: EncoderFactory | None, seed: int | None) -> Plan:
        """Set `policy` and any other modules as attributes, and return how to train them."""
        raise NotImplementedError

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        self._plan = plan = self.compose(net, seed)
        if not hasattr(self, "policy"):
            raise TypeError(f"{type(self).__name__}.compose must set self.policy")
        modules = {
            name: module for name, module in self.named_modules(remove_duplicate=False) if name
        }
        named = [
            name
            for trainee in plan.trainees
            for name in (*trainee.chain.modules, *trainee.updater.modules)
        ]
        for name in (*plan.prepare.modules, *named):
            checks.one_of("module", name, modules)
        self.optimizers = nn.ModuleList(
            Adam(
                nn.ModuleList(modules[name] for name in updater.modules).parameters(),
                updater.lr or self.config.lr,
                updater.max_grad_norm or self.config.max_grad_norm,
                eps=1e-5,
            )
            for updater in (trainee.updater for trainee in plan.trainees)
        )

    @classmethod
    def learns_from(cls) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*super().learns_from(), "datasets"]))

    def prepare(self, batch: Batch) -> dict[str, Nest]:
        prepared = self._plan.prepare(self._fields(batch, self._plan.prepare.fields), self)
        wanted = dict.fromkeys(name for each in self._plan.trainees for name in each.chain.fields)
        fields = self._fields(batch, [name for name in wanted if name not in prepared])
        fields |= {name: prepared[name] for name in wanted if name in prepared}
        return dict(Batch(fields, shape=batch.shape).flatten().items())

    def step(self, batch: Batch) -> base.Update:
        metrics: dict[str, list[Tensor]] = defaultdict(list)
        for trainee, optimizer in zip(self._plan.trainees, self.optimizers, strict=True):
            assert isinstance(optimizer, Adam)
            values, weights = trainee.chain(dict(batch.items()), self), trainee.loss.weights
            losses = {name: values[name].mean() for name in weights}
            optimizer.minimize(torch.stack([w * losses[name] for name, w in weights.items()]).sum())
            for name, loss in losses.items():
                metrics[name].append(loss)
        return base.Update({name: torch.stack(each).mean() for name, each in metrics.items()})

    def _fields(self, batch: Batch, names: list[str]) -> dict[str, Nest]:
        if missing := [name for name in names if name not in batch]:
            raise ValueError(f"{type(self).__name__} needs the batch fields {', '.join(missing)}")
        return {name: batch[name] for name in names}

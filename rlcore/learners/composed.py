"""A learner made of `rlcore.compose`'s pieces."""

import math
from collections import defaultdict
from typing import ClassVar

import torch
from torch import Tensor, nn

from rlcore import checks, configs
from rlcore.batch import Batch
from rlcore.compose import Plan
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

    def _turn(self, batch: Batch) -> base.Turn:
        return base.Turn(None, self._orders(math.prod(batch.shape)))

    def _update(self, batch: Batch, turn: base.Turn) -> base.Update:
        plan = self._plan
        with torch.no_grad():
            prepared = plan.prepare(self._fields(batch, plan.prepare.fields), self)
        wanted = dict.fromkeys(name for trainee in plan.trainees for name in trainee.chain.fields)
        fields = self._fields(batch, [name for name in wanted if name not in prepared])
        rows = Batch(
            fields | {name: prepared[name] for name in wanted if name in prepared},
            shape=batch.shape,
        ).flatten()

        metrics: dict[str, list[Tensor]] = defaultdict(list)
        for minibatch in self._minibatches(dict(rows.items()), turn.drawn):
            for trainee, optimizer in zip(plan.trainees, self._optimizers, strict=True):
                values = trainee.chain(minibatch, self)
                losses = {name: values[name].mean() for name in trainee.loss.weights}
                optimizer.minimize(
                    torch.stack(
                        [w * losses[name] for name, w in trainee.loss.weights.items()]
                    ).sum()
                )
                for name, loss in losses.items():
                    metrics[name].append(loss.detach())
        if "obs" in batch:
            self.policy.inputs.update(
                *self._tensors(Batch(obs=batch.obs, shape=batch.shape).flatten(), "obs")
            )
        return base.Update({name: torch.stack(each).mean() for name, each in metrics.items()})

    def _fields(self, batch: Batch, names: list[str]) -> dict[str, Tensor]:
        return dict(zip(names, self._tensors(batch, *names), strict=True))

"""Keeps a run's record true: on resuming, and as its envs are changed."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlcore.base import closures, fingerprints
from rlcore.checkpoints.folder import RECORD, locked, refuse_to_overwrite
from rlcore.compute import ranks
from rlcore.datasets.fitting import digest
from rlcore.envs import Pool
from rlcore.envs.record import EnvRecord, attributes_of, set_again
from rlcore.loop import Context
from rlcore.replay import ReplayBuffer
from rlcore.training.record import DATASET, DEMOS, INIT, NET, RunRecord


def claim(stack: contextlib.ExitStack, folder: Path | None, resume: bool) -> RunRecord | None:
    """Lock the run's folder, and read the record of any run that is to be resumed from it."""
    if folder is None:
        if resume:
            raise ValueError("resume is True, but there is no run_dir to resume from")
        return None
    saved = None
    if ranks.rank() == 0:
        stack.enter_context(locked(folder))
        if resume and (folder / RECORD).exists():
            saved = RunRecord.read(folder)
        else:
            refuse_to_overwrite(folder)
    return ranks.gathered(saved)[0]  # type: ignore[no-any-return]


class KeepRecord:
    """A stage that writes run.json, but not before the checkpoint has been accepted.

    `pools` has the pool that each of the record's `env` and `eval_env` describes. Building it
    refuses a run that differs from `saved`, unless `accept` is set.
    """

    def __init__(
        self,
        record: RunRecord,
        saved: RunRecord | None,
        pools: dict[str, Pool],
        accept: bool,
        folder: Path | None,
    ) -> None:
        self.record, self._pools, self._folder = record, pools, folder
        self._written: RunRecord | None = None
        self.accepted = saved.differences(record) if saved else []
        self._wanted = {name: dict(pool.attributes) for name, pool in pools.items()}
        if saved is not None:
            self._resume(saved, accept)

    def __call__(self, ctx: Context) -> Iterator[None]:
        yield
        if ctx.evaluation is not None:
            # The saved policy may now be one for envs that have changed since the last checkpoint.
            self.on_checkpoint(ctx)

    @contextlib.contextmanager
    def running(self, ctx: Context, stages: object) -> Iterator[None]:
        if self.accepted:
            change = {"steps": ctx.steps, "differences": self.accepted}
            self.record = dataclasses.replace(self.record, changes=[*self.record.changes, change])
            ctx.last_evaluation = None
            # The checkpoint has put its own values over them.
            for name, attributes in self._wanted.items():
                self._pools[name].set_attributes(attributes)
        else:
            # A change counts only from the first checkpoint that has it.
            self.on_checkpoint(ctx)
        yield
        self.on_checkpoint(ctx)

    def on_checkpoint(self, ctx: Context) -> None:
        changes: dict[str, Any] = {"longest_episode": getattr(ctx, "longest_episode", 0)}
        for name, pool in self._pools.items():
            env = getattr(self.record, name)
            changes[name] = dataclasses.replace(env, last_attributes=attributes_of(pool))
        self.record = dataclasses.replace(self.record, **changes)
        if self._folder and self.record != self._written:
            self.record.write(self._folder)
            self._written = self.record

    def _resume(self, saved: RunRecord, accept: bool) -> None:
        kept: dict[str, EnvRecord] = {}
        for name, pool in self._pools.items():
            before: EnvRecord | None = getattr(saved, name)
            if before is None or before.attributes is None:
                continue
            # A checkpoint has those of the envs that collect, but for actors'.
            from_checkpoint = name == "env" and not (saved.offline or saved.actors)
            lost = set_again(
                pool, (before.attributes if from_checkpoint else before.last_attributes) or []
            )
            self.accepted += [
                f"the attribute {key!r} is not set, but the run has it" for key in lost
            ]
            now: EnvRecord = getattr(self.record, name)
            if before.may_be_stood_in_for_by(now) and not self.accepted:
                # So that the program which started the run can still resume it.
                now = before
            changed = (now.attributes or []) if self.accepted else []
            others = [a for a in before.attributes if a.name not in {c.name for c in changed}]
            kept[name] = dataclasses.replace(now, attributes=others + changed)
        if self.accepted and not accept:
            raise ValueError(
                f"{'; '.join(self.accepted)}. Resume the run with what it began with, or pass "
                "accept_changes=True (--accept-changes) to change it on purpose"
            )
        first = {INIT: saved.inputs[INIT]} if INIT in saved.inputs else {}
        inputs = {name: text for name, text in self.record.inputs.items() if name != INIT} | first
        self.record = dataclasses.replace(self.record, changes=saved.changes, inputs=inputs, **kept)  # type: ignore[arg-type]


def describe_inputs(
    data: Pool | ReplayBuffer | None,
    demos: ReplayBuffer | None,
    net: Any,
    first_weights: str | None,
) -> dict[str, str]:
    """The `inputs` of a run's record."""
    found = {} if first_weights is None else {INIT: first_weights}
    if isinstance(data, ReplayBuffer):
        found |= {"the dataset's length": str(len(data)), DATASET: f"#{digest(data)}"}
    if demos is not None:
        found[DEMOS] = f"#{digest(demos)}"
    if net is not None:
        found[NET] = fingerprints.name_of(net)
        found |= {f"{NET}'s {name}": text for name, text in closures.captured(net).items()}
    return found

"""Runs the stages of `train` to their end, whichever way that comes."""

import contextlib
import copy
import logging
from pathlib import Path
from typing import Any

from rlcore import loop
from rlcore.base import signals
from rlcore.checkpoints.folder import POLICY
from rlcore.collect.evaluation import Evaluation
from rlcore.compute import ranks
from rlcore.envs.evaluation_envs import EvaluationEnvs
from rlcore.errors import EnvError
from rlcore.learners import Learner
from rlcore.loop.best import KeepsBest
from rlcore.loop.loggers import Loggers
from rlcore.loop.multi_rank import keep_in_step
from rlcore.loop.saving import by_name
from rlcore.loop.self_play import SelfPlay
from rlcore.training.outcome import KeepOutcome, Outcome, describe
from rlcore.training.record import INIT, RunRecord
from rlcore.training.recording import KeepRecord
from rlcore.training.run import Ending, Run
from rlcore.training.sources import Sources
from rlcore.training.title import capture_status

_log = logging.getLogger("rlcore")

_OUTLAST_THE_ENVS = (KeepsBest, loop.Fetch, loop.Pretrain, SelfPlay)


class Training:
    """The stages that surround those which collect and learn, and what came of them."""

    def __init__(
        self,
        learner: Learner,
        sources: Sources,
        keeping: KeepRecord,
        folder: Path | None,
        title: str,
        quiet: bool,
        seed: int,
        opponent: Any,
        loggers: Any,
    ) -> None:
        record, config, first = keeping.record, learner.config, ranks.rank() == 0
        self.ctx = loop.OfflineContext() if record.offline else loop.OnlineContext()
        self._learner, self._keeping, self._score = learner, keeping, list[Evaluation]()
        self._loggers = Loggers(loggers if first else (), *_for_loggers(record))
        self._outcome = KeepOutcome(folder if first else None)
        self._log = loop.Log(
            folder if first else None,
            steps=record.steps,
            title=title,
            status=lambda: capture_status(learner),
            quiet=quiet or not first,
            tensorboard=record.tensorboard and first,
            loggers=self._loggers,
        )
        self._before: list[loop.Stage] = [loop.Checkpoint(folder, resume=True)] if folder else []
        self._before += [loop.SavePolicy(learner, folder / POLICY)] if folder and first else []
        self._before += [self._outcome, keeping, self._log]
        if ranks.count() > 1:
            self._before.append(keep_in_step)
        if config.lr_steps is None:
            self._before.append(loop.DecayLearningRate(learner, config.lr_half_steps))
        elif config.lr_steps:
            self._before.append(loop.AnnealLearningRate(learner, config.lr_steps))

        self.evaluates = sources.evaluation is not None and config.eval_every != 0
        if record.stop_at is not None and not self.evaluates:
            raise ValueError("stop_at needs evaluations: pass an eval_env, and no eval_every of 0")
        # Ready-made envs have no more to give, so they are scored on once training is over.
        scored_on = sources.evaluation or (sources.envs and EvaluationEnvs(sources.envs))
        self._evaluate = scored_on and loop.Evaluate(
            learner.policy,
            scored_on,
            every=config.eval_every or None,
            episodes=config.eval_episodes,
            max_length=config.eval_max_length,
            stop_at=record.stop_at,
            at_start=INIT in record.inputs,
            label=f"after {len(record.changes) + bool(keeping.accepted)} changes",
            seed=seed,
            opponent=opponent,
        )
        self._after: list[loop.Stage] = [loop.StopAtSteps(record.steps)]
        if self._evaluate and self.evaluates:
            self._after.insert(0, self._evaluate)
        if record.stop_at is not None:
            self._after.append(loop.StopAtScore(record.stop_at))
        self._stages: list[loop.Stage] = []

    def run(
        self, feeding: list[loop.Stage], callbacks: list[loop.Stage], closing: contextlib.ExitStack
    ) -> None:
        """Train, close what `closing` holds, and score."""
        ctx, self._stages = self.ctx, [*self._before, *feeding, *self._after, *callbacks]
        with self._loggers:
            try:
                with closing:
                    signals.current().ctx = ctx
                    loop.run(self._stages, ctx)
                if not ctx.interrupted:
                    self._conclude()
            except Exception as error:
                with contextlib.suppress(OSError):
                    failure = Outcome("failed", ctx.steps, ctx.seconds, error=describe(error))
                    self._outcome.write(failure)
                # Raising would cost a script that has no run_dir all of its training.
                if not isinstance(error, EnvError) or not ctx.finished or ctx.interrupted:
                    raise
                _log.exception("training is complete, but the policy could not be scored")

    def _conclude(self) -> None:
        ctx, score = self.ctx, None
        if self._evaluate:
            self._score.append(self._evaluate.final_score(ctx, self._log))
            score = self._score[0].mean
            self._loggers.log({"steps": ctx.steps, "score": score})
        self._outcome.write(Outcome("finished", ctx.steps, ctx.seconds, score))

    def result(self) -> Run:
        ctx, learner, policy, best = self.ctx, self._learner, self._learner.policy, None
        for stage in self._stages:
            if isinstance(stage, KeepsBest) and stage.model is learner.policy and stage.kept:
                best, policy = stage.kept, copy.deepcopy(learner.policy)
                policy.load_state_dict(best.weights)
                if stage.last_weights is not None:
                    learner.policy.load_state_dict(stage.last_weights)
        lasting = [stage for stage in self._stages if isinstance(stage, _OUTLAST_THE_ENVS)]
        states = {name: stage.state_dict() for name, stage in by_name(lasting).items()}
        # The log's own would raise for a run that has ended by diverging.
        states["Log"] = self._log.position()
        ending = Ending(self._keeping.record, best, ctx.state_dict(), states)
        scored = self._score[0] if self._score else None
        score, history = scored.mean if scored else None, self._log.history
        return Run(
            policy, learner, scored, score, ctx.steps, ctx.seconds, learner.config, history, ending
        )


def _for_loggers(record: RunRecord) -> tuple[str, dict[str, Any]]:
    """The run's name and config."""
    own = {"learner": record.learner, "env": record.env_name, "seed": record.seed}
    config = record.settings | record.config | own | {"steps": record.steps}
    return f"{record.learner} on {record.env_name}, seed {record.seed}", config

"""The list of stages that `train` runs, and what they are given."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from rlcore import kernels, limits, loop, runs, seeding
from rlcore.collector import Collector
from rlcore.configs import Config, DQNConfig, ReplayConfig
from rlcore.envs import Pool
from rlcore.evaluation import evaluate
from rlcore.files import PathLike
from rlcore.learners import Learner
from rlcore.learners.base import seeded_torch
from rlcore.nets.inputs import EncoderFactory
from rlcore.policies import EpsilonGreedyPolicy, FeedForwardPolicy
from rlcore.replay import Prioritized, ReplayBuffer
from rlcore.training import pools
from rlcore.training.request import Request, WriteRecord

SCORE_EPISODES = 100


@dataclasses.dataclass(frozen=True)
class Run:
    policy: FeedForwardPolicy
    """The one that did best in the run's evaluations."""
    score: float | None
    """Its mean return over 100 fresh episodes; None for a dataset with no `eval_env`."""
    steps: int
    seconds: float
    """Spent collecting and learning."""
    config: Config
    history: list[dict[str, float]] = dataclasses.field(repr=False)


def train(
    learner: str | type[Learner],
    env: Any,
    *,
    steps: int | None = None,
    seed: int | None = None,
    run_dir: PathLike | None = None,
    resume: bool = False,
    stop_at: float | None = None,
    eval_env: Any = None,
    net: EncoderFactory | None = None,
    callbacks: Sequence[loop.Stage] = (),
    device: str | torch.device = "cpu",
    threads: int | None = None,
    quiet: bool = False,
    tensorboard: bool = False,
    **settings: Any,
) -> Run:
    """Train a learner on an env, with its preset for that env if there is one.

    Args:
        learner: "ppo", "dqn", "sac", or a learner class.
        env: A pool or whatever `make` takes; or a ReplayBuffer, to train offline on it.
        steps: Stop after the iteration that reaches this many; by default the preset's, or 1e6.
        run_dir: Where to keep checkpoints, metrics and the policy. None writes nothing.
        resume: Carry on the run in `run_dir`, or start it. What is not passed is as it was saved.
        stop_at: Stop once an evaluation is clearly at this score.
        eval_env: A pool or an env to evaluate on; by default, more of `env`.
        net: Builds your own encoder, a module from observations to [B, F].
        callbacks: Stages to run after the stock ones.
        threads: For the kernels, by default the usable cores. torch has one unless this is given.
        **settings: Fields of the learner's Config, which override the preset.
    """
    request = Request(learner, env, settings, steps, seed, stop_at, threads, tensorboard)
    with contextlib.ExitStack() as stack:
        folder = request.claim(stack, run_dir, resume)
        seed = request.seed
        stack.enter_context(kernels.threads(request.threads or limits.usable_cores()))
        stack.enter_context(_torch_threads(1))
        stack.enter_context(seeded_torch(seeding.derive(seed, "torch")))
        source = (
            env
            if isinstance(env, ReplayBuffer)
            else pools.for_training(stack, env, request.config.num_envs, seed)
        )
        eval_envs = pools.for_evaluation(stack, source, eval_env, seed)
        record = request.resolve(source, eval_envs)
        agent = request.kind(source.spec, request.config, net=net, device=device, seed=seed)
        if request.threads and (net is not None or not agent.uses_kernels()):
            # Only where torch does the real work: otherwise its idle threads spin on the cores.
            stack.enter_context(_torch_threads(request.threads))
        evaluating = eval_envs is not None and agent.config.eval_every != 0
        if record.stop_at is not None and not evaluating:
            raise ValueError("stop_at needs evaluations: pass an eval_env, and no eval_every of 0")

        stages: list[loop.Stage] = []
        if folder:
            stages += [loop.Checkpoint(folder, resume=resume), WriteRecord(record, folder)]
        log = loop.Log(
            folder,
            steps=record.steps,
            title=request.title(source, agent),
            quiet=quiet,
            tensorboard=record.tensorboard,
        )
        stages.append(log)
        if folder:
            stages.append(loop.SavePolicy(agent, Path(folder, runs.POLICY)))
        if agent.config.lr_steps:
            stages.append(loop.AnnealLearningRate(agent, agent.config.lr_steps))
        with contextlib.ExitStack() as collecting:
            ctx: loop.Context
            if isinstance(source, Pool):
                ctx = loop.OnlineContext()
                stages += _online_stages(
                    agent, collecting.enter_context(_collector(agent, source, seed))
                )
            else:
                ctx = loop.OfflineContext()
                stages += [
                    loop.Fetch(source, agent.config.batch_size, seed=seed),
                    loop.Learn(agent),
                ]
            if eval_envs and evaluating:
                every, episodes = agent.config.eval_every, agent.config.eval_episodes
                stages.append(
                    loop.Evaluate(
                        agent.policy, eval_envs, every=every, episodes=episodes, seed=seed
                    )
                )
            stages.append(loop.StopAtSteps(record.steps))
            if record.stop_at is not None:
                stages.append(loop.StopAtScore(record.stop_at))
            loop.run([*stages, *callbacks], ctx)

        score = None
        if isinstance(scored_on := eval_envs or source, Pool):
            score = evaluate(
                agent.policy, scored_on, SCORE_EPISODES, seed=seeding.derive(seed, "score")
            ).mean
    return Run(agent.policy, score, ctx.steps, ctx.seconds, agent.config, log.history)


def _online_stages(agent: Learner, collector: Collector) -> list[loop.Stage]:
    config = agent.config
    if not isinstance(config, ReplayConfig):
        return [loop.Roll(collector, config.horizon), loop.Learn(agent)]
    stages: list[loop.Stage] = [loop.WarmUp(collector, steps=config.warm_up)]
    if isinstance(config, DQNConfig) and isinstance(agent.policy, EpsilonGreedyPolicy):
        stages.append(
            loop.Explore(
                agent.policy, config.epsilon_start, config.epsilon_end, config.epsilon_steps
            )
        )
    return [
        *stages,
        loop.Collect(collector, config.horizon * config.num_envs),
        loop.Learn(agent, collector.buffer, steps_per_update=config.steps_per_update),
    ]


def _collector(agent: Learner, envs: Pool, seed: int) -> Collector:
    config, buffer = agent.config, None
    if isinstance(config, ReplayConfig):
        sampler = Prioritized(config.alpha, config.beta) if config.alpha else None
        buffer = ReplayBuffer(
            config.capacity,
            envs.spec,
            n_step=config.n_step,
            gamma=config.gamma,
            sampler=sampler,
            seed=seed,
        )
    return Collector(agent.policy, envs, buffer, seed=seed)


@contextlib.contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)

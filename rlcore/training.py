"""`train`: a whole run from a learner's name and an env."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from rlcore import checks, loop, seeding
from rlcore.collector import Collector
from rlcore.envs import Pool, make
from rlcore.evaluation import evaluate
from rlcore.learners import DQN, LEARNERS, Learner
from rlcore.learners.base import Config, seeded_torch
from rlcore.loop.display import Display
from rlcore.loop.logging import Log, Record
from rlcore.nets.inputs import EncoderFactory
from rlcore.policies import FeedForwardPolicy
from rlcore.presets import preset
from rlcore.replay import Prioritized, ReplayBuffer

_DEFAULT_STEPS = 1_000_000
_SCORE_EPISODES = 100
_EVALUATIONS_PER_RUN = 20
_PYTHON_EVAL_ENVS = 10


@dataclasses.dataclass(frozen=True)
class Run:
    policy: FeedForwardPolicy
    """The one that did best in the run's evaluations."""
    score: float
    """Its mean return over 100 fresh episodes."""
    steps: int
    seconds: float
    """Spent collecting and learning."""
    config: Config
    history: list[Record] = dataclasses.field(repr=False)


def train(
    learner: str | type[Learner],
    env: Any,
    *,
    steps: int | None = None,
    seed: int | None = None,
    stop_at: float | None = None,
    eval_env: Any = None,
    net: EncoderFactory | None = None,
    callbacks: Sequence[loop.Stage] = (),
    device: str | torch.device = "cpu",
    threads: int = 1,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train a learner on an env, with its preset for that env if there is one.

    Args:
        learner: "ppo", "dqn", or a learner class.
        env: A pool, or whatever `make` takes.
        steps: The most transitions to collect; by default the preset's, or a million.
        stop_at: Stop once an evaluation is clearly at this score.
        eval_env: A pool or an env to evaluate on; by default, more of `env`.
        net: Builds your own encoder, a module from observations to [B, F].
        callbacks: Stages to run after the stock ones.
        threads: For torch. Small networks gain nothing from more, and rounding depends on it.
        **settings: Fields of the learner's Config, which override the preset.
    """
    kind = learner_class(learner)
    if stop_at is not None:
        checks.number("stop_at", stop_at, -math.inf)
    tuned = preset(kind.__name__.lower(), env_name(env))
    default_steps = tuned.pop("steps", _DEFAULT_STEPS)
    steps = default_steps if steps is None else checks.integer("steps", steps)
    for name in settings:
        checks.one_of("setting", name, (field.name for field in dataclasses.fields(kind.Config)))
    config = kind.Config(**tuned | settings)

    with contextlib.ExitStack() as stack:
        stack.enter_context(_torch_threads(checks.integer("threads", threads)))
        stack.enter_context(seeded_torch(seeding.derive(seed, "torch")))
        envs = _open(stack, env, config.num_envs, seed)
        if settings.get("num_envs", envs.num_envs) != envs.num_envs:
            raise ValueError(f"num_envs is {config.num_envs}, but env has {envs.num_envs}")
        config = dataclasses.replace(config, num_envs=envs.num_envs)
        agent = kind(envs.spec, config, net=net, device=device, seed=seed)
        eval_envs = _open_for_evaluation(stack, envs, eval_env, seeding.derive(seed, "evaluation"))
        every = (
            max(steps // _EVALUATIONS_PER_RUN, 1)
            if config.eval_every is None
            else config.eval_every
        )
        if stop_at is not None and not (eval_envs and every):
            raise ValueError("stop_at needs evaluations: pass an eval_env, and no eval_every of 0")

        display = stack.enter_context(Display(steps, quiet))
        applied = f"the preset for {envs.name}" if tuned else "no preset"
        display.say(f"{kind.__name__} on {envs.name} ({_describe(envs)}), with {applied}")
        log = Log([display])
        with Collector(agent.policy, envs, _buffer(agent, seed)) as collector:
            stages: list[loop.Stage] = [
                *_learning_stages(agent, collector, steps),
                loop.StopAtSteps(steps),
            ]
            evaluator = None
            if eval_envs and every:
                stages.append(
                    evaluator := loop.Evaluate(agent.policy, eval_envs, every, config.eval_episodes)
                )
            if stop_at is not None:
                stages.append(loop.StopAtScore(stop_at))
            ctx = loop.run([*stages, log, *callbacks], loop.OnlineContext())
        if evaluator and evaluator.best_weights:
            agent.policy.load_state_dict(evaluator.best_weights)
        score = evaluate(agent.policy, eval_envs or envs, _SCORE_EPISODES).mean
    return Run(agent.policy, score, ctx.env_steps, ctx.seconds, config, log.history)


def learner_class(learner: str | type[Learner]) -> type[Learner]:
    if isinstance(learner, type) and issubclass(learner, Learner):
        return learner
    checks.one_of("learner", learner, LEARNERS)
    return LEARNERS[learner]


def env_name(env: Any) -> str:
    """The name under which an env's presets are kept."""
    return (
        env.name
        if isinstance(env, Pool)
        else env.rpartition(":")[2]
        if isinstance(env, str)
        else ""
    )


def _learning_stages(agent: Learner, collector: Collector, steps: int) -> list[loop.Stage]:
    config = agent.config
    stages: list[loop.Stage] = [loop.AnnealLearningRate(agent, steps)] if config.anneal_lr else []
    if not isinstance(agent, DQN):
        return [*stages, loop.Roll(collector, config.horizon), loop.Learn(agent)]
    config = agent.config
    return [
        *stages,
        loop.WarmUp(collector, min(config.warm_up, steps)),
        loop.Explore(
            agent.policy, config.epsilon_start, config.epsilon_end, config.epsilon_fraction * steps
        ),
        loop.Collect(collector, config.horizon * config.num_envs),
        loop.Learn(agent, collector.buffer, config.steps_per_update),
    ]


def _buffer(agent: Learner, seed: int | None) -> ReplayBuffer | None:
    if not isinstance(agent, DQN):
        return None
    config = agent.config
    sampler = Prioritized(config.alpha, config.beta) if config.alpha else None
    return ReplayBuffer(
        config.capacity,
        agent.spec,
        n_step=config.n_step,
        gamma=config.gamma,
        sampler=sampler,
        seed=seed,
    )


def _open(stack: contextlib.ExitStack, env: Any, num_envs: int, seed: int | None) -> Pool:
    """A pool of `num_envs`, unless `env` has a size of its own. The stack closes only a new one."""
    if isinstance(env, Pool):
        return env
    if isinstance(env, str) or callable(env):
        return stack.enter_context(make(env, num_envs, seed=seed))
    return stack.enter_context(make(env, seed=seed))


def _open_for_evaluation(
    stack: contextlib.ExitStack, envs: Pool, eval_env: Any, seed: int
) -> Pool | None:
    size = _SCORE_EPISODES if envs.native else _PYTHON_EVAL_ENVS
    if eval_env is None:
        sibling = envs._sibling(size, seed)
        return sibling and stack.enter_context(sibling)
    if eval_env is envs:
        raise ValueError("eval_env is the pool that collects, whose episodes evaluating would cut")
    eval_envs = _open(stack, eval_env, _PYTHON_EVAL_ENVS, seed)
    envs.spec.require_same_spaces(eval_envs.spec, "eval_env")
    return eval_envs


def _describe(envs: Pool) -> str:
    if envs.native:
        return f"{envs.num_envs} native envs"
    return f"{envs.num_envs} Python envs in {envs.workers or 'no'} workers"


@contextlib.contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)

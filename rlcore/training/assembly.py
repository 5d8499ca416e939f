"""The list of stages that `train` runs, and what they are given."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules.conv import _ConvNd

from rlcore import compute, limits, loop, ranks, runs, seeding
from rlcore.compute.devices import choose_device
from rlcore.configs import Config
from rlcore.envs import Pool
from rlcore.evaluation import SCORE_EPISODES
from rlcore.files import PathLike
from rlcore.learners import Learner
from rlcore.loop.together import evaluate_together, keep_in_step
from rlcore.nets.encoders import EncoderFactory
from rlcore.policies import NetworkPolicy
from rlcore.replay import ReplayBuffer
from rlcore.training import feeding, pools
from rlcore.training.request import Request, WriteRecord
from rlcore.training.title import capture_status, title

# In weights. The stock encoder of large images has 78,000, and that of small ones 5,000.
_LARGE_CONVOLUTIONS = 20_000


@dataclasses.dataclass(frozen=True)
class Run:
    policy: NetworkPolicy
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
    demos: PathLike | ReplayBuffer | None = None,
    actors: int | None = None,
    ray: str | None = None,
    callbacks: Sequence[loop.Stage] = (),
    device: str | torch.device = "cpu",
    threads: int | None = None,
    quiet: bool = False,
    tensorboard: bool = False,
    **settings: Any,
) -> Run:
    """Train a learner on an env, with its preset for that env if there is one.

    Args:
        learner: A learner's name in lower case, such as "ppo", or its class.
        env: A pool or whatever `make` takes; or a ReplayBuffer, to train offline on it.
        steps: Stop after the iteration that reaches this many; by default the preset's, or 1e6.
        run_dir: Where to keep checkpoints, metrics and the policy. None writes nothing.
        resume: Carry on the run in `run_dir`, or start it. What is not passed is as it was saved.
        stop_at: Stop once an evaluation is clearly at this score.
        eval_env: A pool or an env to evaluate on; by default, more of `env`.
        net: Builds your own encoder, a module from observations to [B, F].
        demos: For R2D3, an expert's steps: a buffer, or a file that `datasets.from_file` reads.
        actors: How many processes collect, each from `num_envs` envs, while this one learns.
        ray: The address of a Ray cluster on which to run the actors.
        callbacks: Stages to run after the stock ones.
        threads: The most to compute on; by default the usable cores.
        **settings: Fields of the learner's Config, which override the preset.
    """
    with contextlib.ExitStack() as stack:
        device = choose_device(device)
        if ranks.launched():
            stack.enter_context(ranks.joined(device))
        request = Request(
            learner,
            env,
            eval_env,
            settings,
            steps,
            seed,
            stop_at,
            threads,
            tensorboard,
            actors,
            ray is not None,
        )
        folder = request.claim(stack, run_dir, resume)
        seed = request.own_seed
        stack.enter_context(compute.seeded(seeding.derive(seed, "torch"), device))
        source = (
            env
            if isinstance(env, ReplayBuffer)
            else pools.for_training(stack, env, request.config.num_envs, seed)
        )
        eval_envs = pools.for_evaluation(stack, source, eval_env, seed)
        record = request.resolve(source, eval_envs)
        cores = request.threads or _spare_cores(record)
        stack.enter_context(compute.threads(cores))
        stack.enter_context(compute.torch_threads(1))
        agent = request.kind(source.spec, request.config, net=net, device=device, seed=seed)
        ranks.copy_from_first(agent)
        all_torch = net is not None or not compute.switched_on()
        if _convolves_much(agent) or (request.threads and all_torch):
            # Only where torch does the real work: otherwise its idle threads spin on the cores.
            stack.enter_context(compute.torch_threads(cores))
        evaluated_on = eval_envs if agent.config.eval_every != 0 else None
        if record.stop_at is not None and evaluated_on is None:
            raise ValueError("stop_at needs evaluations: pass an eval_env, and no eval_every of 0")

        writes = folder if ranks.rank() == 0 else None
        log = loop.Log(
            writes,
            steps=record.steps,
            title=title(agent, source, record, request.settings_applied),
            status=lambda: capture_status(agent),
            quiet=quiet or ranks.rank() > 0,
            tensorboard=record.tensorboard and ranks.rank() == 0,
        )
        stages: list[loop.Stage] = [loop.Checkpoint(folder, resume=resume)] if folder else []
        if writes:
            saving = loop.SavePolicy(agent, Path(writes, runs.POLICY))
            stages += [WriteRecord(record, writes), log, saving]
        else:
            stages.append(log)
        if ranks.count() > 1:
            stages.append(keep_in_step)
        if agent.config.lr_steps:
            stages.append(loop.AnnealLearningRate(agent, agent.config.lr_steps))
        with contextlib.ExitStack() as collecting:
            ctx = loop.OnlineContext() if isinstance(source, Pool) else loop.OfflineContext()
            if isinstance(source, ReplayBuffer):
                stages += feeding.offline(agent, source, demos, seed, record.seed, not evaluated_on)
            elif record.actors:
                stages += feeding.from_actors(agent, source, demos, seed, net, record.actors, ray)
                if source._belongs_to_run:
                    source.close()
            else:
                stages += feeding.online(collecting, agent, source, demos, seed)
            if evaluated_on:
                every, episodes = agent.config.eval_every, agent.config.eval_episodes
                stages.append(
                    loop.Evaluate(
                        agent.policy, evaluated_on, every=every, episodes=episodes, seed=seed
                    )
                )
            stages.append(loop.StopAtSteps(record.steps))
            if record.stop_at is not None:
                stages.append(loop.StopAtScore(record.stop_at))
            loop.run([*stages, *callbacks], ctx)

        score = None
        if isinstance(scored_on := eval_envs or source, Pool):
            seed = seeding.derive(seed, "score")
            score = evaluate_together(agent.policy, scored_on, SCORE_EPISODES, seed).mean
    return Run(agent.policy, score, ctx.steps, ctx.seconds, agent.config, log.history)


def _convolves_much(agent: Learner) -> bool:
    layers = [each for each in agent.policy.modules() if isinstance(each, _ConvNd)]
    return sum(layer.weight.numel() for layer in layers) >= _LARGE_CONVOLUTIONS


def _spare_cores(record: runs.RunRecord) -> int:
    """Those that are left to this learner by local actors and by the machine's other ranks."""
    left = limits.usable_cores() - (0 if record.on_ray else record.actors)
    return max(left // ranks.count_here(), 1)

"""The stages that bring a learner its data and update it, for each source of data."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from rlcore import datasets, loop
from rlcore.base import seeding
from rlcore.base.files import PathLike
from rlcore.collect.collector import Collector
from rlcore.data import masks
from rlcore.data.batch import Batch
from rlcore.data.nest import Nest, leaves
from rlcore.data.spec import Spec
from rlcore.datasets.fitting import fitted_to
from rlcore.distributed import VERSION_FIELD, ActorConfig, Gather
from rlcore.envs import Pool
from rlcore.errors import Error
from rlcore.learners import Learner
from rlcore.nets.encoders import EncoderFactory
from rlcore.policies import EpsilonGreedyPolicy
from rlcore.replay import Field, Mix, RateLimit, ReplayBuffer
from rlcore.training.hindsight import GoalEnv

_log = logging.getLogger("rlcore")

Demos = PathLike | ReplayBuffer | None

# Actors die with their learner, so however long it evaluates or saves, they need no timeout.
_FOR_EVER = 1e9
# How many chunks each actor may be ahead of the learner.
_CHUNKS_AHEAD = 2


def online(
    stack: contextlib.ExitStack,
    agent: Learner,
    envs: Pool,
    shown: ReplayBuffer | None,
    seed: int,
    goals: GoalEnv | None,
) -> list[loop.Stage]:
    config = agent.config
    # A GPU works on one half's observations while the workers step the other half.
    overlap = agent.device.type == "cuda" and not envs.native and envs.workers > 0
    if "replay" not in agent.learns_from():
        collector = stack.enter_context(Collector(agent.policy, envs, overlap=overlap, seed=seed))
        return [
            *before_acting(agent, shown),
            loop.Roll(collector, config.horizon),
            loop.Learn(agent),
        ]

    buffer = ReplayBuffer(
        config.capacity, envs.spec, **replay_settings(agent, envs, goals), seed=seed
    )
    hold = config.random_hold
    collector = stack.enter_context(
        Collector(agent.policy, envs, buffer, overlap=overlap, seed=seed, random_hold=hold)
    )
    return [
        *before_acting(agent, shown),
        warm_up(agent, collector),
        *after_warm_up(agent, buffer),
        loop.Collect(collector, config.horizon * config.num_envs),
        *([goals] if goals else []),
        loop.Learn(
            agent, _mixed(agent, buffer, shown, seed), steps_per_update=config.steps_per_update
        ),
    ]


def from_actors(
    agent: Learner,
    envs: Pool,
    shown: ReplayBuffer | None,
    seed: int,
    net: EncoderFactory | None,
    actors: int,
    ray: str | None,
    goals: GoalEnv | None,
) -> list[loop.Stage]:
    config = agent.config
    if "replay" not in agent.learns_from():
        gather = Gather(agent, ActorConfig.of(agent, envs, net, actors), None, seed, ray)
        return [_unchanging(envs), *before_acting(agent, shown), gather, loop.Learn(agent)]

    settings = replay_settings(agent, envs, goals)
    round_steps = actors * config.horizon * envs.num_envs
    settings["fields"][VERSION_FIELD] = Field((), np.int64, -1)
    if config.hold_ratio and ray is None:
        sequences, own_share = settings.get("sequences"), 1 - getattr(config, "demo_ratio", 0)
        sampled = config.batch_size * (sequences.length if sequences else 1) * own_share
        if not sampled:
            raise ValueError("demo_ratio is 1, so nothing that the actors collect would be used")
        slack = _CHUNKS_AHEAD * round_steps
        settings["rate_limit"] = RateLimit(
            sampled / config.steps_per_update, config.warm_up, slack, _FOR_EVER
        )
    spec = dataclasses.replace(envs.spec, num_envs=actors * envs.num_envs)
    buffer = ReplayBuffer(config.capacity, spec, **settings, seed=seed)
    job = ActorConfig.of(agent, envs, net, actors, buffer, _warm_up_tags(buffer))
    pace: dict[str, Any] = {"steps_per_update": config.steps_per_update}
    return [
        _unchanging(envs),
        *before_acting(agent, shown),
        Gather(agent, job, buffer, seed, ray),
        *([goals] if goals else []),
        *after_warm_up(agent, buffer),
        loop.Learn(
            agent, _mixed(agent, buffer, shown, seed), **pace, most=None if config.hold_ratio else 1
        ),
    ]


def offline(
    agent: Learner, data: ReplayBuffer, seed: int, run_seed: int, keep_best: bool
) -> list[loop.Stage]:
    """`keep_best` has any validation choose the weights, for want of an env to do that."""
    config, validating = agent.config, []
    if parts := _held_out(data, getattr(config, "validation", 0), run_seed):
        data, held = parts
        metric = loop.MeanSquaredError() if agent.policy.codec.continuous else loop.Accuracy()
        loader = [
            ((b.obs, b[masks.KEY]) if masks.KEY in b else (b.obs,), _side_by_side(b.action))
            for b in held.epoch(config.batch_size, seed=run_seed)
        ]
        predict = lambda given: _side_by_side(agent.policy(*given))  # noqa: E731
        validating = [
            loop.Validate(agent.policy, loader, metric, predict=predict, keep_best=keep_best)
        ]
    return [loop.Fetch(data, config.batch_size, seed=seed), loop.Learn(agent), *validating]


def _side_by_side(actions: Nest) -> torch.Tensor:
    """Nested actions as [B, axes], in the env's units."""
    rows = (torch.as_tensor(leaf) for leaf in leaves(actions))
    return torch.cat([leaf.reshape(len(leaf), -1).double() for leaf in rows], 1)


def dataset_settings(agent: Learner, envs: Pool) -> dict[str, Any]:
    """A buffer's keywords for recorded steps, which have no states and count as an expert's."""
    settings = replay_settings(agent, envs, None)
    if sequences := settings.get("sequences"):
        settings["sequences"] = dataclasses.replace(sequences, state=None)
    if "is_expert" in settings["fields"]:
        settings["tags"] = {"is_expert": True}
    return settings


def _unchanging(envs: Pool) -> loop.Stage:
    """A stage that refuses a change to the pool that actors have copied, which they would miss."""
    revision = envs.revision

    def check(ctx: loop.Context) -> Iterator[None]:
        yield
        if envs.revision != revision:
            raise Error("an attribute of the pool was set, but the actors have envs of their own")

    return check


def replay_settings(agent: Learner, envs: Pool, goals: GoalEnv | None) -> dict[str, Any]:
    settings = agent.replay_settings(info_masks=masks.KEY in envs.info_spaces)
    return settings | ({"hindsight": goals.hindsight} if goals else {})


def warm_up(agent: Learner, collector: Collector) -> loop.WarmUp:
    assert collector.buffer is not None
    # A memory's states are stored, so it has to see the warm-up's steps too.
    random = agent.config.random_warm_up and not agent.policy.recurrent
    tags = _warm_up_tags(collector.buffer)
    return loop.WarmUp(collector, steps=agent.config.warm_up, random=random, tags=tags)


def _warm_up_tags(buffer: ReplayBuffer) -> dict[str, Any]:
    return {"warm_up": True} if "warm_up" in buffer.fields else {}


def before_acting(agent: Learner, demos: ReplayBuffer | None) -> list[loop.Stage]:
    config, policy, stages = agent.config, agent.policy, list[loop.Stage]()
    if demos is not None and "demonstrations" in agent.learns_from():
        stages.append(loop.Pretrain(agent, demos, getattr(config, "pretrain_updates", 0)))
    if hasattr(config, "epsilon_steps") and isinstance(policy, EpsilonGreedyPolicy):
        ends = config.epsilon_start, config.epsilon_end
        stages.append(loop.Explore(policy, *ends, config.epsilon_steps))
    return stages


def after_warm_up(agent: Learner, buffer: ReplayBuffer) -> list[loop.Stage]:
    """A learner that is not built on demonstrations does its pretraining on the warm-up's steps."""
    if hasattr(agent.config, "pretrain_updates") and "demonstrations" not in agent.learns_from():
        return [loop.Pretrain(agent, buffer, agent.config.pretrain_updates)]
    return []


def demonstrations(
    agent: Learner, envs: Pool | None, demos: Demos, seed: int, goals: GoalEnv | None
) -> ReplayBuffer | None:
    """`demos` in a buffer of the run's own. `envs` is None for a run on a dataset."""
    config = agent.config
    if envs is None:
        if demos is not None:
            raise ValueError("demos is given, but a run on a dataset has nothing to mix them with")
        return None
    if envs.agents:
        return None
    name, built_on_them = type(agent).__name__, "demonstrations" in agent.learns_from()
    if not (built_on_them or ("replay" in agent.learns_from() and hasattr(config, "demo_ratio"))):
        if demos is not None:
            raise ValueError(
                f"demos is given, but {name} has no replay to mix them into; "
                "DQN, SAC, TD3, TD3VAE, R2D2 and R2D3 do"
            )
        return None
    if demos is None:
        if config.demo_ratio or (built_on_them and getattr(config, "pretrain_updates", 0)):
            raise ValueError(
                f"{name} needs an expert's steps at a demo_ratio of {config.demo_ratio}; "
                "pass them as demos= or --demos"
            )
        return None
    if not isinstance(demos, ReplayBuffer | str | os.PathLike):
        raise TypeError(
            f"demos is a {type(demos).__name__}, expected a file's name or a ReplayBuffer, "
            "which rlcore.datasets makes from arrays or episodes"
        )
    settings = dataset_settings(agent, envs)
    if goals:
        settings["hindsight"] = dataclasses.replace(goals.hindsight, strict=True)
    settings["seed"] = seeding.derive(seed, "demonstrations")
    spec = Spec(envs.spec.observation_space, envs.spec.action_space)
    if not isinstance(demos, ReplayBuffer):
        buffer = datasets.from_file(demos, spec, **settings)
    else:
        episodes = fitted_to(demos, spec, "demos").episodes(partial=True)
        buffer = datasets.from_episodes(episodes, spec, **settings)
    if not buffer.ready:
        raise ValueError("demos has no steps")
    if goals:
        try:
            # Has their rewards checked now, before the run writes anything.
            buffer.sample(1)
        except ValueError as error:
            if goals.hindsight.strict:
                raise ValueError(f"in demos, {error}") from error
            _log.warning("demos are not relabelled: %s", error.__cause__)
            return demonstrations(agent, envs, demos, seed, None)
    return buffer


def _mixed(
    agent: Learner, buffer: ReplayBuffer, demos: ReplayBuffer | None, seed: int
) -> ReplayBuffer | Mix:
    if demos is None:
        return buffer
    return Mix([buffer, demos], [1 - agent.config.demo_ratio, agent.config.demo_ratio], seed=seed)


def _held_out(
    data: ReplayBuffer, share: float, seed: int
) -> tuple[ReplayBuffer, ReplayBuffer] | None:
    """Split by episode, since neighbouring steps are too alike to test each other."""
    episodes: list[Batch] = list(data.episodes(partial=True)) if share else []
    count = int(share * len(episodes))
    if count == 0:
        return None
    order = np.random.default_rng(seeding.derive(seed, "validation")).permutation(len(episodes))
    kept = {"gamma": data.gamma, "fields": data.fields, "frame_stack": data.settings.frame_stack}
    trained, held = (
        datasets.from_episodes((episodes[at] for at in part), data.spec, **kept)  # type: ignore[arg-type]
        for part in (order[count:], order[:count])
    )
    return trained, held

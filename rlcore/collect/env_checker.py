"""Tries an env, and says what would go wrong in training on it."""

import dataclasses
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore.collect.choosing import chooser
from rlcore.collect.evaluation import LONGEST_EPISODE
from rlcore.data import masks
from rlcore.data.nest import Nest, leaves, take
from rlcore.data.spec import Space, Spec, leaf_spaces
from rlcore.data.step import Step
from rlcore.envs.compiling import CompiledEnv
from rlcore.envs.config import PoolConfig
from rlcore.envs.jitting.env import JitEnv
from rlcore.envs.making import make, pool_with_masks
from rlcore.envs.pool import Pool
from rlcore.envs.resolving import resolve_env
from rlcore.errors import EnvError

_REPLAYED_STEPS = 200
# Enough episodes that rare states get a turn.
_ENOUGH_EPISODES, _LEAST_STEPS = 20, 2000


@dataclasses.dataclass
class Report:
    problems: dict[str, str] = dataclasses.field(default_factory=dict)
    """The first of each kind."""
    notes: list[str] = dataclasses.field(default_factory=list)
    steps: int = 0
    episodes: int = 0
    masked: set[tuple[bool, bool]] = dataclasses.field(default_factory=set)
    """The kinds of info that were acted on: whether from a reset, and whether with a mask."""


def check(
    env: Any, env_kwargs: Mapping[str, Any], *, steps: int, seconds: float, step_timeout: float
) -> Report:
    """Take up to `steps` random actions or `seconds`. A Python env runs in a worker."""
    report, source = Report(), resolve_env(env)
    apart: dict[str, Any] = (
        {}
        if any(isinstance(each, CompiledEnv) for each in source.sources)
        else {"native": False, "workers": 1, "step_timeout": step_timeout}
    )
    try:
        if isinstance(first := source.sources[0], JitEnv) and first.compiles:
            # The plain env is the one to try, since it can be timed out, but this has to compile.
            make(source, 1, env_kwargs=env_kwargs).close()
        with pool_with_masks(PoolConfig.of(source, 1, env_kwargs=env_kwargs, **apart)) as probe:
            spec, masks_found = probe.spec, masks.KEY in probe.info_spaces
        for label, own in _specs(probe).items():
            report.notes += [f"observations{label}: {own.observation_space}"]
            report.notes += [f"actions{label}: {own.action_space}"]
        # Whether or not a mask has been found, since later steps may give one.
        may_come = apart and masks.width(spec.action_space) and not masks.in_observation(spec)
        if masks_found or may_come:
            apart["info_keys"] = [masks.KEY]
        with make(source, 2, env_kwargs=env_kwargs, **apart) as envs:
            _play(envs, report, steps, time.monotonic() + seconds)
            _judge_masks(report, masks_found)
            _replay(envs, report, min(report.steps, _REPLAYED_STEPS))
    except EnvError as error:
        report.problems["failure"] = str(error)
    return report


def _specs(envs: Pool) -> dict[str, Spec]:
    if not (agents := envs.agents):
        return {"": envs.spec}
    return {f" of {', '.join(names)}": agents.spec(*names) for names in agents.grouped().values()}


def _steps(envs: Pool, seeds: list[int]) -> Iterator[Step]:
    """A reset, and then steps in which both envs take the first one's random action."""
    step, choose = envs.reset(seed=seeds), chooser(None, envs, 0)
    while True:
        yield step
        action = choose(step)
        step = envs.step(
            take(action, [0, 0]) if seeds[0] == seeds[1] and _alike(step, 0, step, 1) else action
        )


def _play(envs: Pool, report: Report, limit: int, deadline: float) -> None:
    space, stream = leaf_spaces(envs.spec.observation_space), _steps(envs, [1, 2])
    start, pays = next(stream), False
    cut = False
    _inspect_masks(report, start)
    _inspect(report, space, start.obs)
    for step in stream:
        _inspect(report, space, step.final_obs)
        _inspect_masks(report, step)
        if step.first.any():
            _inspect(report, space, step.obs)
        report.steps, report.episodes = report.steps + 1, report.episodes + int(step.first.sum())
        rewards = step.final_obs["rewards"] if envs.agents else step.reward
        pays, cut = pays or bool(rewards.any()), cut or bool(step.truncated.any())
        if (largest := np.abs(step.reward).max()) > np.finfo(np.float32).max:
            report.problems.setdefault("reward", f"a reward of size {largest:g} is beyond float32")
        enough = report.episodes >= _ENOUGH_EPISODES and report.steps >= _LEAST_STEPS
        if enough or report.steps >= limit or time.monotonic() > deadline:
            break
    remedy = (
        "truncate its agents after some steps"
        if envs.agents
        else "add gymnasium.wrappers.TimeLimit"
    )
    _judge_ends(report, envs.time_limit, cut, remedy)
    if not pays:
        report.notes.append("random actions never earned a reward, so learning may not start")
    if _alike(start, 0, start, 1):
        report.notes.append("two different seeds gave the same first observation")


def _judge_ends(report: Report, limit: int | None, cut: bool, limiting: str) -> None:
    if report.episodes == 0 and (limit is None or limit > LONGEST_EPISODE):
        remedy = limiting if limit is None else "shorten its time limit"
        report.problems["endless"] = (
            f"no episode ended in {report.steps:,} steps, and evaluation gives up after "
            f"{LONGEST_EPISODE:,}; {remedy}, or allow more --steps and --seconds"
        )
    elif report.episodes == 0:
        report.notes.append(f"no episode ended in {report.steps:,} steps; its limit is {limit:,}")
    elif limit is None and not cut:
        report.notes.append(
            f"it shows no time limit; if a good policy could play for ever, {limiting}"
        )


def _replay(envs: Pool, report: Report, count: int) -> None:
    """Two envs in one process differ if they share a global generator. One that is run again
    differs from itself if something outlasts its reset."""
    earlier: list[Step] = []
    for attempt in range(2):
        for number, step in zip(range(count + 1), _steps(envs, [0, 0]), strict=False):
            earlier.append(step)
            if not (
                _alike(step, 0, step, 1) and (attempt == 0 or _alike(step, 0, earlier[number], 0))
            ):
                report.problems["seeds"] = (
                    f"the same seed and actions gave different results after {number} steps, so "
                    "runs will not repeat; call super().reset(seed=seed), draw only from "
                    "self.np_random, and keep nothing from one episode to the next"
                )
                return


def _alike(one: Step, row: int, other: Step, other_row: int) -> bool:
    first, second = (leaves((s.obs, s.final_obs, s.reward, s.first)) for s in (one, other))
    return all(np.array_equal(a[row], b[other_row]) for a, b in zip(first, second, strict=True))


def _inspect(report: Report, space: Nest, obs: Nest, name: str = "obs") -> None:
    """Look for the faults that a pool lets through. It refuses bad shapes and values itself."""
    if isinstance(space, dict | tuple):
        for key in space if isinstance(space, dict) else range(len(space)):
            _inspect(report, space[key], obs[key], f"{name}[{key!r}]")
    elif isinstance(space, spaces.Box):
        _inspect_box(report, space, obs, name)


def _inspect_masks(report: Report, step: Step) -> None:
    if (present := step.info.get(f"_{masks.KEY}")) is not None:
        report.masked.update(zip(step.first.tolist(), present.tolist(), strict=True))


def _judge_masks(report: Report, found_by_training: bool) -> None:
    if not any(present for _, present in report.masked):
        return
    if (False, False) in report.masked or not found_by_training:
        report.problems["masks"] = (
            "only some infos have an action_mask; give one from every reset and every step"
        )
    elif (True, False) in report.masked:
        report.notes.append("a reset gives no action_mask, so any action may start an episode")


def _inspect_box(report: Report, box: Space, rows: Any, name: str) -> None:
    assert isinstance(box, spaces.Box)
    for kind, wrong in (
        ("infinite", np.isinf(rows)),
        ("bounds", (rows < box.low) | (rows > box.high)),
    ):
        if wrong.any():
            row, *at = map(int, np.argwhere(wrong)[0])
            place = tuple(at)
            why = (
                "which no network can take in"
                if kind == "infinite"
                else f"outside its space's {box.low[place]:g} to {box.high[place]:g}"
            )
            report.problems.setdefault(
                f"{kind} {name}", f"{name}{at or ''} was {rows[row][place]:g}, {why}"
            )
            return

"""What `train` does differently on a PettingZoo env."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any

from rlcore import loop
from rlcore.base import fingerprints, seeding
from rlcore.checkpoints import policies
from rlcore.collect.agent_collector import AgentCollector
from rlcore.collect.evaluation import against
from rlcore.collect.random_play import play_at_random
from rlcore.compute import ranks
from rlcore.configs import PPOConfig, RolloutConfig
from rlcore.data.actions import continuous_size
from rlcore.data.agents import STATE, Agents
from rlcore.data.spec import Spec
from rlcore.envs import Pool
from rlcore.learners import Learner
from rlcore.learners.per_agent import AgentLearners
from rlcore.loop.self_play import SelfPlay
from rlcore.replay import ReplayBuffer
from rlcore.training import data_stages
from rlcore.training.run_config import RunConfig

# Of the episodes. In the others the policy has every seat.
_AGAINST_EARLIER = 0.5
# A game has many positions to tell apart, and each outcome says little of any one move.
_PPO_IN_GAMES = {"hidden": (128, 128), "horizon": 256, "epochs": 4, "lr": 2e-3}
# Players who are sure of their choices reach few positions, and stay ignorant of all the others.
_ENTROPY_IN_GAMES = 0.15
_LEAST_GAMMA = 0.9


def settle(chosen: RunConfig, envs: Pool | None, refused: dict[str, Any]) -> None:
    """Fix the settings that follow from the env. `refused` has arguments that need one agent."""
    config: Any = chosen.config
    if envs is None or envs.agents is None:
        for name in ("policies", "self_play"):
            if getattr(config, name, None):
                raise ValueError(f"{name} is given, but the env has only one agent")
        return
    refused = refused | {"actors": chosen.options["actors"], "torchrun": ranks.count() > 1}
    for name in (name for name, value in refused.items() if value):
        raise ValueError(f"{name} does not work with a PettingZoo env")
    if not hasattr(config, "self_play"):
        raise ValueError("a learner for a PettingZoo env needs a RolloutConfig or a ReplayConfig")
    suited: dict[str, Any] = {}
    if config.self_play is None or chosen.is_free("gamma"):
        seen = play_at_random(envs, chosen.own_seed)
        if config.self_play is None:
            config = dataclasses.replace(config, self_play=seen.sums_to_zero)
        if seen.most_moves and (seen.always_truncated or config.self_play):
            # A longer horizon is mostly the critic's guess at steps that nobody ever takes.
            suited["gamma"] = min(max(1 - 1 / seen.most_moves, _LEAST_GAMMA), config.gamma)
    if config.self_play and isinstance(config, PPOConfig):
        suited |= _PPO_IN_GAMES
        if not continuous_size(envs.spec.action_space):
            suited["entropy_weight"] = _ENTROPY_IN_GAMES
    if envs.agents.state_space is not None and isinstance(config, RolloutConfig):
        suited["critic_only"] = (STATE,)
    free = {k: v for k, v in suited.items() if hasattr(config, k) and chosen.is_free(k)}
    chosen.config = config = dataclasses.replace(config, **free)
    if STATE in getattr(config, "critic_only", ()):
        envs.set_attr("reports_state", True)


def build(agents: Agents, config: Any, seed: int, one: Callable[[Spec, int], Learner]) -> Any:
    """A learner for each policy: itself if there is only one."""
    groups = agents.grouped(dict(config.policies))
    state = STATE in getattr(config, "critic_only", ())
    learners = {
        name: one(agents.spec(*members, state=state), seeding.derive(seed, f"policy {name}"))
        for name, members in groups.items()
    }
    for name, members in groups.items():
        learners[name].policy.agents = tuple(members)
    names = {agent: name for name, members in groups.items() for agent in members}
    return AgentLearners(learners, names) if len(learners) > 1 else learners.popitem()[1]


def opponent_of(given: Any, envs: Pool | None) -> tuple[Any, str | None]:
    """`train`'s `opponent` as evaluation takes it, and a text that tells it from others."""
    opponent: Any
    if given is None or (isinstance(given, str) and given == "random"):
        opponent, text = given, given
    else:
        opponent = policies.load(given) if isinstance(given, str | os.PathLike) else given
        opponent = getattr(opponent, "policy", opponent)
        weights = getattr(opponent, "parameters", None)
        text = fingerprints.digest(list(weights())) if weights else fingerprints.name_of(opponent)
    if opponent is not None:
        # So that one which does not fit is refused before any training.
        options = against(opponent, None, envs)
        assert envs is not None
        AgentCollector(None, envs, **options).close()
    return opponent, text


def stages(stack: contextlib.ExitStack, learner: Any, envs: Pool, seed: int) -> list[loop.Stage]:
    """Those that collect and learn."""
    config, several = learner.config, isinstance(learner, AgentLearners)
    each: dict[str, Learner] = learner.by_name if several else {"": learner}
    first, options = next(iter(each.values())), dict[str, Any](seed=seed)
    found = [stage for one in each.values() for stage in data_stages.before_acting(one, None)]
    if config.self_play:
        found.append(meeting := SelfPlay(learner.policy, seed))
        options |= {"opponent": meeting.opponent, "opponent_share": _AGAINST_EARLIER}
    if "replay" not in first.learns_from():
        collector: Any = stack.enter_context(AgentCollector(learner.policy, envs, **options))
        found.append(loop.Roll(collector, config.horizon))
        learning = {name: loop.Learn(one) for name, one in each.items()}
    else:
        buffers = {
            name: ReplayBuffer(
                config.capacity,
                one.spec,
                **data_stages.replay_settings(one, envs, None),
                seed=seeding.derive(seed, f"replay {name}"),
            )
            for name, one in each.items()
        }
        by_agent = (
            {a: buffers[n] for a, n in learner.policy.names.items()} if several else buffers[""]
        )
        options["random_hold"] = config.random_hold
        collector = stack.enter_context(AgentCollector(learner.policy, envs, by_agent, **options))
        found.append(data_stages.warm_up(first, collector))
        found += [s for n, one in each.items() for s in data_stages.after_warm_up(one, buffers[n])]
        found.append(loop.Collect(collector, config.horizon * config.num_envs))
        pace = config.steps_per_update
        learning = {
            n: loop.Learn(one, buffers[n], steps_per_update=pace) for n, one in each.items()
        }
    if not several:
        return [*found, *learning.values()]
    turns = _Turns(learner)
    for name, stage in learning.items():
        found += [turns.before(name), stage, turns.after(name)]
    return [turns, *found]


class _Turns:
    """Gives each policy's `Learn` its own rollout, and its metrics names of their own."""

    def __init__(self, learners: AgentLearners) -> None:
        self._learners, self._rollouts, self._earlier = learners, dict[str, Any](), 0

    def __call__(self, ctx: loop.Context) -> None:
        self._rollouts = {}

    @contextlib.contextmanager
    def running(self, ctx: loop.Context, stages: object) -> Iterator[None]:
        ctx.learner = self._learners  # type: ignore[assignment]
        yield

    def before(self, name: str) -> loop.Stage:
        def hand_over(ctx: loop.Context) -> None:
            self._rollouts = ctx.batch if isinstance(ctx.batch, dict) else self._rollouts
            ctx.batch, self._earlier = self._rollouts.get(name), len(ctx.results)

        return hand_over

    def after(self, name: str) -> loop.Stage:
        def rename(ctx: loop.Context) -> None:
            for at, result in enumerate(ctx.results[self._earlier :], self._earlier):
                metrics = {f"{name}/{key}": value for key, value in result.metrics.items()}
                ctx.results[at] = type(result)(metrics, result.priorities)

        return rename

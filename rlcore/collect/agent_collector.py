"""The collector of a pool of multi-agent envs, in which each agent is a stream of steps."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rlcore.base import checks, seeding
from rlcore.collect import moves
from rlcore.collect.players import OneAtATime, Players, Role, for_each_agent
from rlcore.collect.scores import Scores
from rlcore.collect.stats import Stats
from rlcore.data import masks
from rlcore.data.agents import reads_state
from rlcore.data.batch import Rollout
from rlcore.data.nest import Nest, map_leaves, put, take
from rlcore.data.step import Step
from rlcore.envs import Pool
from rlcore.errors import Error
from rlcore.replay.buffer import ReplayBuffer, Tags

# A learner traces each shape of rollout anew, so their widths come from a ladder of this ratio.
_RUNG = 2**-0.25
# How far past its horizon a rollout goes, to be as wide as the last.
_MOST_OVERRUN = 1.25


class AgentCollector:
    """What `Collector` is on a PettingZoo pool. A step of a stream runs from an agent's move to its
    next one or its end, with all the reward in between. `steps` counts steps of the envs.

    Args:
        policy: One for all the agents, or a mapping from each agent to its own.
        buffer: Likewise. Its spec is `envs.agents.spec` of the agents that share it.
        opponent: "random", a policy or a function of one observation. It plays all the seats but
            one, which goes round from one episode to the next, and its steps are not kept.
        opponent_share: The share of the episodes in which it does.
    """

    envs_report = False

    def __init__(
        self,
        policy: Any,
        envs: Pool,
        buffer: ReplayBuffer | Mapping[str, ReplayBuffer] | None = None,
        *,
        explore: bool = True,
        seed: int | None = None,
        random_hold: int = 1,
        opponent: Any = None,
        opponent_share: float = 1.0,
    ) -> None:
        agents = envs.agents
        assert agents is not None
        self.envs, self.policy, self._explore = envs, policy, explore
        self.stats: Stats | None = None
        seed = seeding.derive(envs.first_seed if seed is None else seed, "random actions")
        buffers = for_each_agent(buffer, agents, "buffer")
        self._own = Players(
            policy, agents, (seed, checks.integer("random_hold", random_hold)), buffers
        )
        self._buffers: dict[Role, ReplayBuffer] = {}
        for role in self._own.roles:
            if (own := buffers[role.members[0]]) is not None:
                self._adopt(role, own)
        self.buffer = next(iter(self._buffers.values()), None)
        self._others = None
        if opponent is not None:
            self._others = Players(_as_policy(opponent), agents, (seeding.derive(seed, "other"), 1))
        share = 0 if opponent is None else checks.fraction("opponent_share", opponent_share)
        self._scores = Scores(agents, {role.name: role.places for role in self._own.roles}, share)
        self._first = np.ones((envs.num_envs, len(agents.names)), np.bool_)
        self._latest: Step | None = None
        self._widths: dict[Role, int] = {}
        self._closed, self._turn, self._version = False, 0, -1
        envs.collectors.add(self)

    def reset(self, *, seed: seeding.Seed = None) -> None:
        """Start new episodes. A move that has had no outcome is dropped."""
        if self._closed:
            raise Error("the collector or its pool is closed")
        self._latest = None
        step = self.envs.reset(seed=seed)
        self._begin(step.ids)
        self._latest, self._version = step, self.envs.backend.core.version

    def collect(
        self,
        *,
        steps: int | None = None,
        episodes: int | None = None,
        random: bool = False,
        tags: Tags = None,
    ) -> Stats:
        """Take `steps` steps, rounded up to whole steps of the pool, or finish `episodes`."""
        if (steps is None) == (episodes is None):
            raise ValueError("pass either steps or episodes")
        count = self.envs.num_envs
        if steps is not None:
            rounds = -(-checks.integer("steps", steps) // count)
            self._run(lambda done: done < rounds, random=random, tags=tags)
        else:
            each, extra = divmod(checks.integer("episodes", episodes), count)
            quotas = each + ((np.arange(count) - self._turn) % count < extra)
            self._turn += extra
            self._run(lambda done: True, quotas, random, tags)
        assert self.stats is not None
        return self.stats

    def rollout(self, horizon: int) -> Any:
        """About `horizon` steps of every env, as a rollout [horizon, columns] without padding.

        With several policies it is a dict of those, by name. One with too few steps has None. The
        steps that do not fill a column come first in the next rollout.
        """
        horizon = checks.integer("horizon", horizon)
        if self._buffers:
            raise ValueError("a multi-agent collector with a buffer makes no rollouts")
        logs = {}
        for role in self._own.roles:
            logs[role] = role.moves = role.moves or moves.Moves(role.spec.num_envs)

        def goes_on(done: int) -> bool:
            short = any(log.complete < horizon * self._width(role) for role, log in logs.items())
            return done < horizon or (short and done < _MOST_OVERRUN * horizon)

        self._run(goes_on)
        found: dict[str, Rollout | None] = {}
        for role, log in logs.items():
            self._widths[role] = width = _rung(log.complete // horizon, self._full_width(role))
            found[role.name] = (
                moves.as_rollout(log.take(horizon * width), horizon) if width else None
            )
        return found if len(found) > 1 else found.popitem()[1]

    def play(self, quotas: Sequence[int], max_steps: int) -> tuple[Stats, NDArray[np.int64]]:
        """Finish each env's quota of episodes within `max_steps`. Also gives each episode's env."""
        envs = self._run(lambda done: done < max_steps, np.array(quotas))
        assert self.stats is not None
        return self.stats, envs

    def open_episodes(self) -> tuple[NDArray[np.float64], NDArray[np.int64], dict[str, Any]]:
        """The return, length and latest info of the episode that each env is in."""
        return self._scores.of(np.arange(self.envs.num_envs), self._ready().info)

    def joint_action(self, step: Step, wanted: NDArray[np.bool_], random: bool = False) -> Nest:
        """What the players do in the `wanted` envs, given the latest step of them all."""
        own = self._scores.seat(wanted)
        acting, action = (step.obs["acting"] != 0) & wanted[:, None], self._own.blank()
        self._own.play(step, acting & own, self._first, action, self._explore, random)
        if self._others is not None:
            self._others.play(step, acting & ~own, self._first, action, self._explore, False)
        self._first &= ~acting
        return action

    def state_dict(self) -> dict[str, Any]:
        """PettingZoo's envs cannot be restored, so only their attributes are kept."""
        return {"attributes": [[*place, value] for place, value in self.envs.attributes.items()]}

    def load_state_dict(self, state: dict[str, Any], *, seed: int | None = None) -> bool:
        self.envs.set_attributes({(at, name): value for at, name, value in state["attributes"]})
        self.reset(seed=seed)
        return False

    def close(self) -> None:
        self._closed, self._latest = True, None
        self.envs.collectors.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _adopt(self, role: Role, buffer: ReplayBuffer) -> None:
        assert self.envs.agents is not None
        if role.policy is role.random:
            role.with_state = reads_state(buffer.spec)
        spec = self.envs.agents.spec(*role.members, state=role.with_state)
        spec.require_same_spaces(buffer.spec, "buffer")
        if buffer.spec.num_envs < spec.num_envs or buffer in self._buffers.values():
            raise ValueError(
                f"{', '.join(role.members)} need a buffer of their own with {spec.num_envs} "
                "streams; make it with envs.agents.spec(*those_agents)"
            )
        self._buffers[role], role.moves = buffer, moves.Moves(spec.num_envs)

    def _ready(self) -> Step:
        if self._latest is None or self._version != self.envs.backend.core.version:
            self.reset()
        assert self._latest is not None
        return self._latest

    def _run(
        self,
        goes_on: Callable[[int], bool],
        quotas: NDArray[Any] | None = None,
        random: bool = False,
        tags: Tags = None,
    ) -> NDArray[np.int64]:
        """Set `stats`, and return the env of each episode that ended."""
        latest, self._latest = self._ready(), None
        left = np.full(self.envs.num_envs, math.inf) if quotas is None else quotas.copy()
        ended, rounds, steps, seconds = [self._ended(latest, np.zeros(0, int))], 0, 0, 0.0
        while len(ids := np.flatnonzero(left > 0)) and goes_on(rounds):
            start = time.perf_counter()
            action = take(self.joint_action(latest, left > 0, random), ids)
            seconds += time.perf_counter() - start
            step = self.envs.step(action, None if len(ids) == len(left) else ids)
            self._take_in(step)
            if step.first.any():
                ended.append(self._ended(step, np.flatnonzero(step.first & ~step.restarted)))
                left[ended[-1][0]] -= 1
                self._begin(ids[step.first])
            if len(ids) == len(left):
                latest = step
            else:
                put((latest.obs, latest.info), ids, (step.obs, step.info))
            rounds, steps = rounds + 1, steps + len(ids)
        for role, buffer in self._buffers.items():
            if role.moves and role.moves.complete:
                moves.store(role.moves.take(role.moves.complete), buffer, tags)
        envs, *episodes = map_leaves(lambda *parts: np.concatenate(parts), *ended)
        self.stats = Stats(steps, episodes[0], episodes[1], episodes[2], seconds)
        self._latest, self._version = latest, self.envs.backend.core.version
        return envs  # type: ignore[no-any-return]

    def _take_in(self, step: Step) -> None:
        """Close the move of each agent that is to act again, or has ended."""
        final, real = step.final_obs, ~step.restarted[:, None]
        terminated, truncated = final["terminations"] != 0, final["truncations"] != 0
        heard = ((final["acting"] != 0) | terminated | truncated) & real
        # A wrapper around the joint env may end the episode for agents that would go on.
        truncated |= step.first[:, None] & ~terminated
        self._scores.add(step.ids, final["rewards"], heard)
        self._first[step.ids] |= heard & (terminated | truncated)
        for role in self._own.roles:
            if role.moves is None:
                continue
            streams = role.streams(step.ids)
            if (closing := role.rows(heard) & role.moves.are_open(streams)).any():
                after = role.view(final, step.final_info)
                outcome = {
                    "reward": final["rewards"],
                    "terminated": terminated,
                    "truncated": truncated,
                }
                outcome = map_leaves(role.rows, outcome) | {"next_obs": after["obs"]}
                outcome |= {masks.NEXT_KEY: after[masks.KEY]} if masks.KEY in after else {}
                role.moves.close(streams[closing], take(outcome, closing))

    def _ended(self, step: Step, rows: NDArray[np.int64]) -> tuple[Any, ...]:
        envs = step.ids[rows]
        return envs, *self._scores.of(envs, take(step.final_info, rows))

    def _begin(self, envs: NDArray[np.int64]) -> None:
        self._first[envs] = True
        self._scores.begin(envs)
        for role in self._own.roles:
            if role.moves is not None:
                role.moves.drop(role.streams(envs))

    def _full_width(self, role: Role) -> int:
        agents = self.envs.agents
        assert agents is not None
        return max(role.spec.num_envs // (len(agents.names) if agents.by_turns else 1), 1)

    def _width(self, role: Role) -> int:
        return self._widths.get(role, self._full_width(role))


def _rung(columns: int, full: int) -> int:
    """The widest on the ladder through `full` that so many columns can fill."""
    if not columns:
        return 0
    down = math.ceil(math.log(columns / full, _RUNG) - 1e-9)
    return min(max(round(full * _RUNG**down), 1), columns)


def _as_policy(opponent: Any) -> Any:
    if isinstance(opponent, str):
        checks.one_of("opponent", opponent, ["random"])
        return None
    if isinstance(opponent, Mapping):
        return {name: _as_policy(each) for name, each in opponent.items()}
    is_function = (
        callable(opponent) and not hasattr(opponent, "act") and not hasattr(opponent, "by_agent")
    )
    return OneAtATime(opponent) if is_function else opponent

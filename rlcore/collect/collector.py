"""Runs a policy in a pool, and keeps what happens."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rlcore import _core
from rlcore.base import checks, seeding
from rlcore.collect.agent_collector import AgentCollector
from rlcore.collect.layout import CollectorLayout
from rlcore.collect.policy_runner import FunctionPolicy, Policy, PolicyLike, PolicyRunner
from rlcore.collect.random_policy import RandomPolicy
from rlcore.collect.stats import Stats
from rlcore.data.batch import Batch, Recorded, Rollout
from rlcore.data.nest import Nest, map_leaves, take
from rlcore.envs import Pool
from rlcore.errors import Error
from rlcore.replay.buffer import ReplayBuffer, Tags
from rlcore.replay.settings import SUCCESSOR

_STEP_FIELDS = (
    "obs",
    "final_obs",
    "info",
    "final_info",
    "first",
    "reward",
    "terminated",
    "truncated",
)


class Collector:
    """Steps `envs` with `policy`, and adds every transition to `buffer` if there is one.

    Episodes carry on from one call to the next. The envs are reset at the first call, after an
    error, and if anything else has stepped or reset them.

    Args:
        policy: A `Policy`, a function from observations to actions, or None for random actions.
        explore: Passed to the policy's `act`.
        wait_num: Act on the first this many envs to finish, so that a slow one stalls nothing.
            The order of steps then depends on timing.
        overlap: Step half of the envs while the policy acts on the other half.
        streams: The buffer's stream for each env, where several collectors share one.
        seed: For random actions. By default it follows from the pool's.
        random_hold: Steps for which a random action is repeated, in every fourth episode.

    On a pool of PettingZoo envs, the result is an `AgentCollector`.
    """

    def __new__(cls, policy: Any = None, envs: Any = None, *arguments: Any, **options: Any) -> Any:
        if isinstance(envs, Pool) and envs.agents:
            return AgentCollector(policy, envs, *arguments, **options)
        return super().__new__(cls)

    def __init__(
        self,
        policy: PolicyLike,
        envs: Pool,
        buffer: ReplayBuffer | None = None,
        *,
        explore: bool = True,
        wait_num: int | None = None,
        overlap: bool = False,
        streams: Sequence[int] | None = None,
        seed: int | None = None,
        random_hold: int = 1,
    ) -> None:
        if not isinstance(envs, Pool):
            raise TypeError(f"envs is {envs!r}, expected a pool from rlcore.make")
        if not isinstance(buffer, ReplayBuffer | None):
            raise TypeError(f"buffer is {buffer!r}, expected a ReplayBuffer or None")
        if buffer is not None:
            envs.spec.require_same_spaces(buffer.spec, "buffer")
            streams = range(envs.num_envs) if streams is None else streams
            if len(streams) != envs.num_envs or buffer.spec.num_envs < envs.num_envs:
                raise ValueError(
                    f"buffer has {min(buffer.spec.num_envs, len(streams))} streams to write to, "
                    f"expected one for each of {envs.num_envs} envs"
                )
        backend, stepper = envs.backend, envs.stepper
        self._subsets = backend.core.steps_subsets
        self._wait_num = (
            0 if wait_num is None else checks.integer("wait_num", wait_num, 1, envs.num_envs)
        )
        if self._wait_num and overlap:
            raise ValueError("wait_num and overlap are two ways to pace the envs; pass only one")
        if (self._wait_num or overlap) and not self._subsets:
            raise ValueError("wait_num and overlap step envs apart, which a vector env cannot do")

        self.envs, self.buffer = envs, buffer
        self.stats: Stats | None = None
        """The statistics of the last call, whichever method it was."""
        self._explore, self._overlap = explore, overlap
        self._seed = envs.first_seed if seed is None else seed
        self._stores = buffer is not None and bool(buffer.fields or buffer.sequences)
        self._successor_fields = _successor_fields(envs, buffer)
        self._random_policy = RandomPolicy(
            envs.spec,
            seeding.derive(self._seed, "random actions"),
            checks.integer("random_hold", random_hold),
        )
        self._random = self._runner_for(self._random_policy)

        self.policy = policy
        self._open: _core.Collector | None = _core.Collector(
            stepper,
            None if buffer is None else buffer.binding,
            streams,
            self._wait_num,
            overlap,
            backend.reports_episodes,
        )
        self._sound, self._failed = False, False
        self._next_extra_episode = 0
        envs.collectors.add(self)

    @property
    def policy(self) -> PolicyLike:
        """Can be replaced, which also clears the envs' memory."""
        return self._policy

    @policy.setter
    def policy(self, policy: Any) -> None:
        if not (policy is None or hasattr(policy, "act") or callable(policy)):
            raise TypeError(f"policy is {policy!r}, expected a Policy, a function or None")
        self._policy: PolicyLike = policy
        if self._stores and policy is not None and not hasattr(policy, "act"):
            policy = FunctionPolicy(policy)
        self._runner = self._runner_for(policy) if hasattr(policy, "act") else None

    def reset(self, *, seed: seeding.Seed = None) -> None:
        """Start new episodes. Open ones are stored as truncated."""
        core = self._loop()
        self._failed = True
        core.adopt(self.envs.reset(seed=seed).ids)
        self._sound, self._failed = True, False

    def collect(
        self,
        *,
        steps: int | None = None,
        episodes: int | None = None,
        random: bool = False,
        tags: Tags = None,
    ) -> Stats:
        """Take `steps` transitions, rounded up to whole steps of the pool, or finish `episodes`.

        Each env's share of the episodes is fixed in advance, and it waits once it has done them.
        `tags` gives fields of the buffer one value for all these steps. The others are filled from
        the policy's extras or the pool's `info_keys` of the same name, or else with their default.
        A field next_KEY gets the successor's info.
        """
        if (steps is None) == (episodes is None):
            raise ValueError("pass either steps or episodes")
        if episodes is not None:
            self._run(random, tags, episodes=self._quotas(episodes))
        elif self._wait_num:
            self._run(random, tags, steps=checks.integer("steps", steps))
        else:
            self._run(
                random, tags, steps_per_env=-(-checks.integer("steps", steps) // self.envs.num_envs)
            )
        assert self.stats is not None
        return self.stats

    def rollout(self, horizon: int) -> Rollout:
        """The next `horizon` steps of every env, shaped [horizon, num_envs].

        The fields are those of `ReplayBuffer.add`, `first`, `restarted`, each of the pool's
        `info_keys` as KEY and next_KEY, and the policy's extras.
        """
        horizon, count = checks.integer("horizon", horizon), self.envs.num_envs
        self._ready().drain()
        state = self._runner and self._runner.snapshot()
        _, fields = self._record(steps_per_env=horizon, rollout_rows=horizon * count)
        if self._wait_num or self._overlap:
            fields = take(fields, np.arange(horizon * count).reshape(count, horizon).T)
        else:
            fields = map_leaves(lambda x: x.reshape(horizon, count, *x.shape[1:]), fields)
        rollout = Rollout(fields, shape=(horizon, count))
        rollout.state = self._runner and self._runner.cleared(
            state, np.arange(count), rollout.first[0]
        )
        return rollout

    def episodes(self, count: int, *, max_length: int | None = None) -> list[Batch]:
        """Whole episodes, with the fields of a rollout. Envs in mid-episode are reset first.

        With `max_length`, an env stops after that many steps for each episode of its share, and
        the episode that it was in is returned as truncated.
        """
        quotas = self._quotas(count)
        core = self._ready()
        core.drain()
        if len(running := core.mid_episode()):
            core.adopt(self.envs.reset(running if self._subsets else None).ids)
        most = max_length and checks.integer("max_length", max_length) * max(quotas)
        envs, fields = self._record(
            episodes=quotas, steps_per_env=most, heed_reports=False, rollout_rows=0
        )
        steps = Recorded(fields)
        starts = np.flatnonzero(steps.first)
        episodes = []
        for start, end in zip(starts, [*starts[1:], len(steps)], strict=True):
            last = end - 1
            steps.truncated[last] |= not steps.terminated[last]
            if not steps.restarted[last] and quotas[envs[last]] > 0:
                quotas[envs[last]] -= 1
                episodes.append(steps[start:end])
        return episodes

    def play(self, quotas: Sequence[int], max_steps: int) -> tuple[Stats, NDArray[np.int64]]:
        """Finish each env's quota of episodes within `max_steps`. Also gives each episode's env."""
        envs = self._run(False, episodes=list(quotas), steps_per_env=max_steps)["envs"]
        assert self.stats is not None
        return self.stats, envs

    def open_episodes(self) -> tuple[NDArray[np.float64], NDArray[np.int64], dict[str, Any]]:
        """The return, length and latest info of the episode that each env is in."""
        step, returns, lengths = self._loop().snapshot()
        return returns, lengths, step.info

    @property
    def envs_report(self) -> bool:
        """Whether the envs are known to report their own episodes, in info["episode"]."""
        return self._loop().envs_report

    def state_dict(self) -> dict[str, Any]:
        """Where the envs are, as plain values and arrays, without the policy or the buffer."""
        # After a failure the envs are left alone, since they may be hung or gone.
        core = self._loop() if self._failed else self._ready()
        if not self._failed:
            core.drain()
        step, returns, lengths = core.snapshot()
        return {
            "envs": None if self._failed else self.envs.backend.snapshot(),
            "attributes": [[*place, value] for place, value in self.envs.attributes.items()],
            "step": {name: getattr(step, name) for name in _STEP_FIELDS},
            "returns": returns,
            "lengths": lengths,
            "memory": self._runner and self._runner.snapshot(),
            "noise": self._random_policy.noise.state(),
            "random_episodes": self._random_policy.episodes.copy(),
            "next_extra_episode": self._next_extra_episode,
        }

    def load_state_dict(self, state: dict[str, Any], *, seed: int | None = None) -> bool:
        """Carry on from there, and say whether that is exact, which takes native envs.

        Other envs are reset with `seed`, and their open episodes are truncated.
        """
        core = self._loop()
        self.envs.set_attributes(
            {(index, name): value for index, name, value in state["attributes"]}
        )
        self._random_policy.noise.restore(state["noise"].tolist())
        self._random_policy.episodes[:] = state["random_episodes"]
        self._next_extra_episode = state["next_extra_episode"]
        step = self.envs.reset(seed=seed)
        exact = state["envs"] is not None and self.envs.backend.restore(state["envs"])
        if exact:
            step = dataclasses.replace(step, **map_leaves(np.array, state["step"]))
            core.resume(step, state["returns"].tolist(), state["lengths"].tolist())
            if self._runner is not None:
                self._runner.restore(state["memory"])
        else:
            core.adopt(step.ids)
        self._sound = True
        return exact

    def close(self) -> None:
        """Give up the pool, which stays open, so that it can be evaluated on."""
        self._open = None
        self.envs.collectors.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _loop(self) -> _core.Collector:
        if self._open is None:
            raise Error("the collector or its pool is closed")
        return self._open

    def _ready(self) -> _core.Collector:
        core = self._loop()
        if not (self._sound and core.in_step_with_pool):
            self.reset()
        return core

    def _quotas(self, episodes: int) -> list[int]:
        """An even split. What is left over goes to the envs in turn, from one call to the next."""
        count = self.envs.num_envs
        each, extra = divmod(checks.integer("episodes", episodes), count)
        first, self._next_extra_episode = (
            self._next_extra_episode,
            (self._next_extra_episode + extra) % count,
        )
        return [each + ((env - first) % count < extra) for env in range(count)]

    def _runner_for(self, policy: Policy) -> PolicyRunner:
        fields = {} if self.buffer is None else self.buffer.fields
        sequences = None if self.buffer is None else self.buffer.sequences
        layout = CollectorLayout(
            self.envs.spec, self.envs.info_spaces, fields, sequences and sequences.state
        )
        return PolicyRunner(policy, layout, self._explore)

    def _choose(self, random: bool) -> Any:
        """What the C++ loop calls: a PolicyRunner with each step, or a function with its obs."""
        if not random and self._policy is not None:
            return self._runner or self._policy
        # The policy will not have seen these steps, so what it remembers is out of date.
        self.policy = self._policy
        return self._random

    def _run(self, random: bool, tags: Tags = None, **limits: Any) -> dict[str, Any]:
        if tags and self.buffer is None:
            raise ValueError("tags is given, but the collector has no buffer")
        constants = {} if self.buffer is None else self.buffer.field_constants(tags, {})
        core, runner = self._ready(), self._choose(random)
        if isinstance(runner, PolicyRunner):
            runner.layout.tags = tuple(tags or ())
            runner.layout.on_all_envs = not (
                self._wait_num or self._overlap or "episodes" in limits
            )
            runner = runner.captured(lambda: core.snapshot()[0]) or runner
        if self._successor_fields:
            core.fill_from_final_info(
                [pair for name, pair in self._successor_fields.items() if name not in (tags or ())]
            )
        self._sound, self._failed = False, True
        result = core.run(runner, isinstance(runner, PolicyRunner), constants, **limits)
        self._sound, self._failed = True, False
        self.stats = Stats(
            result["steps"],
            result["returns"],
            result["lengths"],
            result["info"],
            result["policy_seconds"],
        )
        return result

    def _record(self, **limits: Any) -> tuple[NDArray[np.int64], dict[str, Nest]]:
        """Run, and return each step's env and fields: by env, unless it is a lockstep rollout."""
        log: list[Any] = []
        runner = self._runner
        if runner is not None:
            runner.log = log
        try:
            fields = self._run(False, **limits)["rollout"]
        finally:
            if runner is not None:
                runner.log = None
        envs, info, final_info = (fields.pop(name) for name in ("env", "info", "final_info"))
        fields["reward"] = fields["reward"].astype(np.float32)
        extras = (
            map_leaves(lambda *parts: np.concatenate(parts), *(e for _, e in log)) if log else {}
        )
        if clashes := extras.keys() & fields.keys():
            raise ValueError(f"the policy's extras use the name {clashes.pop()!r}, which is taken")
        for key in self.envs.info_spaces:
            fields = {key: info[key], SUCCESSOR + key: final_info[key]} | fields
        if self._wait_num or self._overlap or "episodes" in limits:
            order = np.argsort(envs, kind="stable")
            envs, fields = envs[order], take(fields, order)
            if extras:
                extras = take(
                    extras, np.argsort(np.concatenate([ids for ids, _ in log]), kind="stable")
                )
        return envs, fields | extras


def _successor_fields(envs: Pool, buffer: ReplayBuffer | None) -> dict[str, tuple[int, int]]:
    """The position of each field next_KEY, and that of the info column which fills it."""
    found = {}
    for position, (name, field) in enumerate(buffer.fields.items() if buffer is not None else ()):
        key = name.removeprefix(SUCCESSOR)
        if key != name and (space := envs.info_spaces.get(key)) is not None:
            if (field.shape, field.dtype) != (space.shape, space.dtype):
                raise ValueError(
                    f"the field {name!r} is {field.dtype} of shape {field.shape}, "
                    f"expected {space.dtype} of shape {space.shape} as info[{key!r}] is"
                )
            # Each key's column is followed by that of its presence.
            found[name] = position, 2 * list(envs.info_spaces).index(key)
    return found

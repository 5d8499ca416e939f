"""The first lines of a run, which say what was chosen on the user's behalf."""

import collections
from typing import Any

from rlcore import compute
from rlcore.data import masks
from rlcore.data.agents import STATE, Agents
from rlcore.envs import Pool
from rlcore.learners import Learner
from rlcore.learners.per_agent import each_learner
from rlcore.replay import ReplayBuffer
from rlcore.training.record import RunRecord


def title(learner: Learner, source: Pool | ReplayBuffer, record: RunRecord, settings: str) -> str:
    agent = each_learner(learner)[0]
    native = agent.device.type == "cpu" and compute.switched_on()
    facts = [
        f"{type(agent).__name__} on {_describe(source, record)} with {settings}",
        f"seed {record.seed}",
        f"{'native kernels' if native else 'torch'} on {agent.device}",
    ]
    if isinstance(source, Pool) and source.agents:
        facts += _of_agents(source.agents, agent.config)
    if actors := record.actors:
        facts.append(f"{actors} such actor{'s' * (actors > 1)}{' on Ray' * record.on_ray}")
    if record.ranks > 1:
        facts.append(f"{record.ranks} such ranks")
    if goals := record.config.get("hindsight"):
        facts.append(f"hindsight with {goals} goals a step")
    if ratio := record.config.get("demo_ratio"):
        facts.append(f"{100 * ratio:g}% demonstrations")
    carried = source.info_spaces if isinstance(source, Pool) else source.fields
    if agent.policy.mask_in_obs or masks.KEY in carried:
        facts.append("action masks")
    return ", ".join([*facts, *dict.fromkeys(map(str, agent.policy.inputs.image_readers))])


def capture_status(learner: Learner) -> str:
    """How the parts of an update and acting have run, once there has been an update."""
    agent = each_learner(learner)[0]
    statuses = agent.updater.statuses
    if statuses and (acting := agent.policy.acting.status or agent.policy.graphs.status):
        statuses["acting"] = acting
    parts = collections.defaultdict(list)
    for part, status in statuses.items():
        parts[status].append(part)
    return "; ".join(f"{', '.join(names)}: {status}" for status, names in parts.items())


def _of_agents(agents: Agents, config: Any) -> list[str]:
    names = list(agents.grouped(dict(config.policies)))
    sharing = "one policy" if len(names) == 1 else f"the policies {' and '.join(names)}"
    how = "by turns" if agents.by_turns else "acting together"
    facts = [f"{len(agents.names)} agents {how} with {sharing}"]
    facts.append("self-play" if config.self_play else "no self-play")
    return facts + ["a critic of the env's state"] * (STATE in getattr(config, "critic_only", ()))


def _describe(source: Pool | ReplayBuffer, record: RunRecord) -> str:
    if isinstance(source, ReplayBuffer):
        return f"a dataset of {len(source):,} steps"
    if source.native:
        return f"{source.name} ({source.num_envs} native envs)"
    workers = "" if record.actors else f", {source.workers or 'no'} workers"
    return f"{source.name} ({source.num_envs} envs{workers})"

"""A policy as a function from a pool's step to its next actions, for a loop of one's own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlcore.collect.agent_collector import AgentCollector
from rlcore.collect.evaluation import against
from rlcore.collect.layout import CollectorLayout
from rlcore.collect.policy_runner import PolicyRunner
from rlcore.collect.random_policy import RandomPolicy
from rlcore.data.nest import Nest
from rlcore.data.step import Step
from rlcore.envs import Pool


def chooser(policy: Any, envs: Pool, seed: int, opponent: Any = None) -> Callable[[Step], Nest]:
    """It does not explore, and None acts at random. Each step must be of all the envs."""
    if not envs.agents:
        layout = CollectorLayout(envs.spec, envs.info_spaces, {}, None)
        runner = PolicyRunner(policy or RandomPolicy(envs.spec, seed), layout, False)
        return lambda step: runner(step)[0]
    options = against(opponent, policy, envs)
    with AgentCollector(policy, envs, explore=False, seed=seed, **options) as players:
        return lambda step: players.joint_action(step, np.ones(envs.num_envs, np.bool_))

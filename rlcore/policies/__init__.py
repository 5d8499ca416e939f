"""Trained policies: torch modules that a collector can run."""

from rlcore.policies.base import NetworkPolicy
from rlcore.policies.deterministic import DeterministicPolicy
from rlcore.policies.greedy import EpsilonGreedyPolicy
from rlcore.policies.stochastic import CategoricalPolicy, GaussianPolicy, SquashedGaussianPolicy

__all__ = [
    "CategoricalPolicy",
    "DeterministicPolicy",
    "EpsilonGreedyPolicy",
    "GaussianPolicy",
    "NetworkPolicy",
    "SquashedGaussianPolicy",
]

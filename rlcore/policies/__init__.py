"""Trained policies: torch modules that a collector can run."""

from rlcore.policies.base import FeedForwardPolicy
from rlcore.policies.greedy import EpsilonGreedyPolicy
from rlcore.policies.stochastic import CategoricalPolicy, GaussianPolicy, SquashedGaussianPolicy

__all__ = [
    "CategoricalPolicy",
    "EpsilonGreedyPolicy",
    "FeedForwardPolicy",
    "GaussianPolicy",
    "SquashedGaussianPolicy",
]

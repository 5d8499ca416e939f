"""Trained policies: torch modules that a collector can run."""

from rlcore.policies.base import NetworkPolicy
from rlcore.policies.deterministic import DeterministicPolicy
from rlcore.policies.distributions import Categorical, Gaussian, Product, SquashedGaussian
from rlcore.policies.greedy import EpsilonGreedyPolicy
from rlcore.policies.stochastic import (
    CategoricalPolicy,
    GaussianPolicy,
    ProductPolicy,
    SquashedGaussianPolicy,
)

__all__ = [
    "Categorical",
    "CategoricalPolicy",
    "DeterministicPolicy",
    "EpsilonGreedyPolicy",
    "Gaussian",
    "GaussianPolicy",
    "NetworkPolicy",
    "Product",
    "ProductPolicy",
    "SquashedGaussian",
    "SquashedGaussianPolicy",
]

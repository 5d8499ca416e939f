"""Networks and the layers around them."""

from rlcore.nets.mlp import MLP, Ensemble

__all__ = ["MLP", "Ensemble"]

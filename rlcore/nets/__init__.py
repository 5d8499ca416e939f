"""Networks and the layers around them."""

from rlcore.nets.inputs import Network
from rlcore.nets.mlp import MLP, Ensemble

__all__ = ["MLP", "Ensemble", "Network"]

"""Each aten operator that runs natively, in terms of the graph's primitives.

A rule that raises NotImplementedError leaves that call to torch, as having no rule does.
"""

from rlcore.compute.cpu.rules import indexing, layers, pointwise, reductions  # noqa: F401
from rlcore.compute.cpu.rules.registry import RULES, Call, dtype_name

__all__ = ["RULES", "Call", "dtype_name"]

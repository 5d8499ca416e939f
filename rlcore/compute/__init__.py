"""Where and how torch code runs: devices, capture, and its back ends for the CPU and CUDA."""

from rlcore.compute.attempt import decide, drawn, refuse
from rlcore.compute.cpu.replay import OnCpu
from rlcore.compute.cuda.graphs import OnCuda
from rlcore.compute.switch import switched_on, threads

__all__ = ["OnCpu", "OnCuda", "decide", "drawn", "refuse", "switched_on", "threads"]

"""Where and how torch code runs: devices, capture, and its back ends for the CPU and CUDA."""

from rlcore.compute.cpu.execution import OnCpu
from rlcore.compute.cuda.graphs import OnCuda
from rlcore.compute.randomness import random_state, seeded, set_random_state
from rlcore.compute.switch import switched_on, threads, torch_threads
from rlcore.compute.traced_call import decide, drawn, refuse

__all__ = [
    "OnCpu",
    "OnCuda",
    "decide",
    "drawn",
    "random_state",
    "refuse",
    "seeded",
    "set_random_state",
    "switched_on",
    "threads",
    "torch_threads",
]

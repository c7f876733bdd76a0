"""The programs that the benchmark runs. Each module is one family, and importing it fills PROGRAMS."""

from bench.programs import cliffs, gpu, libraries, networks, operations, overheads, pallas, simulations
from bench.programs.program import PROGRAMS, Program

__all__ = [
    "PROGRAMS",
    "Program",
    "cliffs",
    "gpu",
    "libraries",
    "networks",
    "operations",
    "overheads",
    "pallas",
    "simulations",
]

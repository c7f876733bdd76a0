"""Lowers programs to StableHLO text, for the commands that only compile them."""

import jax
import numpy as np

from bench.programs import PROGRAMS, Program


def compilable_programs() -> dict[str, Program]:
    """The benchmark's programs that are one computation, and whose libraries are installed."""
    return {
        name: program
        for name, program in PROGRAMS.items()
        if not program.is_eager and not program.missing_modules
    }


def stablehlo_of(program: Program) -> str:
    """A function's attribute `donate`, if it has one, is the number of an argument to donate."""
    with jax.enable_x64(program.has_64_bit_types):
        function, arguments = program.build(np.random.default_rng(0))
        donated = getattr(function, "donate", None)
        return jax.jit(function, donate_argnums=donated).lower(*arguments).as_text()

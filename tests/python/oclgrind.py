"""Runs a JAX function on Oclgrind, a simulated GPU that checks every access and barrier.

The function's StableHLO goes through the `trivet` command, so each run has a simulator of its own.
"""

import os
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pytest
from conftest import BUILD

DRIVER = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
is_installed = pytest.mark.skipif(not DRIVER.exists() and not os.environ.get("CI"), reason="no oclgrind")

# Work-items in a group, and bytes of local memory.
LIMITS = {"small": (64, 8 << 10), "usual": (256, 32 << 10)}


@dataclass
class Simulation:
    results: list[np.ndarray]
    findings: str
    counts: str  # each launch's histogram of instructions

    def traffic(self) -> Counter[str]:
        """The bytes that all launches moved, under names such as "load global"."""
        total: Counter[str] = Counter()
        for access, size in re.findall(r"- ((?:load|store) \w+) \(([\d,]+) bytes\)", self.counts):
            total[access] += int(size.replace(",", ""))
        return total


def simulate(function, arguments, folder: Path, limits: str = "usual", **settings: str) -> Simulation:
    """`settings` are Oclgrind's variables, such as inst_counts="1" for OCLGRIND_INST_COUNTS."""
    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    inputs = [folder / f"input{i}.npy" for i in range(len(arguments))]
    outputs = [folder / f"output{i}.npy" for i in range(len(jax.tree.leaves(lowered.out_info)))]
    for path, argument in zip(inputs, arguments, strict=True):
        np.save(path, argument)
    (folder / "oclgrind.icd").write_text(f"{DRIVER}\n")

    group_size, local_bytes = LIMITS[limits]
    settings = {
        "data_races": "1",
        "check_api": "1",
        "max_errors": "3",
        "max_wgsize": str(group_size),
        "local_mem_size": str(local_bytes),
        "compute_units": "4",
        "num_threads": "1",
    } | settings
    variables = {f"OCLGRIND_{name.upper()}": value for name, value in settings.items()}
    options = ["devices=opencl:0", "opencl_schedule=gpu", "isolate_arrays=yes", "cache_dir=none"]
    process = subprocess.run(
        [BUILD / "bin/trivet", "run", "-", *inputs]
        + [f"--output={path}" for path in outputs]
        + [f"--option={option}" for option in options],
        env=os.environ | variables | {"OCL_ICD_VENDORS": str(folder), "OCL_ICD_FILENAMES": ""},
        input=lowered.as_text(),
        capture_output=True,
        text=True,
        timeout=600,
    )
    # Oclgrind's optimiser makes a few instructions, such as rotations, that its interpreter lacks.
    if "OCLGRIND FATAL ERROR" in process.stderr and "build_options" not in settings:
        return simulate(function, arguments, folder, limits, build_options="-cl-opt-disable", **settings)
    if process.returncode != 0:
        return Simulation([], f"{process.stderr}The command ended with {process.returncode}.", "")
    return Simulation([np.load(path) for path in outputs], process.stderr, process.stdout)

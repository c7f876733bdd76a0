"""One program on Trivet and on a baseline, at two matmul precisions, in one process.

A process for each figure would spend most of the time on starting drivers.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from bench.measure import FEWEST_CALLS, TIMED_SECONDS, check_answers, timed, traced
from bench.programs import Program
from bench.programs.program import Tree

PRECISIONS = ("highest", "default")  # the second lets f32 matmuls use tf32
TF32_TOLERANCE = 2e-2
MOST_COMPARED_ELEMENTS = 1 << 22
BATCH_SECONDS, MOST_BATCH_CALLS = 0.05, 20
SHOWN_KERNELS = 3


def seconds_per_call(call: Callable[[], Tree]) -> float:
    """Times batches of calls that do not wait for each other, as a training loop's do not."""

    def batch(count: int) -> Tree:
        for _ in range(count - 1):
            call()
        return call()

    times = [timed(call)[0]]
    count = max(1, min(MOST_BATCH_CALLS, int(BATCH_SECONDS / times[0])))
    end = time.perf_counter() + TIMED_SECONDS - times[0]
    while time.perf_counter() < end or (times[0] < TIMED_SECONDS and len(times) < FEWEST_CALLS):
        times.append(timed(partial(batch, count))[0] / count)
    return min(times)


def sample(outputs: Tree) -> list[np.ndarray]:
    """Evenly spaced elements of each. An odd stride visits every column of the usual shapes."""
    arrays = [np.asarray(x).ravel() for x in jax.tree.leaves(outputs)]
    return [x[:: x.size // MOST_COMPARED_ELEMENTS | 1].copy() for x in arrays]


def costliest_kernels(call: Callable[[], Tree]) -> dict[str, float]:
    """The seconds that Trivet's slowest kernels take in one call, launches included."""
    seconds: dict[str, float] = defaultdict(float)
    events, _ = traced(call)
    for event in events:
        facts = dict(event.stats)
        if facts["category"] == "kernel":
            seconds[f"{facts['step']} {facts.get('main_op', '')}".strip()] += event.duration_ns / 1e9
    return dict(sorted(seconds.items(), key=lambda item: -item[1])[:SHOWN_KERNELS])


def compare_here(program: Program, baseline: str) -> dict[str, Any]:
    function, host_arguments = program.build(np.random.default_rng(0))
    result: dict[str, Any] = {precision: {} for precision in PRECISIONS}
    references = None
    for side, platform in [("baseline", baseline), ("trivet", "trivet")]:
        device = jax.devices(platform)[0]
        arguments = jax.block_until_ready(jax.device_put(host_arguments, device))
        for precision in PRECISIONS:
            with jax.default_device(device), jax.default_matmul_precision(precision):
                call = partial(function if program.is_eager else jax.jit(function), *arguments)
                outputs = sample(call())
                references = references or outputs
                if side == "trivet":
                    is_rounded = precision == "default" and program.tolerance > 0
                    check_answers(outputs, references, max(program.tolerance, is_rounded * TF32_TOLERANCE))
                result[precision][side] = seconds_per_call(call)
                if (side, precision) == ("trivet", "default"):
                    result["kernels"] = costliest_kernels(call)
    return result

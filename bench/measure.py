"""One measurement: a program on a platform, in a process of its own with empty caches."""

import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bench.programs import Program
from bench.programs.program import Tree

TIMED_SECONDS = 0.4
FEWEST_CALLS = 3
CACHE_VARIABLES = ["XDG_CACHE_HOME", "TRIVET_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"]


class Failure(Exception):
    """A program gave no answer, or a wrong one."""


@dataclass
class Measurement:
    costs: dict[str, float]  # "run" and "compile" in seconds, and the host's peak "memory" in bytes
    outputs: list[np.ndarray]
    device: str


def call_in_child(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    platform: str,
    timeout: float,
    settings: dict[str, str],
) -> Any:
    """`settings` are further environment variables."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {name: f"{folder}/{name}" for name in CACHE_VARIABLES} | dict(
            JAX_PLATFORMS=platform,
            JAX_ENABLE_COMPILATION_CACHE="0",
            # Otherwise CUDA rounds the operands of f32 matmuls to 10 bits.
            JAX_DEFAULT_MATMUL_PRECISION="highest",
            TPU_SKIP_MDS_QUERY="1",
            PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)),
        )
        result = Path(folder, "result")
        try:
            child = subprocess.run(
                [sys.executable, "-c", "import bench.measure; bench.measure.serve()"],
                input=pickle.dumps((function, arguments, result)),
                env=os.environ | variables | settings,
                capture_output=True,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise Failure(f"{platform} took over {timeout:g} s; --timeout allows more") from None
        if child.returncode != 0:
            errors = re.findall(
                r"^\S*(?:Error|Failure): .*", child.stderr.decode(errors="replace"), re.MULTILINE
            )
            raise Failure(f"{platform} ended with status {child.returncode}: {''.join(errors[-1:])[:400]}")
        return pickle.loads(result.read_bytes())


def serve() -> None:
    """The child's side of `call_in_child`."""
    function, arguments, result = pickle.load(sys.stdin.buffer)
    result.write_bytes(pickle.dumps(function(*arguments)))


def measure(program: Program, platform: str, timeout: float) -> Measurement:
    settings = dict(JAX_ENABLE_X64=str(int(program.has_64_bit_types)))
    measurement: Measurement = call_in_child(measure_here, (program,), platform, timeout, settings)
    return measurement


def timed(action: Callable[[], Tree]) -> tuple[float, Tree]:
    start = time.perf_counter()
    result = jax.block_until_ready(action())
    return time.perf_counter() - start, result


def traced(action: Callable[[], object]) -> tuple[list[jax.profiler.ProfileEvent], bool]:
    """The profiler's events on Trivet's devices, and whether it had room for all."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = options.host_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            jax.block_until_ready(action())
        (path,) = Path(folder).rglob("*.xplane.pb")
        planes = [p for p in jax.profiler.ProfileData.from_file(str(path)).planes if "(trivet, " in p.name]
    events = [event for plane in planes for line in plane.lines for event in line.events]
    return events, not any("cut short" in plane.name for plane in planes)


def peak_memory() -> float:
    # getrusage would count the parent's peak too.
    return 1024 * float(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def measure_here(program: Program) -> Measurement:
    function, arguments = program.build(np.random.default_rng(0))
    arguments = jax.block_until_ready(jax.device_put(arguments))
    # Off the clock: the platform's start-up, and tracing, which is JAX's own work.
    jax.block_until_ready(jax.jit(jax.lax.neg)(np.int32(1)))
    compiling = 0.0
    if not program.is_eager:
        compiling, function = timed(jax.jit(function).lower(*arguments).compile)

    first_call, outputs = timed(lambda: function(*arguments))
    calls: list[float] = []
    end = time.perf_counter() + TIMED_SECONDS
    while len(calls) < FEWEST_CALLS or time.perf_counter() < end:
        calls.append(timed(lambda: function(*arguments))[0])
    # A platform may put off some compiling until the first call.
    compiling += max(0, first_call - statistics.median(calls))
    costs = dict(run=min(calls), compile=compiling, memory=peak_memory())
    return Measurement(costs, [np.asarray(x) for x in jax.tree.leaves(outputs)], jax.devices()[0].device_kind)


def check_answers(outputs: list[np.ndarray], references: list[np.ndarray], tolerance: float) -> None:
    if [(x.shape, x.dtype) for x in outputs] != [(x.shape, x.dtype) for x in references]:
        raise Failure("the outputs differ in number, shape or type")
    for index, pair in enumerate(zip(outputs, references, strict=True)):
        output, reference = (array.astype(np.float64) for array in pair)
        error, scale = np.max(np.abs(output - reference)), np.max(np.abs(reference))
        if not error <= tolerance * scale:  # a NaN fails too
            raise Failure(f"output {index} is off by {error:.3g}, among values of up to {scale:.3g}")

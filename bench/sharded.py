"""Compares sharded programs on Trivet and on XLA:CPU: bytes moved, peak memory and step time.

    python -m bench.sharded [PROGRAM...]

Bytes and memory are those of one device among 8, or --devices. The time is the median step on two devices.
Each ratio is Trivet's figure over XLA's, so lower is better. A second table has the partitioner's own time
for 1,024 devices and for 8.
"""

import argparse
import functools
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from bench.hlo_traffic import bytes_moved
from bench.measure import FEWEST_CALLS, Failure, call_in_child, check_answers, timed
from bench.programs.program import Tree
from samples import train_sharded
from samples.train_sharded import AXIS

TIMED_DEVICES = 2
TOLERANCE = 1e-3
PARTITIONER_RUNS = 5


@dataclass
class Step:
    """A jitted function from a state, and further arguments, to the next state and perhaps more."""

    function: Any
    state: Tree
    others: tuple[Tree, ...] = ()


def transformer(layout: str, mesh: Mesh) -> Step:
    sizes = train_sharded.Sizes()
    state, tokens = train_sharded.place(
        (train_sharded.initial_state(sizes), train_sharded.batch_of_tokens(sizes, 0)),
        train_sharded.shardings(layout, mesh, sizes),
    )
    return Step(train_sharded.make_step(layout, mesh, sizes), state, (tokens,))


def stencil(mesh: Mesh) -> Step:
    """Ten steps of heat flow on a plate that is split by rows."""

    def diffuse(_: int, plate: jax.Array) -> jax.Array:
        edged = jnp.pad(plate, 1)
        return 0.2 * (plate + edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:])

    rows = NamedSharding(mesh, PartitionSpec(AXIS))
    function = jax.jit(lambda plate: (jax.lax.fori_loop(0, 10, diffuse, plate),), out_shardings=rows)
    return Step(function, jax.device_put(np.random.default_rng(0).random((1024, 1024), np.float32), rows))


def fft(mesh: Mesh) -> Step:
    """Long transforms along the split dimension."""
    columns = NamedSharding(mesh, PartitionSpec(None, AXIS))
    signals = np.random.default_rng(0).standard_normal((8, 2 << 16), np.float32).view(np.complex64)
    function = jax.jit(lambda x: (jnp.fft.fft(x) / 256,), out_shardings=columns)
    return Step(function, jax.device_put(signals, columns))


PROGRAMS: dict[str, Callable[[Mesh], Step]] = {
    **{layout: functools.partial(transformer, layout) for layout in train_sharded.LAYOUTS},
    "stencil": stencil,
    "fft": fft,
}


def count_costs(names: list[str]) -> dict[str, tuple[float, float]]:
    """Gives each program's bytes moved and peak memory."""
    mesh, costs = Mesh(jax.devices(), (AXIS,)), {}
    for name in names:
        step = PROGRAMS[name](mesh)
        compiled = step.function.lower(step.state, *step.others).compile()
        is_xla = jax.default_backend() == "cpu"
        moved = (
            bytes_moved(compiled.as_text(), mesh.size) if is_xla else compiled.cost_analysis()["bytes moved"]
        )
        memory = compiled.memory_analysis()
        passed = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
        costs[name] = moved, passed + memory.temp_size_in_bytes
    return costs


def time_steps(name: str, seconds: float) -> tuple[float, list[np.ndarray]]:
    """Gives the median step of the second half of the time, and the first step's answer in real numbers."""
    step = PROGRAMS[name](Mesh(jax.devices(), (AXIS,)))
    outputs = step.function(step.state, *step.others)
    answer = [np.array(x, ndmin=1).view(np.float32) for x in jax.tree.leaves(outputs)]
    steps: list[float] = []
    end = time.perf_counter() + seconds
    while len(steps) < FEWEST_CALLS or time.perf_counter() < end:
        taken, outputs = timed(functools.partial(step.function, outputs[0], *step.others))
        steps.append(taken)
    return statistics.median(steps[len(steps) // 2 :]), answer


def time_partitioner(layout: str, device_count: int) -> float:
    """Gives the least milliseconds that the pass takes on the sample, at sizes that suit 1,024 devices."""
    sizes = train_sharded.Sizes(
        batch=1024, vocabulary=1024, width=1024, heads=1024, head_width=4, hidden=1024
    )
    step = train_sharded.make_step(layout, AbstractMesh((device_count,), (AXIS,)), sizes)
    program = step.trace(*train_sharded.abstract_arguments(sizes)).lower(lowering_platforms=("trivet",))
    command = [sys.executable, "-m", "trivet", "explain", "--stages", "-"]
    text, times = program.as_text(), []
    for _ in range(PARTITIONER_RUNS):
        stages = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
        times += re.findall(r"^partitioned: ([\d.]+) ms", stages, re.MULTILINE)
    return min(map(float, times))


def report_partitioner(layouts: list[str]) -> None:
    print(f"\npartitioner, ms {'1,024':>10} {'8':>10} {'ratio':>6}")
    for layout in layouts:
        times = [call_in_child(time_partitioner, (layout, count), "trivet", 600, {}) for count in (1024, 8)]
        print(f"{layout:15}{columns(times[0], times[1], 1)}", flush=True)


def on_both(device_count: int, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Gives Trivet's answer and XLA's."""
    variables = dict(TRIVET_DEVICES=f"cpu:{device_count}", JAX_NUM_CPU_DEVICES=str(device_count))
    return [call_in_child(function, arguments, platform, 600, variables) for platform in ("trivet", "cpu")]


def columns(ours: float, theirs: float, unit: float) -> str:
    return f" {ours / unit:10.2f} {theirs / unit:10.2f} {ours / theirs if theirs else float('nan'):6.2f}"


def report(names: list[str], device_count: int, seconds: float) -> None:
    ours, theirs = on_both(device_count, count_costs, names)
    titles = ["KiB moved", "peak MiB", f"step on {TIMED_DEVICES}, ms"][: 3 if seconds else 2]
    print(f"{'':8}" + "".join(f" {title:>28}" for title in titles))
    print(f"{'':8}" + f" {'Trivet':>10} {'XLA':>10} {'ratio':>6}" * len(titles))
    for name in names:
        line = columns(ours[name][0], theirs[name][0], 2**10) + columns(ours[name][1], theirs[name][1], 2**20)
        if seconds:
            (our_time, answer), (their_time, reference) = on_both(TIMED_DEVICES, time_steps, name, seconds)
            check_answers(answer, reference, TOLERANCE)
            line += columns(our_time, their_time, 1e-3)
        print(f"{name:8}{line}", flush=True)
    if seconds and (layouts := [name for name in names if name in train_sharded.LAYOUTS]):
        report_partitioner(layouts)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "programs", nargs="*", metavar="PROGRAM", help=f"of {', '.join(PROGRAMS)} (default all)"
    )
    parser.add_argument("--devices", type=int, choices=(2, 4, 8), default=8, help="for bytes and memory")
    parser.add_argument("--seconds", type=float, default=3, help="for each timing, or 0 for none (default 3)")
    options = parser.parse_args()
    if unknown := set(options.programs) - set(PROGRAMS):
        parser.error(f"there is no program {min(unknown)}; choose from {', '.join(PROGRAMS)}")
    try:
        report(options.programs or list(PROGRAMS), options.devices, options.seconds)
    except Failure as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    from bench import sharded  # children find its functions under that name

    sharded.main()

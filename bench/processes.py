"""Times all-reduces and the sharded sample's step between processes: Trivet over MPI, XLA:CPU over Gloo.

Run it as `python -m bench.processes`. Both run by turns in the same processes, and both talk TCP on loopback.
A figure is the median over rounds, of the first process.
"""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from bench import launch

PLATFORMS = ("trivet", "cpu")
SIZES = [4096 << shift for shift in range(0, 15, 2)]
SECONDS_PER_ROUND = 0.03

Call = Callable[[], Any]


def all_reduce(mesh: Any, size: int) -> Call:
    import jax
    import numpy as np
    from jax.sharding import NamedSharding, PartitionSpec

    (axis,) = mesh.axis_names
    split = PartitionSpec(axis)
    add = jax.jit(jax.shard_map(lambda x: jax.lax.psum(x, axis), mesh=mesh, in_specs=split, out_specs=split))
    share = np.full(size // 4, jax.process_index() + 1, np.float32)
    array = jax.make_array_from_process_local_data(NamedSharding(mesh, split), share)
    if np.any(np.asarray(add(array).addressable_data(0)) != sum(range(mesh.size + 1))):
        raise RuntimeError(f"the all-reduce of {size} bytes is wrong on {mesh.devices[0].platform}")
    return lambda: add(array).block_until_ready()


def training_step(mesh: Any, layout: str) -> Call:
    from samples import train_sharded as sample

    sizes = sample.Sizes()
    state_sharding, rows = sample.shardings(layout, mesh, sizes)
    step = sample.make_step(layout, mesh, sizes)
    state = sample.place(sample.initial_state(sizes), state_sharding)
    tokens = sample.place(sample.batch_of_tokens(sizes, 0), rows)

    def call() -> None:
        nonlocal state
        state, loss = step(state, tokens)
        loss.block_until_ready()

    return call


def cases() -> Iterator[tuple[str, Callable[[Any], Call]]]:
    from samples.train_sharded import LAYOUTS

    for size in SIZES:
        amount = f"{size >> 10} KiB" if size < 1 << 20 else f"{size >> 20} MiB"
        yield f"all-reduce, {amount}", functools.partial(all_reduce, size=size)
    for layout in LAYOUTS:
        yield f"step, {layout}", functools.partial(training_step, layout=layout)


def seconds_per_call(call: Call, count: int) -> float:
    call()  # brings the processes into step
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def compare(calls: list[Call], rounds: int) -> list[float]:
    from jax.experimental.multihost_utils import broadcast_one_to_all

    # Trivet optimises a kernel once it has proved busy.
    estimate = min(seconds_per_call(call, 2) for call in calls for _ in range(2))
    count = int(broadcast_one_to_all(max(1, round(SECONDS_PER_ROUND / estimate))))
    times = [[seconds_per_call(call, count) for call in calls] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def work(options: argparse.Namespace) -> None:
    rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
    cores = sorted(os.sched_getaffinity(0))
    if options.bind:
        os.sched_setaffinity(0, cores[rank :: options.processes] or [cores[rank % len(cores)]])

    import jax
    from jax.sharding import Mesh
    from jaxlib import _jax

    from samples.train_sharded import AXIS, join_job

    # Gloo would otherwise use the address of the host's name.
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    join_job(options.coordinator)
    meshes = [Mesh(jax.devices(platform), (AXIS,)) for platform in PLATFORMS]
    for name, prepare in cases():
        if options.only not in name:
            continue
        ours, theirs = compare([prepare(mesh) for mesh in meshes], options.rounds)
        if rank == 0:
            print(f"{name:22}{ours * 1e3:10.3f}{theirs * 1e3:10.3f}{theirs / ours:10.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.processes", description=__doc__)
    parser.add_argument("--mpi", choices=launch.FAMILIES, default="openmpi", help="default openmpi")
    parser.add_argument("--processes", type=int, default=2, help="default 2")
    parser.add_argument("--rounds", type=int, default=9, help="default 9")
    parser.add_argument("--bind", action="store_true", help="give each process its own share of the cores")
    parser.add_argument("--only", default="", help="the rows whose names contain this, such as step")
    parser.add_argument("--coordinator", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.coordinator:
        return work(options)
    if options.processes < 2 or options.rounds < 1:
        parser.error("--processes must be at least 2, and --rounds at least 1")
    if not launch.is_installed(options.mpi):
        sys.exit(
            f"There is no mpirun.{options.mpi}. Install libopenmpi-dev or libmpich-dev, and build again."
        )
    print(f"{options.processes} processes, {options.mpi} over TCP")
    print(f"{'ms':22}{'Trivet':>10}{'XLA:CPU':>10}{'speed-up':>10}", flush=True)
    launcher = launch.mpirun(options.mpi, options.processes, tcp_only=True)
    arguments = ["-m", "bench.processes", *sys.argv[1:], "--coordinator", launch.free_address()]
    variables = {"JAX_PLATFORMS": ",".join(PLATFORMS), "TPU_SKIP_MDS_QUERY": "1"}
    sys.exit(subprocess.run(launch.python_job(launcher, *arguments), env=os.environ | variables).returncode)


if __name__ == "__main__":
    main()
